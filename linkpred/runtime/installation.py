"""The installed extras, and hashes of the installed source code."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import xxhash

from linkpred.runtime.errors import InputError

_SOURCE_ROOT = Path(__file__).parents[2]
_PROJECT_IMPORT = re.compile(r"^from ((?:linkpred|pigi)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise InputError for ``feature`` unless ``module``, which ``extra`` installs, can be imported."""
    package = module.partition(".")[0]
    if not (find_spec(package) and find_spec(module)):
        raise InputError(
            f"{feature} needs the {extra} extra. In a clone of pigi-linkpred, run: pip install '.[{extra}]'"
        )


@cache
def hash_package_sources() -> str:
    """Return a hash that changes with any edit to either package, unlike a version number."""
    return _hash_files({*_SOURCE_ROOT.glob("linkpred/**/*.py"), *_SOURCE_ROOT.glob("pigi/**/*.py")})


@cache
def hash_module_sources(filename: str) -> str:
    """Return a hash of the module at ``filename`` and of the project modules that it imports, transitively."""
    paths, pending_paths = set(), [Path(filename)]
    while pending_paths:
        if (path := pending_paths.pop()) not in paths:
            paths.add(path)
            pending_paths += _find_imported_files(path)
    return _hash_files(paths)


@cache
def _find_imported_files(path: Path) -> list[Path]:
    """Only module-level imports count, since a kernel can refer to globals only."""
    candidates = []
    for module_name, imported_names in _PROJECT_IMPORT.findall(_read_source(path)):
        base = _SOURCE_ROOT.joinpath(*module_name.split("."))
        if base.is_dir():
            candidates += [base / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", imported_names)]]
        else:
            candidates.append(base.with_suffix(".py"))
    return [candidate for candidate in candidates if candidate.is_file()]


@cache
def _read_source(path: Path) -> str:
    return path.read_text("utf-8")


def _hash_files(paths: set[Path]) -> str:
    return xxhash.xxh3_128_hexdigest("\0".join(map(_read_source, sorted(paths))).encode())
