"""Tells a project's tests from its library, which a name alone cannot do.

Both sides of a comparison run the head's tests, so a library module that is taken for a test is
never compared.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from adbench.model.file_kinds import is_inert, is_test_file
from adbench.versions.data import files_under

_FOLDERS = re.compile(r"tests?|(asv_)?bench(mark)?s?|docs?")
_DEFINES_A_TEST = re.compile(rb"^\s*(async )?def test|^class \w+\(.*Test", re.MULTILINE)


def is_product(root: str, name: str) -> bool:
    """False for tests, benchmarks, documents and packaging, which no case is expected to run.

    `root` is a checkout that holds the file.
    """
    path = PurePath(name)
    if is_inert(name) or path.suffix == ".toml" or path.name in ("setup.py", "conftest.py"):
        return False
    if _is_in_a_test_folder(name):
        return is_imported_by_library(root, name)
    if is_test_file(name):
        return not _DEFINES_A_TEST.search(_contents(root, name)) or bool(_importers(root, name))
    return True


def is_imported_by_library(root: str, name: str) -> bool:
    """Directly, or through other modules that look like tests."""
    found, waiting = {name}, [name]
    while waiting:
        for importer in _importers(root, waiting.pop()) - found:
            if not (_is_in_a_test_folder(importer) or is_test_file(importer)):
                return True
            found.add(importer)
            waiting.append(importer)
    return False


def _is_in_a_test_folder(name: str) -> bool:
    return any(map(_FOLDERS.fullmatch, PurePath(name).parts[:-1]))


@cache
def _importers(root: str, name: str) -> set[str]:
    """The modules that import this one. A script outside its package is no part of a library."""
    path = PurePath(name)
    parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    if path.suffix != ".py" or not parts or _FOLDERS.fullmatch(parts[0]):
        return set()
    top, word = parts[0] if parts[1:] else "", parts[-1].encode()
    return {
        other
        for other in _modules(root)
        if other != name and other.startswith(top) and word in _contents(root, other)
        if any(parts[-len(own) :] == own for own in _imports(root, other) if own)
    }


@cache
def _imports(root: str, name: str) -> set[tuple[str, ...]]:
    """Each as the last parts of a path. A string may name a module that is imported lazily."""

    def named(node: ast.AST) -> Iterator[tuple[str, ...]]:
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = PurePath(name).parts[: -node.level] if node.level else ()
            yield (module := (*start, *filter(None, (node.module or "").split("."))))
            yield from ((*module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            own = tuple(node.value.lstrip(".").split("."))
            if own[1:] or is_test_file(f"{own[0]}.py"):
                yield own

    with suppress(SyntaxError, ValueError):
        return {each for node in ast.walk(ast.parse(_contents(root, name))) for each in named(node)}
    return set()


@cache
def _modules(root: str) -> list[str]:
    return [name for name in files_under(Path(root), Path(root)) if name.endswith(".py")]


@cache
def _contents(root: str, name: str) -> bytes:
    with suppress(OSError):
        return Path(root, name).read_bytes()
    return b""
