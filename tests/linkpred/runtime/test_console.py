import logging
import subprocess
import sys
import time

import pytest

from linkpred.runtime.console import handle_cli_errors, show_progress
from linkpred.runtime.errors import InputError


def test_input_error_exits_with_escaped_message(capsys):
    with pytest.raises(SystemExit) as exit_info, handle_cli_errors():
        logging.getLogger("pigi.part").info("A note.")
        raise InputError("Unknown \x1b[31m[bold]ann")
    assert exit_info.value.code == 1
    assert capsys.readouterr() == ("", "A note.\nError: Unknown \\x1b[31m[bold]ann\n")


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_bar_appears_only_on_terminal(on_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    monkeypatch.setattr("linkpred.runtime.console._PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with handle_cli_errors(), show_progress("Scoring", 2) as advance:
        advance(1)
        time.sleep(0.2)
    assert ("Scoring" in capsys.readouterr().err) == on_terminal


def test_import_loads_no_large_library():
    code = "import sys, linkpred.runtime.console; sys.exit(bool({'numpy', 'rich', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
