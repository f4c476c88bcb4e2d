import pytest

from linkpred.runtime.atomic_write import write_atomically


def test_failed_write_leaves_only_old_file(tmp_path):
    (path := tmp_path / "output").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [(child.name, child.read_text()) for child in tmp_path.iterdir()] == [("output", "old")]


def test_permissions_are_preserved(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
