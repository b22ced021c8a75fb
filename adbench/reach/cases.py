"""All that a case runs or reads in one version, and where another version differs in that."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePath

from adbench.model.api import Traced
from adbench.model.edits import Edit
from adbench.model.file_kinds import is_inert, is_native
from adbench.model.keys import key_of
from adbench.model.specs import Tree
from adbench.reach import edits, files
from adbench.reach.outline import ON_IMPORT, SIGNATURE, Outline
from adbench.versions.data import files_under

# Code that mentions one of these can find a function or a file without naming it.
_FIND_FUNCTIONS = {"getattr", "hasattr", "globals", "vars", "dir", "__dict__", "getmembers", "eval"}
_FIND_FILES = {
    *("iter_modules", "walk_packages", "import_module", "__import__"),
    *("listdir", "scandir", "iterdir", "walk", "glob", "rglob"),
}


@dataclass(frozen=True)
class Module:
    digest: str
    parts: Mapping[str, str]  # the digest of each that is reached
    optional: frozenset[str]


@dataclass(frozen=True)
class Reach:
    modules: Mapping[str, Module]
    opened: Mapping[str, str]  # other files, with their digests
    names: frozenset[str]  # that the reached code mentions
    strings: frozenset[str]
    doubt: str = ""  # why it may reach anything
    nearby: Mapping[str, str] = field(default_factory=dict)  # files that it may use unseen
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, as digests

    @property
    def used(self) -> dict[str, str]:
        return {name: module.digest for name, module in self.modules.items()} | {**self.opened}

    def holds_for(self, tree: Tree) -> bool:
        """Then a trace of that version would have been the same."""
        return self.variables == _variables(self.strings) and not any(self._differences(tree))

    def edits(self, base: Tree, head: Tree, changed: tuple[str, ...]) -> list[Edit]:
        """Those that it may reach, given that it holds for one of the sides."""
        parts: dict[str, set[str] | None] = {}
        for name, part in (each for tree in (base, head) for each in self._differences(tree)):
            parts[name] = None if part is None else {part, *(parts.get(name) or ())}
        if self.doubt:
            parts |= dict.fromkeys(name for name in changed if not is_inert(name))
        return [
            edit
            for name, own in parts.items()
            for edit in edits.of_file(base, head, name)
            if own is None or edit.part in own
        ]

    def _differences(self, tree: Tree) -> Iterator[tuple[str, str | None]]:
        """Files, each with one of its parts, or with None for the whole."""
        for name, module in self.modules.items():
            if files.digest(tree, name) == module.digest:
                continue
            if not (other := files.parsed(tree, name)):
                yield name, None
                continue
            yield from ((name, p) for p, own in module.parts.items() if other.digests.get(p) != own)
            for part in module.optional ^ other.optional:
                if part in self.names or part in self.strings or self.names & _FIND_FUNCTIONS:
                    yield from ((name, part), (name, part + SIGNATURE))
        now = {name: files.digest(tree, name) for name in self.opened} | self._nearby(tree)
        then = {**self.opened, **self.nearby}
        yield from ((name, None) for name in {*then, *now} if then.get(name) != now.get(name))

    def _nearby(self, tree: Tree) -> dict[str, str]:
        """Compiled code opens files unseen, and so does the question whether one exists."""
        loaded = [files.path(tree, name) for name in self.modules]
        roots = {os.path.relpath(path, tree.root) for path in tree.paths}
        folders = {os.path.relpath(path.parent, tree.root) for path in loaded}
        folders |= {f"{r}/{os.path.dirname(n)}".strip("./") for n in self.modules for r in roots}
        folders = {folder.strip(".") for folder in folders | roots}
        packages = {folder.partition("/")[0] for folder in folders} - {""}
        found = {}
        for name, folder, top, stem in listing(tree):
            if name in self.modules or name in self.opened:
                continue
            if name.endswith(".py"):  # only its presence can matter, as it was not loaded
                if stem == "__init__":
                    folder, _, stem = folder.rpartition("/")
                named = stem in self.names or stem in self.strings
                if folder in folders and (named or self.names & _FIND_FILES):
                    found[name] = "present"
            elif os.path.basename(name) in self.strings or (
                not is_inert(name)
                and (top in packages or top in self.strings or stem in self.strings)
            ):
                found[name] = files.digest(tree, name)
        return found


def of_trace(traced: Traced, tree: Tree) -> Reach:
    outlines = {name: files.parsed(tree, name) for name in traced.ran if name in traced.imported}
    known = {name: own for name, own in outlines.items() if own and not _is_stamp(tree, name)}
    ran = {name: {ON_IMPORT, *map(own.part_at, traced.ran[name])} for name, own in known.items()}
    reached = _with_callees(known, ran)
    for name, parts in reached.items():
        read = {*parts, *map(known[name].part_at, traced.signatures.get(name, ()))} - {ON_IMPORT}
        parts |= {part + SIGNATURE for part in read}
    mentions = [_mentions(known[name], part) for name, parts in reached.items() for part in parts]
    used = [name for name in {*traced.files, *traced.ran} if not _is_stamp(tree, name)]
    doubt = traced.doubt
    if any(map(is_native, used)):
        doubt = doubt or "it runs the project's compiled code"
    if not all(files.digest(tree, name) for name in traced.imported):
        doubt = doubt or "it runs code from outside the repository"
    found = Reach(
        {
            name: Module(
                files.digest(tree, name),
                {part: own.digests[part] for part in reached[name]},
                frozenset(own.optional),
            )
            for name, own in known.items()
        },
        # A build never gives the same bytes twice, so an extension is known by the doubt alone.
        {n: files.digest(tree, n) for n in used if n not in known and not n.endswith(".so")},
        frozenset().union(*(names for names, _ in mentions)),
        frozenset().union(*(strings for _, strings in mentions)),
        doubt,
    )
    return replace(found, nearby=found._nearby(tree), variables=_variables(found.strings))


@cache
def listing(tree: Tree) -> list[tuple[str, str, str, str]]:
    """Each file with its folder, its top folder and its stem, as they were when first asked for."""
    paths = map(PurePath, files_under(Path(tree.root), Path(tree.root)))
    return [(str(p), "/".join(p.parts[:-1]), p.parts[0], p.name.partition(".")[0]) for p in paths]


def _with_callees(known: Mapping[str, Outline], ran: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Adds what a function that ran may call later, or from a thread that no trace follows: the
    functions of its file and the methods of its class that it names, and so on from those."""
    reached = {name: set(parts) for name, parts in ran.items()}
    for name, parts in reached.items():
        waiting = [part for part in parts if part != ON_IMPORT]
        while waiting:
            part = waiting.pop()
            owner, names = part.rpartition(".")[0], _mentions(known[name], part)[0]
            named = {*names, *(f"{owner}.{each}" for each in names)} & known[name].spans.keys()
            waiting += named - parts
            parts |= named
    return reached


@cache
def _mentions(outline: Outline, part: str) -> tuple[set[str], set[str]]:
    own = outline.parts[part]
    return {n for each in own for n in each.names}, {s for each in own for s in each.strings}


def _is_stamp(tree: Tree, name: str) -> bool:
    """A build writes its commit into such a file."""
    return bool(tree.build) and name.endswith("version.py") and name.rpartition("/")[2][0] == "_"


def _variables(strings: frozenset[str]) -> dict[str, str]:
    return {name: key_of(value) for name, value in os.environ.items() if name in strings}
