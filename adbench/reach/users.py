"""Which functions use a name, directly or through what is made of it as modules are imported."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

from adbench.model.calls import Function
from adbench.model.specs import Tree
from adbench.reach import functions
from adbench.reach.functions import Definition

_MOST_NAMES = 200  # that are followed from one change
_Statement = tuple[set[str], set[str]]
"""What a statement outside any function depends on, and what it binds or helps to define."""


@dataclass
class Users:
    functions: set[Function] = field(default_factory=set)  # of the library
    names: set[str] = field(default_factory=set)  # by which a test's own code may use it


def of_names(tree: Tree, file: str, names: Collection[str]) -> Users:
    """`file` binds the names. For a package or a data file it is "", and any module may use them.

    The methods of a class count as its users.
    """
    found, waiting = Users(), [(file, name) for name in sorted(names)]
    seen = set(waiting)
    while waiting and len(seen) < _MOST_NAMES:
        home, name = waiting.pop(0)
        found.names.add(name)
        for holder in _holders(tree, home, name):
            for qualified, node in functions.definitions(tree, holder).items():
                is_method = holder == home and name in qualified.split(".")[:-1]
                if is_method or name in functions.mentions(node):
                    found.functions.add(Function(holder, qualified))
            for mentioned, bound in _on_import(tree, holder):
                if "*" in bound and functions.module_name(home) in mentioned:
                    mentioned, bound = {name}, {name}
                new = {(holder, each) for each in bound if name in mentioned} - seen
                waiting, seen = [*waiting, *sorted(new)], seen | new
    return found


def _holders(tree: Tree, home: str, name: str) -> list[str]:
    """The modules that can see a name: its own, and those that name both it and its module."""
    if not home:
        return list(functions.modules_naming(tree, {name}))
    module, package = functions.module_name(home), str(PurePath(home).with_name("__init__.py"))
    return list(dict.fromkeys([home, package, *functions.modules_naming(tree, {name, module})]))


@cache
def _on_import(tree: Tree, file: str) -> list[_Statement]:

    def walk(node: ast.AST, classes: set[str], conditions: set[str]) -> Iterator[_Statement]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                yield _words(child.decorator_list) | conditions, {child.name}
            elif isinstance(child, ast.ClassDef):
                yield _words([*child.bases, *child.keywords, *child.decorator_list]), {child.name}
                yield from walk(child, classes | {child.name}, conditions)
            elif isinstance(child, ast.Import | ast.ImportFrom):
                source = re.findall(r"\w+", getattr(child, "module", None) or "")
                for alias in child.names:
                    path = alias.name.split(".")
                    yield {*source, *path} | conditions, {alias.asname or path[0]}
            elif hasattr(child, "body") and not isinstance(child, ast.expr):
                header = filter(_is_header, ast.iter_child_nodes(child))
                yield from walk(child, classes, conditions | _words(header))
            elif isinstance(child, ast.stmt):
                yield functions.words_in(child) | conditions, _assigned(child) | classes

    module = functions.parsed(tree, file)
    return list(walk(module, set(), set())) if module else []


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    return set[str]().union(*map(functions.words_in, nodes))


def _is_header(node: ast.AST) -> bool:
    return isinstance(node, ast.expr | ast.withitem)


def _assigned(statement: ast.stmt) -> set[str]:
    """A call such as `TABLE.update(...)` changes what its object holds."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        return (
            functions.words_in(call.func.value) if isinstance(call.func, ast.Attribute) else set()
        )
    stored = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
    targets = (node.value if isinstance(node, ast.Subscript) else node for node in stored)
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in targets} - {""}
