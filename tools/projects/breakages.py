"""Kinds of edit that make whatever uses the edited code fail. Each changes a module's tree."""

import ast
import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

RAISE = "raise SystemError('edited')"
THROWER = "lambda *a, **k: (_ for _ in ()).throw(SystemError('edited'))"
SPECIAL = ["__len__", "__bool__", "__setattr__", "__hash__", "__eq__", "__getattribute__"]
BUILTINS = {"len", "isinstance", "tuple", "sorted", "getattr", "any", "all", "str", "int"}


class Site(NamedTuple):
    node: Any
    owner: Any  # the node in whose body it stands


class Kind(NamedTuple):
    fits: Callable[[Site], object]
    apply: Callable[[Site, ast.Module, random.Random], object]


def sites(owner: ast.AST) -> Iterator[Site]:
    for node in getattr(owner, "body", []):
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield Site(node, owner)
            yield from sites(node)


def _code(text: str) -> Any:
    return ast.parse(text).body[0]


def _is(kind: Any, within: Any = ast.AST) -> Callable[[Site], bool]:
    return lambda site: isinstance(site.node, kind) and isinstance(site.owner, within)


def _replace(site: Site, *nodes: ast.AST) -> None:
    at = site.owner.body.index(site.node)
    site.owner.body[at : at + 1] = nodes


def _assigns(within: type) -> Callable[[Site], object]:
    return lambda s: _is(ast.Assign | ast.AnnAssign, within)(s) and s.node.value


def _defaults(site: Site) -> list[ast.Constant]:
    given = getattr(site.node, "args", None)
    every = [*given.defaults, *given.kw_defaults] if given else []
    return [each for each in every if isinstance(each, ast.Constant)]


def _builtins(site: Site) -> list[str]:
    return sorted({n.id for n in ast.walk(site.node) if isinstance(n, ast.Name)} & BUILTINS)


def _inherited(site: Site, module: ast.Module) -> list[str]:
    bases = {getattr(base, "id", "") for base in site.node.bases}
    parents = [n for n in module.body if isinstance(n, ast.ClassDef) and n.name in bases]
    return [n.name for p in parents for n in p.body if isinstance(n, ast.FunctionDef)]


def _method(site: Site, name: str) -> None:
    site.node.body.append(_code(f"def {name}(self, *a, **k): {RAISE}"))


def _redefine(site: Site, module: ast.Module, draw: random.Random) -> None:
    (twin := copy.deepcopy(site.node)).body = [_code(RAISE)]
    module.body.append(twin)


def _late(site: Site, module: ast.Module, draw: random.Random) -> None:
    count = "globals().setdefault('_calls', [])"
    site.node.body.insert(0, _code(f"if {count}.append(0) or len({count}) == 100: {RAISE}"))


_FUNCTION, _TOP = _is(ast.FunctionDef), _is(ast.FunctionDef, ast.Module)
_CLASS, _NONE = _is(ast.ClassDef), ast.Constant(None)

KINDS = {
    "statement": Kind(_is(ast.stmt, ast.FunctionDef), lambda s, m, d: _replace(s, _code(RAISE))),
    "branch": Kind(_is(ast.stmt, ast.If), lambda s, m, d: _replace(s, _code(RAISE))),
    "hundredth call": Kind(_FUNCTION, _late),
    "default": Kind(_defaults, lambda s, m, d: setattr(d.choice(_defaults(s)), "value", b"edited")),
    "constant": Kind(_assigns(ast.Module), lambda s, m, d: setattr(s.node, "value", _NONE)),
    "class attribute": Kind(
        _assigns(ast.ClassDef), lambda s, m, d: setattr(s.node, "value", _NONE)
    ),
    "decorator": Kind(
        _FUNCTION,
        lambda s, m, d: s.node.decorator_list.append(_code(f"lambda f: {THROWER}").value),
    ),
    "removed method": Kind(
        _is(ast.FunctionDef, ast.ClassDef), lambda s, m, d: _replace(s, ast.Pass())
    ),
    "removed function": Kind(_TOP, lambda s, m, d: _replace(s)),
    "override": Kind(
        _CLASS, lambda s, m, d: _method(s, d.choice(_inherited(s, m) or ["__init__"]))
    ),
    "special method": Kind(_CLASS, lambda s, m, d: _method(s, d.choice(SPECIAL))),
    "patch on import": Kind(
        _TOP, lambda s, m, d: m.body.append(_code(f"{s.node.name} = {THROWER}"))
    ),
    "redefinition": Kind(_TOP, _redefine),
    "shadowed builtin": Kind(
        lambda s: _FUNCTION(s) and _builtins(s),
        lambda s, m, d: m.body.append(_code(f"def {d.choice(_builtins(s))}(*a, **k): {RAISE}")),
    ),
}
