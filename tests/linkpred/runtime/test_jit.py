import logging
import shutil
import subprocess
import sys
from pathlib import Path

from linkpred.runtime import jit, threads


def test_compilation_is_logged_once(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "linkpred")
    monkeypatch.setattr(jit._compilation_listener, "has_logged", False)

    def double_value(x):
        return 2 * x

    double_value.__module__ = "linkpred.runtime.threads"
    compiled = jit.kernel(double_value, cache=False)
    assert (compiled(2), compiled(0.5)) == (4, 1.0)
    assert caplog.text.count("Compiling") == 1


def test_cached_kernel_recompiles_only_after_edit_to_imported_module(tmp_path):
    package = tmp_path / "linkpred"
    shutil.copytree(Path(threads.__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__"))
    header = "from linkpred.runtime.jit import kernel\n"
    (package / "outer.py").write_text(f"{header}from linkpred.inner import inner\n@kernel\ndef outer(): return inner()")
    script = "from linkpred.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    outputs = []
    for number in (1, 1, 22):
        (package / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {number}")
        (package / "unrelated.py").write_text(f"VALUE = {len(outputs)}")
        outputs.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip())
    assert outputs == ["1 0", "1 1", "22 0"]
