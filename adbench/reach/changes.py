"""What differs between two versions, as things that a unit test can be seen to use."""

import ast
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path, PurePath

from adbench.model.calls import Function, Line, TestRun
from adbench.model.edits import Edit
from adbench.model.file_kinds import is_native
from adbench.model.specs import Tree
from adbench.reach import edits, files, functions, users
from adbench.reach.cases import listing
from adbench.reach.outline import ON_IMPORT
from adbench.reach.users import Users
from adbench.versions.pins import is_dependency_file
from adbench.versions.tests import is_product

_MOST_READERS = 10  # of one changed constant, whose calls are timed too


class Use(IntEnum):
    """How surely a test depends on a change."""

    NONE = 0
    NEARBY = 1  # it runs the project with the change loaded, and nothing shows more
    BY_NAME = 2  # it runs a function that names the changed thing
    DIRECT = 3  # it runs the changed lines, or opens the changed file


@dataclass
class Change:
    """A function, a run of statements outside any function, another file, or a package."""

    label: str
    file: str = ""  # empty for a package
    function: Function | None = None  # set if it has calls that can be timed
    edits: list[Edit] = field(default_factory=list)
    lines: set[Line] = field(default_factory=set)  # of a function, one of which a test must run
    on_entry: bool = False  # every call of the function uses it, whichever lines it runs
    users: Users = field(default_factory=Users)
    acts_unnamed: bool = False  # it can affect code that never names it
    is_new: bool = False
    decorated: bool = False  # its decorators have changed
    # The base's lines of deleted functions. The head may fall back on others, with no sign of that.
    gone: set[Line] = field(default_factory=set)

    def use(self, run: TestRun, words: Collection[str], is_loaded: bool) -> Use:
        """`words` are those of the test's own code. `is_loaded` says so of a package or a file."""
        if self.lines & run.lines or (self.on_entry and self.function in run.ran):
            return Use.DIRECT
        if self.file in run.opened and not self.file.endswith(".py"):
            return Use.DIRECT
        is_named = self.users.functions & run.ran or not self.users.names.isdisjoint(words)
        if is_named and (is_loaded or not self.file.endswith(".py")):
            return Use.BY_NAME
        return Use.NEARBY if self.acts_unnamed and is_loaded else Use.NONE

    def is_run_by(self, lines: frozenset[Line]) -> bool:
        """Whether a call that runs these lines uses the change. For some changes, any call does."""
        return self.on_entry or not self.function or bool(self.lines & lines)

    def ran(self, run: TestRun) -> list[Edit]:
        """Those of its edits that a test which uses it has run."""
        return [edit for edit in self.edits if not (own := self._lines(edit)) or own & run.lines]

    def _lines(self, edit: Edit) -> set[Line]:
        return self.lines.intersection((edit.file, line) for line in edit.spans[1])


def find(base: Tree, head: Tree, names: Sequence[str], packages: Collection[str]) -> list[Change]:
    """`names` are the files that differ, and `packages` those whose release does."""
    found: dict[str, Change] = {}
    for file in names:
        root = head.root if files.digest(head, file) else base.root
        if is_dependency_file(file) or not is_product(root, file):
            continue
        if file.endswith(".py") and files.parsed(head, file):
            _of_module(base, head, file, found)
        elif files.differs(base, head, file) and (change := _of_file(head, file)):
            found[file] = change
    for package in sorted(packages):
        own = users.of_names(head, "", {package.replace("-", "_")})
        found[package] = Change(package, users=own, acts_unnamed=True)
    return list(found.values())


def may_be_used(head: Tree, file: str) -> bool:
    """Whether a change to it could bear on a test."""
    is_code = file.endswith(".py") or os.path.isdir(Path(head.root, file))  # as a submodule is
    return is_product(head.root, file) and (is_code or bool(_of_file(head, file)))


def with_submodules(base: Tree, head: Tree, names: Sequence[str]) -> tuple[str, ...]:
    """Git gives a changed submodule as one name, and this gives the files that differ in it."""
    folders = [n for n in names if any(os.path.isdir(Path(t.root, n)) for t in (base, head))]
    inner = {
        name
        for tree in ((base, head) if folders else ())
        for name, *_ in listing(tree)
        if any(name.startswith(f"{folder}/") for folder in folders)
        if files.digest(base, name) != files.digest(head, name)
    }
    return (*(name for name in names if name not in folders), *sorted(inner))


def _of_file(head: Tree, file: str) -> Change | None:
    """Data, native code, or a module that is gone or invalid. None if nothing could use it."""
    path = PurePath(file)
    stem = functions.module_name(file) if path.suffix == ".py" else path.name.partition(".")[0]
    own = users.of_names(head, "", {stem} - {""})
    if path.suffix == ".py":
        is_gone = not files.digest(head, file)
        return None if is_gone and not own.functions else Change(file, file, users=own)
    is_in_package = any(files.digest(head, str(p / "__init__.py")) for p in path.parents[:-1])
    named = functions.modules_naming(head, {stem}) if stem else ()
    is_named = any(os.fsencode(path.name) in files.contents(head, name) for name in named)
    if is_in_package or is_named or is_native(file) or _is_in_named_folder(head, path):
        return Change(file, file, users=own if is_named else Users(), acts_unnamed=True)
    return None


def _is_in_named_folder(head: Tree, path: PurePath) -> bool:
    """Code may build a data file's name, but it has to spell out the folder."""
    folder = path.parent.name
    quoted = [os.fsencode(f"{quote}{folder}{end}") for quote in "'\"" for end in (quote, "/")]
    modules = functions.modules_naming(head, {folder}) if folder else ()
    return any(each in files.contents(head, name) for name in modules for each in quoted)


def _of_module(base: Tree, head: Tree, file: str, found: dict[str, Change]) -> None:
    """An edit belongs to the innermost function around it."""
    before, now = (functions.definitions(tree, file) for tree in (base, head))
    outside: dict[object, Change] = {}
    for edit in edits.of_statements(base, head, file):
        side = 1 if edit.spans[1] else 0
        line = edit.spans[side].start
        owner = functions.around((before, now)[side], line)
        while owner and owner not in now and ".<locals>." in owner:
            owner = owner.rpartition(".<locals>.")[0]
        is_deleted = owner in before and not side and functions.has_fewer(before, now, owner)
        if owner in now and not is_deleted:
            if functions.differs(before.get(owner), now[owner]):
                _add_to_function(_of_function(Function(file, owner), found), edit, base, head)
        elif "__all__" not in edit.binds:
            change = outside.setdefault(owner or edit.hunk, Change(edit.place, file))
            change.edits.append(edit)
            change.users.names |= set(functions.classes_around((base, head)[side], file, line)[-1:])
            change.users.names |= {owner.rpartition(".")[2]} if owner else edit.binds
            if is_deleted:
                change.users.names |= _registries(base, file, before[owner].decorator_list)
                change.gone |= {(file, n) for n in edit.spans[0] if not edit.is_declaration}
            for reader in _readers(base, head, file, edit):
                _of_function(reader, found).on_entry = True
    for change in outside.values():
        # Such names are everywhere, and so say nothing of this change.
        names = {name for name in change.users.names if name != "_" and not name.startswith("__")}
        change.users = users.of_names(head, file, names)
        change.acts_unnamed = not change.users.functions
        found[change.label] = _merged(found.get(change.label), change)


def _merged(earlier: Change | None, change: Change) -> Change:
    """Several deleted functions can be followed by the same line."""
    if earlier:
        change.edits += earlier.edits
        change.gone |= earlier.gone
        change.users.functions |= earlier.users.functions
        change.users.names |= earlier.users.names
        change.acts_unnamed |= earlier.acts_unnamed
    return change


def _of_function(function: Function, found: dict[str, Change]) -> Change:
    return found.setdefault(str(function), Change(str(function), function.file, function))


def _add_to_function(change: Change, edit: Edit, base: Tree, head: Tree) -> None:
    assert change.function
    file, name = change.function
    was, now = functions.definitions(base, file).get(name), functions.definitions(head, file)[name]
    in_body = edit.part != ON_IMPORT and not _is_of_signature(edit, now)
    lines = {(file, line) for line in edit.spans[1] if in_body and edit.executes}
    change.edits.append(edit)
    change.lines |= lines
    change.on_entry |= not lines
    change.is_new = was is None
    if was and _decorators(was) != _decorators(now):
        registries = _registries(head, file, was.decorator_list + now.decorator_list)
        change.decorated, change.users = True, users.of_names(head, file, registries)
        change.users.functions |= {Function(file, name) for name in registries}


def _registries(tree: Tree, file: str, decorators: Sequence[ast.expr]) -> set[str]:
    """A decorator may register a function with another, which tests then call in its place."""
    words = set[str]().union(*map(functions.words_in, decorators))
    own = {*functions.definitions(tree, file), *functions.bindings(tree, file)}
    return (words & own) - functions.imported_from_outside(tree, file)


def _is_of_signature(edit: Edit, function: functions.Definition) -> bool:
    return bool(edit.spans[1]) and edit.is_declaration and edit.spans[1].start <= function.lineno


def _decorators(node: functions.Definition) -> list[str]:
    return list(map(ast.dump, node.decorator_list))


def _readers(base: Tree, head: Tree, file: str, edit: Edit) -> Iterator[Function]:
    """Of the variables to which it gives another value. A new one is read only by changed code."""
    was, now = functions.bindings(base, file), functions.bindings(head, file)
    for name in sorted(edit.binds if edit.part == ON_IMPORT else ()):
        if name in was and was[name] != now.get(name):
            modules = functions.modules_naming(head, {name, functions.module_name(file)})
            readers = [
                Function(module, qualified)
                for module in dict.fromkeys([file, *modules])
                for qualified, node in functions.definitions(head, module).items()
                if name in functions.mentions(node)
            ]
            yield from readers[:_MOST_READERS]
