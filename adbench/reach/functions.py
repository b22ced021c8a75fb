"""The functions that a change touches, and the test files that are likeliest to call them."""

import ast
import copy
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import PurePath

from adbench.model.calls import Function
from adbench.model.specs import Tree
from adbench.reach import changed_code, edits, files
from adbench.reach.cases import listing
from adbench.reach.outline import ON_IMPORT

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_MOST_READERS = 10  # of one changed constant
_MOST_USERS = 10  # other files that are searched for a function's callers


@dataclass
class Changed:
    lines: set[tuple[str, int]] = field(default_factory=set)  # of the head, that a call should run
    is_new: bool = False
    decorated: bool = False  # its decorators have changed


def changed(base: Tree, head: Tree, names: Sequence[str]) -> dict[Function, Changed]:
    """An edit belongs to the innermost function around it. One outside any function belongs to
    those that read what it assigns."""
    found: dict[Function, Changed] = {}
    for file in filter(_is_product_code, names):
        before, now = definitions(base, file), definitions(head, file)
        for edit in edits.of_statements(base, head, file):
            if edit.spans[1]:
                owner = _around(now, edit.spans[1].start)
            else:
                owner = _around(before, edit.spans[0].start)
            if owner in now and _differs(before.get(owner), now[owner]):
                own = found.setdefault(Function(file, owner), Changed())
                body = now[owner].body[0].lineno
                own.lines |= {(file, line) for line in edit.spans[1] if line >= body}
                own.is_new = owner not in before
                own.decorated = not own.is_new and _decorators(before[owner]) != _decorators(
                    now[owner]
                )
            elif not owner and not edit.part:
                was, bound = _bindings(base, file), _bindings(head, file)
                # A new name is read only by code that has changed too.
                rebound = [
                    name for name in edit.binds if name in was and was[name] != bound.get(name)
                ]
                for reader in _readers(head, file, rebound):
                    found.setdefault(reader, Changed())
    return found


@cache
def definitions(tree: Tree, file: str) -> dict[str, _Definition]:
    """By `__qualname__`. Of several under one name, such as overloads, the last."""

    def walk(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Definition]]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, _Definition):
                yield prefix + child.name, child
                yield from walk(child, f"{prefix}{child.name}.<locals>.")
            elif isinstance(child, ast.ClassDef):
                yield from walk(child, f"{prefix}{child.name}.")
            elif not isinstance(child, ast.expr):
                yield from walk(child, prefix)

    outline, found = files.parsed(tree, file), dict[str, _Definition]()
    for name, node in walk(outline.module, "") if outline else ():
        if name in found:  # a property and its setter, or alternatives under an `if`
            node = copy.copy(node)
            node.body, node.lineno = [*found[name].body, *node.body], found[name].lineno
        found[name] = node
    return found


def words_for(function: Function) -> list[str]:
    """By which a test is likely to name it: its own name, and that of what holds it."""
    parts = [part for part in function.name.split(".") if part != "<locals>"]
    is_implicit = parts[1:] and (parts[-1].startswith("__") or parts[-1] == "forward")
    return list(dict.fromkeys([parts[0], *([] if is_implicit else parts[-1:])]))


@cache
def callers(tree: Tree, function: Function) -> list[Function]:
    """The functions of its own file that name it and those that name them, and the functions of a
    few other files that name it or its class."""
    known, found = definitions(tree, function.file), [function.name]
    for _ in range(2):
        names = {name.rpartition(".")[2] for name in found}
        found += [n for n, node in known.items() if n not in found and names & _names(node)]
    word = words_for(function)[0]
    others = (name for name, *_ in listing(tree) if _is_product_code(name))
    users = (name for name in others if name != function.file and word in _words(tree, name))
    return [Function(function.file, name) for name in found[1:]] + [
        Function(file, name)
        for file in islice(users, _MOST_USERS)
        for name, node in definitions(tree, file).items()
        if word in _names(node)
    ]


def likeliest(tree: Tree, tests: Collection[str], function: Function) -> dict[str, float]:
    """The test files that give any sign of calling the function, with how strong that is."""
    own, path = words_for(function), PurePath(function.file)
    others = {word for each in callers(tree, function) for word in words_for(each)[:1]}
    module = (path.parent if path.stem == "__init__" else path).stem.strip("_")
    folders, scores = set(path.parts[1:-1]), {}
    for file in tests:
        words, test = _words(tree, file), PurePath(file)
        stem = re.sub(r"^test_|_tests?$", "", test.stem)
        score = 4 * (own[0] in words) + 2 * words.issuperset(own) + 2 * bool(others & words)
        score += 4 * (stem == module) + (module in stem or stem in module)
        if score:
            scores[file] = score + len(folders.intersection(test.parts)) / 2
    return scores


def _is_product_code(name: str) -> bool:
    return name.endswith(".py") and changed_code.is_product(name)


def _around(known: dict[str, _Definition], line: int) -> str:
    def start(node: _Definition) -> int:
        return min(each.lineno for each in [node, *node.decorator_list])

    around = [n for n, node in known.items() if start(node) <= line <= (node.end_lineno or 0)]
    return max(around, key=lambda name: start(known[name]), default="")


def _differs(was: _Definition | None, now: _Definition) -> bool:
    """In more than its annotations."""

    def told(node: _Definition) -> list[object]:
        names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        parts = [*node.args.defaults, *node.args.kw_defaults, *node.decorator_list]
        body = node.body[bool(ast.get_docstring(node)) :]
        return [names, *(each and ast.dump(each) for each in [*parts, *body])]

    return was is None or told(was) != told(now)


def _decorators(node: _Definition) -> list[str]:
    return list(map(ast.dump, node.decorator_list))


@cache
def _bindings(tree: Tree, file: str) -> dict[str, list[str]]:
    """What each name is set to as the file is imported."""
    outline, found = files.parsed(tree, file), dict[str, list[str]]()
    for statement in outline.parts[ON_IMPORT] if outline else ():
        node = next(iter(statement.nodes), None)
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source = f"{getattr(node, 'module', '')} {alias.name}"
                found.setdefault(alias.asname or alias.name, []).append(source)
        elif not issubclass(statement.kind, _Definition):
            for name in statement.binds:
                found.setdefault(name, []).append(statement.text)
    return found


def _readers(tree: Tree, file: str, names: Collection[str]) -> list[Function]:
    """In the file itself, and in those that name both the constant and its module."""
    path, found = PurePath(file), []
    module = (path.parent if path.stem == "__init__" else path).stem
    others = [name for name, *_ in listing(tree) if _is_product_code(name) and name != file]
    for name in sorted(set(names) - {"__all__"}):
        holders = [file, *(each for each in others if {name, module} <= _words(tree, each))]
        readers = [
            Function(holder, function)
            for holder in holders
            for function, node in definitions(tree, holder).items()
            if name in _names(node)
        ]
        found += readers[:_MOST_READERS]
    return found


@cache
def _names(node: _Definition) -> set[str]:
    inner = (each for part in [*node.body, *node.args.defaults] for each in ast.walk(part))
    return {getattr(each, "id", "") or getattr(each, "attr", "") for each in inner}


@cache
def _words(tree: Tree, file: str) -> set[str]:
    return set(re.findall(r"\w+", files.contents(tree, file).decode(errors="replace")))
