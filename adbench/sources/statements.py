"""The statements of --stmt, each timed after --setup, as by timeit."""

import ast
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from textwrap import dedent
from typing import Any, NoReturn

from adbench.model.cases import CaseSpec
from adbench.sources.timed import Collection, Host, Serve, Timed, Unshared, distinct_names, spec

TYPED_FILES = _SETUP, _STATEMENT = "<--setup>", "<--stmt>"


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """The fork server makes the imports with which the set-up begins, so that its workers share
    them."""
    existing = host.setup.existing
    os.chdir(os.path.join(host.setup.tree.root, existing.folder))
    sys.path.insert(0, os.getcwd())
    setup = ast.parse(dedent("\n".join(existing.setup)))
    imports = takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), setup.body)
    with suppress(Exception, SystemExit):  # a worker meets the same fault, and reports it
        exec(compile(ast.Module(list(imports), []), _SETUP, "exec"), {})
    then(_Statements(host, setup))


class _Statements(Unshared):
    def __init__(self, host: Host, setup: ast.Module) -> None:
        self._tree, self._texts, self._setup = (
            host.setup.tree,
            host.setup.existing.statements,
            setup,
        )

    def cases(self) -> list[CaseSpec]:
        names = distinct_names(self._texts, self._tree)
        return [spec("stmt", name, "", name, index=index) for index, name in enumerate(names)]

    def run(self, case: CaseSpec, serve: Serve) -> None:
        from adbench.backends import seeds

        seeds.reset_all()
        variables: dict[str, Any] = {"__name__": "__main__"}
        exec(compile(self._setup, _SETUP, "exec"), variables)
        serve(Timed(_function(self._texts[case.index], variables)))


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
