"""Whether an observed case could meet a change, also in a later call than those that were seen.

Any doubt counts as yes, since a no spares the case its probe.
"""

import ast
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache

from adbench.model.api import Traced
from adbench.model.edits import Edit
from adbench.model.file_kinds import is_in_a_test_folder, is_inert
from adbench.model.specs import Tree
from adbench.reach import changed_code, edits, files
from adbench.reach.functions import classes_around, module_name
from adbench.reach.outline import ON_IMPORT, SIGNATURE, Outline, Statement
from adbench.versions.pins import is_dependency_file

_MOST_NAMES = 300  # that are followed, after which the change counts as reached
_FIND_MODULES = {"import_module", "__import__", "iter_modules", "walk_packages"}
_FIND_FUNCTIONS = {"getattr", "globals", "vars", "eval", "exec", "getmembers"}
# On one core these calls have no effect that could be seen.
_LIMIT_THREADS = {
    *("set_num_threads", "set_num_interop_threads", "threadpool_limits", "sched_setaffinity"),
    *("setNumThreads", "cpu_count", "putenv"),
}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Reached(IntEnum):
    NOTHING = 0
    SET_UP = 1  # changed code may run, but was not seen to run in a call
    CALLS = 2
    PROCESS = 3  # it may set up the process otherwise, as by its import order
    THREADS = 4  # likewise, and the case has code that limits threads


def reached(base: Tree, head: Tree, changed: Sequence[str], traced: Traced, typed: str) -> Reached:
    """`typed` is the code that the user gave on the command line."""
    differing = [n for n in changed if not is_inert(n) or n in traced.files]
    differing = [n for n in differing if not is_dependency_file(n) and files.differs(base, head, n)]
    if differing and traced.doubt:
        return Reached.PROCESS
    case = _Case(head, traced, typed)
    found = _furthest(case.meets(base, name) for name in differing)
    may_limit = case.holds if found == Reached.PROCESS else case.mentions
    return Reached.THREADS if found and may_limit(_LIMIT_THREADS) else found


def _furthest(each_change: Iterable[Reached]) -> Reached:
    """In a large library each takes long to work out, so this stops once none could go further."""
    found = Reached.NOTHING
    for own in each_change:
        if (found := max(found, own)) == Reached.PROCESS:
            break
    return found


class _Case:
    def __init__(self, tree: Tree, traced: Traced, typed: str) -> None:
        self._tree, self._traced, self._typed = tree, traced, typed
        self._loaded = [name for name in traced.files if name.endswith(".py")]

    def meets(self, base: Tree, name: str) -> Reached:
        if not name.endswith(".py"):  # which native code may have read unseen
            return Reached.PROCESS
        reported = changed_code.as_reported(name, self._traced)
        if reported not in self._loaded:
            may_be_a_plugin = not is_in_a_test_folder(name) and self.mentions(_FIND_MODULES)
            is_found = may_be_a_plugin or self._may_use({module_name(name)})
            return Reached.PROCESS if is_found else Reached.NOTHING
        if not files.parsed(self._tree, name):
            return Reached.PROCESS
        own = edits.of_statements(base, self._tree, name)
        return _furthest(self._meets_edit(base, edit, reported) for edit in own)

    def holds(self, words: Collection[str]) -> bool:
        """Whether a file that it has loaded does."""
        return any(self._holding(words, self._loaded))

    def mentions(self, words: Collection[str], among: Sequence[str] = ()) -> bool:
        """Whether a function that ran does."""
        return any(
            not _mentions(outline, part).isdisjoint(words)
            for file, outline in self._holding(words, among or self._loaded)
            for part in self._ran(file, outline)
        )

    def _meets_edit(self, base: Tree, edit: Edit, file: str) -> Reached:
        if "environ" in edit.words or (
            edit.part == ON_IMPORT and not _only_binds(base, self._tree, edit)
        ):
            return Reached.PROCESS
        if edit.part == ON_IMPORT:
            side = 1 if edit.spans[1] else 0
            tree, line = (base, self._tree)[side], edit.spans[side].start
            names = {*edit.binds, *classes_around(tree, edit.file, line)}
            defined = _defined_at(tree, edit.file, line)
            if not (self._may_use(names | defined) or self.mentions(_FIND_FUNCTIONS, [file])):
                return Reached.NOTHING
            # A definition acts only when it is called, as any edit to a function does.
            return Reached.CALLS if defined else Reached.PROCESS
        if any(line in edit.scopes[1] for line in self._traced.called.get(file, ())):
            return Reached.CALLS
        has_run = any(line in edit.scopes[1] for line in self._traced.ran.get(file, ()))
        part = edit.part.removesuffix(SIGNATURE)
        outline = files.parsed(self._tree, edit.file)
        may_run = bool(outline and _is_registered(outline, part)) or self._may_use(
            {*part.split(".")}
        )
        may_run = may_run or self.mentions(_FIND_FUNCTIONS, [file])
        return Reached.SET_UP if has_run or may_run else Reached.NOTHING

    def _may_use(self, names: set[str]) -> bool:
        """Works back from the names, through all that mentions them, to anything that has run. A
        class stands for its methods, since a library may call those."""
        waiting, seen = sorted(names), set(names)
        while waiting:
            name = waiting.pop()
            if len(seen) > _MOST_NAMES or name in self._typed:
                return True
            for file, outline in self._holding([name], self._loaded):
                ran = self._ran(file, outline)
                if any(name in part.split(".")[:-1] for part in ran):
                    return True
                for part, bound in _users(outline, name):
                    if part in ran or bound is None:
                        return True
                    waiting += sorted(bound - seen)
                    seen |= bound
        return False

    def _holding(
        self, words: Collection[str], among: Sequence[str]
    ) -> Iterator[tuple[str, Outline]]:
        for file in among:
            text = _contents(self._tree, file)
            if any(os.fsencode(w) in text for w in words) and (
                own := files.parsed(self._tree, file)
            ):
                yield file, own

    def _ran(self, file: str, outline: Outline) -> set[str]:
        return {outline.part_at(line) for line in self._traced.ran.get(file, ())} - {ON_IMPORT}


_contents = cache(files.contents)


@cache
def _mentions(outline: Outline, part: str) -> set[str]:
    own = [*outline.parts[part], *outline.parts.get(part + SIGNATURE, ())]
    return set[str]().union(*(each.names | each.strings for each in own))


@cache
def _users(outline: Outline, name: str) -> list[tuple[str, set[str] | None]]:
    """The parts that mention a name, each with the names through which it can be reached in turn,
    or with None if it needs none."""
    found: list[tuple[str, set[str] | None]] = [
        (part, None if _is_registered(outline, part) else {*part.split(".")})
        for part in outline.spans
        if name in _mentions(outline, part)
    ]
    for statement in outline.parts[ON_IMPORT]:
        if name in statement.names | statement.strings and statement.binds != {name}:
            found.append((ON_IMPORT, _passed_on(outline, statement)))
    return found


def _passed_on(outline: Outline, statement: Statement) -> set[str] | None:
    """None for a statement that calls something, which may keep what it is given anywhere."""
    if statement.kind is ast.ClassDef or statement.kind in (ast.Import, ast.ImportFrom):
        return {*statement.binds, *_defined_in(outline.module, statement.lines.start)}
    return statement.binds if _is_plain_assignment(statement) else None


def _is_registered(outline: Outline, part: str) -> bool:
    """A decorator may have handed the function to something that calls it later."""
    return any(
        each.nodes
        for each in outline.parts[ON_IMPORT]
        if each in outline.parts.get(part + SIGNATURE, ())
    )


def _only_binds(base: Tree, head: Tree, edit: Edit) -> bool:
    """Whether a statement that runs on import does nothing but give a name a value."""
    sides = (
        (files.parsed(tree, edit.file), span)
        for tree, span in zip((base, head), edit.spans, strict=True)
    )
    return all(
        _is_plain_assignment(statement) or (statement.kind in _DEFINITIONS and not statement.nodes)
        for outline, span in sides
        for statement in (outline.parts[ON_IMPORT] if outline else ())
        if statement.lines == span
    )


def _is_plain_assignment(statement: Statement) -> bool:
    inner = [node for each in statement.nodes for node in ast.walk(each)]
    stored = (node for node in inner if isinstance(getattr(node, "ctx", None), ast.Store))
    return (
        statement.kind in (ast.Assign, ast.AnnAssign)
        and all(isinstance(node, ast.Name) for node in stored)
        and not any(isinstance(node, ast.Call) for node in inner)
    )


def _defined_at(tree: Tree, file: str, line: int) -> set[str]:
    outline = files.parsed(tree, file)
    return _defined_in(outline.module, line) if outline else set()


def _defined_in(module: ast.Module, line: int) -> set[str]:
    """The name of the function or class whose header begins on this line."""
    return {
        node.name
        for node in ast.walk(module)
        if isinstance(node, _DEFINITIONS)
        if min(each.lineno for each in [node, *node.decorator_list]) == line
    }
