"""The net under every comparison: whether the cases used any of what differs."""

import os
from collections.abc import Collection, Sequence
from pathlib import PurePath

from adbench.console import listed
from adbench.diff.files import digest
from adbench.model.arms import Tree
from adbench.versions.changes import is_code, is_inert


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
    if any(digest(base, name) != digest(head, name) for name in used):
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
