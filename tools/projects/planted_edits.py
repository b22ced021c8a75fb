"""Mechanical edits that may slow a library down, for `mutations`."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

OPTIONAL = {"__contains__", "__len__", "__bool__", "__reversed__", "__iadd__", "__ne__", "__copy__"}
REPEATS = 30
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Edit(NamedTuple):
    kind: str
    node: ast.stmt | ast.expr  # that is replaced
    text: str
    users: list[Function]  # a test that calls one of these may get slower

    def applied(self, source: str) -> str:
        node, lines = self.node, source.encode().splitlines(keepends=True)
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
        start = len(b"".join(lines[: first - 1])) + node.col_offset
        end = len(b"".join(lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
        text = self.text.replace("\n", "\n" + " " * node.col_offset)
        return source.encode()[:start].decode() + text + source.encode()[end:].decode()


def edits(module: ast.Module) -> Iterator[Edit]:
    functions = [node for node in ast.walk(module) if isinstance(node, Function)]
    for function in functions:
        yield from _of_a_function(function)
    for owner in (node for node in ast.walk(module) if isinstance(node, ast.ClassDef)):
        for method in (node for node in owner.body if isinstance(node, Function)):
            if method.name in OPTIONAL or (owner.bases and method.name != "__init__"):
                yield Edit("delete a method", method, "pass", [method])
    for statement in ast.walk(module):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            name, value = _name(target), statement.value
            is_local = isinstance(target, ast.Name) and statement.col_offset > 4
            users = [
                each
                for each in functions
                if not is_local or each.lineno <= statement.lineno <= (each.end_lineno or 0)
                if name in map(_name, ast.walk(each))
            ]
            if name:
                yield from _of_a_value(value, users, is_constant=name.isupper())


def _of_a_function(function: Function) -> Iterator[Edit]:
    for decorator in function.decorator_list:
        name = _name(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if "cache" in name:
            text = "property" if "property" in name else "(lambda function: function)"
            yield Edit("remove a cache", decorator, text, [function])
    for branch in (node for node in ast.walk(function) if isinstance(node, ast.If)):
        if (always := _without_its_cache(branch)) is not None:
            yield Edit("remove a cache", branch.test, str(always), [function])
    for default in [*function.args.defaults, *function.args.kw_defaults]:
        if isinstance(default, ast.Constant) and isinstance(default.value, bool):
            yield Edit("flip a default", default, str(not default.value), [function])
        elif default:
            yield from _of_a_value(default, [function], is_constant=True)
    for statement in function.body:
        if isinstance(statement, ast.Assign | ast.Return) and isinstance(statement.value, ast.Call):
            loop = f"for _again in range({REPEATS}):\n    {ast.unparse(statement.value)}\n"
            yield Edit("repeat a statement", statement, loop + ast.unparse(statement), [function])


def _without_its_cache(branch: ast.If) -> bool | None:
    """The value of a condition that looks into a hand-written cache, if that were always empty."""
    test = branch.test
    if not isinstance(test, ast.Compare):
        return None
    looked_at = {ast.unparse(test.left), ast.unparse(test.comparators[0])}
    stores = (n for n in ast.walk(branch) if isinstance(getattr(n, "ctx", None), ast.Store))
    stored = {ast.unparse(n.value if isinstance(n, ast.Subscript) else n) for n in stores}
    is_kept = any("." in each or "cache" in each.lower() for each in looked_at & stored)
    if isinstance(test.ops[0], ast.Is | ast.NotIn) and is_kept:
        return True
    is_hit = isinstance(test.ops[0], ast.IsNot | ast.In) and "cache" in ast.unparse(test).lower()
    return False if is_hit else None


def _of_a_value(value: ast.expr, users: list[Function], is_constant: bool) -> Iterator[Edit]:
    if is_constant and isinstance(value, ast.Constant) and type(value.value) in (int, float):
        for changed in (value.value * 30, type(value.value)(value.value / 1e4)):
            if changed != value.value:
                yield Edit("change a constant", value, repr(changed), users)
    is_made = isinstance(value, ast.Call) and _name(value.func) in ("set", "frozenset")
    if isinstance(value, ast.Set | ast.SetComp) or (is_made and getattr(value, "args", ())):
        yield Edit("swap a container", value, f"list({ast.unparse(value)})", users)


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
