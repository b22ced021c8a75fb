"""A Python file as parts that can be reached apart: each function, and what runs on import.

Comments, docstrings, layout and the order of plain definitions leave no mark on it.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from adbench.model.keys import key_of

ON_IMPORT = ""
SIGNATURE = "()"  # after a function's name, for a part that can be read without running the rest
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_INERT_DECORATORS = ("property", "staticmethod", "classmethod")


class Statement(NamedTuple):
    """A simple statement, or the header of a compound one."""

    text: str
    depth: str  # the blocks around it
    lines: range
    nodes: Sequence[ast.AST]
    kind: type[ast.AST]

    @property
    def names(self) -> set[str]:
        return {name for node in self.nodes for name in _names(node)}

    @property
    def strings(self) -> set[str]:
        """Each piece of a string that could be a name or a path, with and without its suffix."""
        nodes = (inner for node in self.nodes for inner in ast.walk(node))
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
        pieces = [piece for text in texts for piece in re.split(r"[/\\:]", text)]
        return {word for p in pieces if p.count(" ") < 2 for word in (p, *p.split("."))} - {""}

    @property
    def binds(self) -> set[str]:
        return {name for node in self.nodes for name in _bound(node)}


class Outline:
    def __init__(self, source: bytes) -> None:
        self.parts: dict[str, list[Statement]] = {ON_IMPORT: []}
        self.spans: dict[str, list[range]] = {}  # a property has several
        self.optional: set[str] = set()  # functions whose mere presence changes nothing on import
        with warnings.catch_warnings(action="ignore"):
            self.module = ast.parse(source)
        self._on_import(self.module.body, "", "")

    @cached_property
    def digests(self) -> dict[str, str]:
        return {part: key_of([s[:2] for s in own]) for part, own in self.parts.items()}

    def part_at(self, line: int) -> str:
        found = (part for part, spans in self.spans.items() if any(line in span for span in spans))
        return next(found, ON_IMPORT)

    def _on_import(self, body: Sequence[ast.stmt], owner: str, depth: str) -> None:
        bound = Counter(name for node in body for name in _bound_here(node))
        rebound = {name for name, count in bound.items() if count > 1}
        movable = [n for n in body if "*" not in bound and _can_move(n, rebound)]
        fixed = [node for node in _undocumented(body) if node not in movable]
        for node in [*fixed, *sorted(movable, key=lambda node: getattr(node, "name", ""))]:
            if isinstance(node, _FUNCTIONS):
                self._function(node, owner, depth, node in movable)
                continue
            self.parts[ON_IMPORT].append(_header(node, depth))
            inner = f"{owner}{node.name}." if isinstance(node, ast.ClassDef) else owner
            for field, block in _blocks(node):
                self._on_import(block, inner, f"{depth} {field}")

    def _function(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef, owner: str, depth: str, plain: bool
    ) -> None:
        part, header = owner + node.name, _header(node, depth)
        self.parts.setdefault(part + SIGNATURE, []).append(header)
        self.parts.setdefault(part, []).extend(_flattened(node.body, ""))
        self.spans.setdefault(part, []).append(range(header.lines[0], (node.end_lineno or 0) + 1))
        defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
        if not (plain and all(isinstance(default, ast.Constant) for default in defaults)):
            self.parts[ON_IMPORT].append(header)
        elif depth or node.decorator_list or node.name.startswith("__"):
            # A method may override another, or be looked up by a library.
            self.parts[ON_IMPORT].append(header._replace(text=part, nodes=()))
        else:
            self.optional.add(part)


@cache
def outline(source: bytes) -> Outline | None:
    try:
        return Outline(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _flattened(body: Sequence[ast.AST], depth: str) -> Iterator[Statement]:
    for node in _undocumented(body):
        yield _header(node, depth)
        for field, block in _blocks(node):
            yield from _flattened(block, f"{depth} {field}")


def _header(node: ast.AST, depth: str) -> Statement:
    blocks = dict(_blocks(node))
    fields = {name: value for name, value in ast.iter_fields(node) if name not in blocks}
    if not blocks:
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        return Statement(ast.dump(node), depth, range(first, last + 1), [node], type(node))
    values = (x for value in fields.values() for x in (value if type(value) is list else [value]))
    told = list(values)
    nodes = [value for value in told if isinstance(value, ast.AST)]
    inner = [node, *(each for value in nodes for each in ast.walk(value))]
    lines = [each.lineno for each in inner if hasattr(each, "lineno")]
    text = repr([type(node), *(ast.dump(x) if isinstance(x, ast.AST) else x for x in told)])
    return Statement(text, depth, range(min(lines), max(lines) + 1), nodes, type(node))


def _blocks(node: ast.AST) -> Iterator[tuple[str, list[ast.stmt]]]:
    return ((field, getattr(node, field)) for field in _BLOCKS if hasattr(node, field))


def _undocumented(body: Sequence[ast.AST]) -> list[ast.AST]:
    return [n for n in body if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]


def _can_move(node: ast.AST, rebound: set[str]) -> bool:
    """Another decorator may register it, in an order that matters."""
    if not isinstance(node, _DEFINITIONS):
        return False
    is_inert = all(getattr(each, "id", "") in _INERT_DECORATORS for each in node.decorator_list)
    read = _names(node) if rebound and isinstance(node, ast.ClassDef) else ()
    return is_inert and not rebound & {node.name, *read}


def _bound_here(node: ast.AST) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    inner = (name for _, block in _blocks(node) for each in block for name in _bound_here(each))
    return {*inner, *_header(node, "").binds}


def _bound(node: ast.AST) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, ast.alias):
            yield inner.asname or inner.name
        elif isinstance(inner, ast.arg):
            yield inner.arg
        elif isinstance(getattr(inner, "ctx", None), ast.Store):
            target = inner.value if isinstance(inner, ast.Subscript) else inner
            yield from filter(None, [getattr(target, "id", ""), getattr(target, "attr", "")])


def _names(node: ast.AST) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name):
            yield inner.id
        elif isinstance(inner, ast.Attribute):
            yield inner.attr
        elif isinstance(inner, ast.keyword) and inner.arg:
            yield inner.arg
        elif isinstance(inner, ast.alias):
            yield from inner.name.split(".")
        elif isinstance(inner, ast.ImportFrom):
            yield from (inner.module or "").split(".")
