"""The changed statements of a comparison, and which of them a traced case has run."""

import ast
import os
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from adbench.model.api import Traced
from adbench.model.edits import Edit
from adbench.model.file_kinds import is_code
from adbench.model.specs import Tree
from adbench.reach import edits, files
from adbench.reach.outline import ON_IMPORT, SIGNATURE, Outline
from adbench.system.console import listed
from adbench.versions.tests import is_product


def statements(base: Tree, head: Tree, changed: Iterable[str]) -> list[Edit]:
    """One edit for each changed Python statement of the head, in order."""
    python = (n for n in sorted(changed) if n.endswith(".py") and is_product(head.root, n))
    found = (edit for name in python for edit in edits.of_statements(base, head, name))
    kept = [edit for edit in found if edit.spans[1] and edit.executes]
    # Of two statements on one line, the inner one runs less often.
    ordered = sorted(kept, key=lambda edit: (edit.file, edit.spans[1].start, _is_in_function(edit)))
    return list({edit.start: edit for edit in ordered}.values())


def has_run(edit: Edit, traced: Traced) -> bool:
    """A deleted statement counts if the function that held it has run, or is gone too."""
    name = as_reported(edit.file, traced)
    if not edit.spans[1] or not edit.executes:
        return not edit.scopes[1] or _is_entered(edit, traced)
    outside = () if _is_in_function(edit) else traced.lines_on_import.get(name, ())
    return not {*traced.lines.get(name, ()), *outside}.isdisjoint(edit.spans[1])


def may_run_later(wanted: Iterable[Edit], traced: Traced, head: Tree) -> list[Edit]:
    """Those that have not run, but that a later call could reach: their function has run, or one
    that ran calls it."""
    left = [edit for edit in wanted if _is_in_function(edit) and not has_run(edit, traced)]
    names, called = {_function(edit).encode() for edit in left}, set[str]()
    for file, starts in traced.ran.items():
        text = files.contents(head, file) if names and any(starts) else b""
        if any(name in text for name in names) and (outline := files.parsed(head, file)):
            for part in {outline.part_at(line) for line in starts} - {ON_IMPORT}:
                called |= _called_by(outline, part)
    return [edit for edit in left if _function(edit) in called or _is_entered(edit, traced)]


def notes(base: Tree, head: Tree, changed: Sequence[str], used: Collection[str]) -> list[str]:
    """Warns when no case loaded the changed files. `used` is the files that the cases did load."""
    # An uncommitted edit may have undone a commit's.
    changed = [name for name in changed if files.digest(base, name) != files.digest(head, name)]
    if not (changed and used):
        return []
    unseen = [
        name
        for name in changed
        if is_code(name) and is_product(head.root, name)
        if os.path.exists(os.path.join(head.root, name))
        # What went into a build cannot be traced to what came out of it.
        if name.endswith(".py") or not head.build
        if not any(name == file or name.endswith(f"/{file}") for file in used)
    ]
    if any(files.digest(base, name) != files.digest(head, name) for name in used):
        return [f"No case loaded this changed code: {listed(unseen)}."] if unseen else []
    return [
        "The versions differ, but in no file that a case loaded or opened, so both sides ran the "
        f"same code. Changed: {listed(unseen or changed)}."
    ]


def _function(edit: Edit) -> str:
    return edit.part.rpartition(".")[2]


@cache
def _called_by(outline: Outline, part: str) -> set[str]:
    nodes = (n for each in outline.parts[part] for node in each.nodes for n in ast.walk(node))
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    return {getattr(function, "id", "") or getattr(function, "attr", "") for function in called}


def _is_in_function(edit: Edit) -> bool:
    return edit.part != ON_IMPORT and not edit.part.endswith(SIGNATURE)


def _is_entered(edit: Edit, traced: Traced) -> bool:
    return any(
        line in edit.scopes[1] for line in traced.ran.get(as_reported(edit.file, traced), ())
    )


def as_reported(name: str, traced: Traced) -> str:
    """A build installs src/pkg/a.py as pkg/a.py."""
    installed = (own for own in traced.installed if name.endswith(f"/{own}"))
    return name if name in traced.ran else max(installed, key=len, default=name)
