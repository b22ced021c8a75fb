"""The statements in which a file differs between two versions."""

import ast
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import zip_longest

from adbench.model.edits import Edit, aligned
from adbench.model.specs import Tree
from adbench.reach import files
from adbench.reach.outline import SIGNATURE, Outline, Statement

_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NOWHERE = range(0)


def of_file(base: Tree, head: Tree, name: str) -> list[Edit]:
    """A file that is not Python on both sides is one edit, at its first changed line."""
    if files.differs(base, head, name) and not (
        files.parsed(base, name) and files.parsed(head, name)
    ):
        texts = [files.contents(tree, name).splitlines() for tree in (base, head)]
        line = next((n for n, (a, b) in enumerate(zip_longest(*texts), 1) if a != b), 1)
        return [Edit(name, line, line)]
    return of_statements(base, head, name)


@cache
def of_statements(base: Tree, head: Tree, name: str) -> list[Edit]:
    """Of a Python file that the head has. In a new file, every statement is an edit."""
    if not (files.differs(base, head, name) and (now := files.parsed(head, name))):
        return []
    was = files.parsed(base, name) or Outline(b"")
    blocks = aligned(*(files.contents(tree, name).splitlines() for tree in (base, head)))
    changed = {index + 1 for block in blocks if not block.is_kept for index in block.new}

    def line_of(old: Statement | None, new: Statement | None) -> int:
        if new:
            return min(changed.intersection(new.lines), default=new.lines[0])
        assert old
        block = next(block for block in blocks if old.lines[0] - 1 in block.old)
        return block.new.start + (old.lines[0] - block.old.start if block.is_kept else 1)

    found = []
    for part in {**now.parts, **was.parts}:
        if was.digests.get(part) == now.digests.get(part):
            continue
        function = part.removesuffix(SIGNATURE)
        spans = [side.spans.get(function, [_NOWHERE]) for side in (was, now)]
        before, after = (range(own[0].start, own[-1].stop) for own in spans)
        for hunk in _hunks(was.parts.get(part, []), now.parts.get(part, [])):
            for old, new in hunk:
                both = [each for each in (old, new) if each]
                edit = Edit(
                    *(name, line_of(old, new), line_of(*hunk[0]), part),
                    spans=(old.lines if old else _NOWHERE, new.lines if new else _NOWHERE),
                    scopes=(before, after),
                    binds=frozenset().union(*(each.binds for each in both)),
                    words=frozenset().union(*(each.names | each.strings for each in both)),
                    is_declaration=issubclass(both[-1].kind, _DECLARATIONS),
                    executes=_executes(both[-1], bool(part)),
                )
                found.append(edit)
    return sorted(found, key=lambda edit: edit.line)


def is_unused_constant(edit: Edit, head: Tree, loaded: Sequence[str]) -> bool:
    """Whether it gives a module's variable a literal value that none of these files mentions."""
    names = {word for word in edit.words if word.isidentifier()}
    if edit.part or edit.is_declaration or len(edit.binds) != 1 or not names <= edit.binds:
        return False
    (name,) = edit.binds
    return sum(files.contents(head, each).count(name.encode()) for each in loaded) <= 1


def _executes(statement: Statement, in_function: bool) -> bool:
    is_annotation = statement.kind is ast.AnnAssign and not getattr(statement.nodes[0], "value", 1)
    return not (statement.kind in (ast.Global, ast.Nonlocal) or (is_annotation and in_function))


def _hunks(
    was: Sequence[Statement], now: Sequence[Statement]
) -> Iterator[list[tuple[Statement | None, Statement | None]]]:
    """A statement that was only indented is an edit where there is no other."""
    keys = [[each.text for each in side] for side in (was, now)]
    if keys[0] == keys[1]:
        keys = [[each.depth + each.text for each in side] for side in (was, now)]
    for tag, i, k, j, m in SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes():
        if tag != "equal":
            pairs = zip_longest(was[i:k], now[j:m])
            # Statements that several have been merged into stand for those too.
            yield [(old, new or (now[m - 1] if j < m else None)) for old, new in pairs]
