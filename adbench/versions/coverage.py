"""The net under every comparison: whether the cases used any of what differs."""

import ast
import os
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from adbench.console import listed
from adbench.model.arms import Tree
from adbench.versions.changes import digest, is_code, is_inert


def digest_in(tree: Tree, name: str) -> str:
    return digest(_located(tree, name))


def differs(base: Tree, head: Tree, name: str) -> bool:
    """Whether a file can behave differently. The comments and layout of Python code cannot."""
    if digest_in(base, name) == digest_in(head, name):
        return False
    if name.endswith(".py"):
        with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            was, now = (ast.parse(_located(tree, name).read_bytes()) for tree in (base, head))
            return ast.dump(was) != ast.dump(now)
    return True


def _located(tree: Tree, name: str) -> Path:
    """A file that a worker has reported, which a build may have installed."""
    installed = (Path(path, name) for path in tree.paths if path.endswith("site-packages"))
    return next(filter(os.path.lexists, installed), Path(tree.root, name))


def notes(base: Tree, head: Tree, changed: Sequence[str], used: Collection[str]) -> list[str]:
    """`changed` is the files in which the versions differ, and `used` those that cases used."""
    if not (changed and used):
        return []
    unseen = [
        name
        for name in changed
        if is_code(name) and _is_product(name) and os.path.exists(os.path.join(head.root, name))
        # What went into a build cannot be traced to what came out of it.
        if name.endswith(".py") or not head.build
        if not any(name == file or name.endswith(f"/{file}") for file in used)
    ]
    if any(digest_in(base, name) != digest_in(head, name) for name in used):
        return [f"No case loaded this changed code: {listed(unseen)}."] if unseen else []
    return [
        "The versions differ, but in no file that a case loaded or opened, so both sides ran the "
        f"same code. Changed: {listed(unseen or changed)}."
    ]


def _is_product(name: str) -> bool:
    """False for tests and packaging, which no benchmark is expected to load."""
    path = PurePath(name)
    is_test = path.name.startswith(("test_", "conftest")) or {"tests", "test"} & set(path.parts)
    return not (is_test or is_inert(name) or path.suffix == ".toml" or path.name == "setup.py")
