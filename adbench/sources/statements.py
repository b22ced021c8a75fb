"""The statements of --stmt and of the settings, each timed after its set-up, as by timeit."""

import ast
import linecache
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from textwrap import dedent
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.model.specs import Statement
from adbench.sources.timed import Collection, Host, Serve, Timed, Unshared, distinct_names, spec

TYPED_FILES = _SETUP, _STATEMENT = "<--setup>", "<--stmt>"


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """The fork server makes the imports with which every set-up begins, so that its workers share
    them."""
    existing = host.setup.existing
    os.chdir(os.path.join(host.setup.tree.root, existing.folder))
    sys.path.insert(0, os.getcwd())
    names, setup = distinct_names(existing.statements, host.setup.tree), "\n".join(existing.setup)
    typed = (Statement(n, setup, text) for n, text in zip(names, existing.statements, strict=True))
    statements = [*typed, *existing.saved]
    first, *others = (_leading_imports(each.setup) for each in statements)
    with suppress(Exception, SystemExit):  # a worker meets the same fault, and reports it
        shared = (line for line in first if all(line in other for other in others))
        exec(compile("\n".join(shared), _SETUP, "exec"), {})
    then(_Statements(statements))


class _Statements(Unshared):
    def __init__(self, statements: list[Statement]) -> None:
        self._statements = statements

    def cases(self) -> list[CaseSpec]:
        names = (each.name for each in self._statements)
        return [spec("stmt", name, "", name, index=index) for index, name in enumerate(names)]

    def run(self, case: CaseSpec, serve: Serve) -> None:
        from adbench.backends import seeds

        seeds.reset_all()
        _, setup, text = self._statements[case.index]
        for file, code in zip(TYPED_FILES, map(dedent, (setup, text)), strict=True):
            linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file
        variables: dict[str, Any] = {"__name__": "__main__"}
        exec(compile(dedent(setup), _SETUP, "exec"), variables)
        serve(Timed(_function(text, variables)))


def _leading_imports(setup: str) -> list[str]:
    """One for each module."""
    body = ast.parse(dedent(setup)).body
    return [
        line
        for node in takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), body)
        for line in (
            [f"import {each.name}" for each in node.names]
            if isinstance(node, ast.Import)
            else [ast.unparse(node)]
        )
    ]


def _function(text: str, variables: dict[str, Any]) -> Callable[[], Any]:
    """It returns the value of the last expression, and assigns to the set-up's own variables."""
    body = ast.parse(dedent(text)).body
    if isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(last.value), last)
    used = {node.id for each in body for node in ast.walk(each) if isinstance(node, ast.Name)}
    shared = sorted(used & variables.keys())
    definition: Any = ast.parse("def statement(): pass")
    definition.body[0].body = [ast.Global(shared), *body] if shared else body
    made: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(definition), _STATEMENT, "exec"), variables, made)
    return made["statement"]
