"""adbench's own suites. Listing them imports no framework, unless a suite does so."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from types import ModuleType

from adbench.backends.framework import FRAMEWORKS
from adbench.model.cases import Axes, CaseSpec
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.sources import declaration
from adbench.sources.declaration import Declaration

Load = Callable[[str], ModuleType]
"""Imports a module of the suites package, or for "" the package itself."""


def find(load: Load, unloaded: dict[str, Failure]) -> list[type[Declaration]]:
    """Every suite. `unloaded` gains each module that needs a missing framework."""
    return [
        value
        for module in _modules(load, "", unloaded)
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Declaration)
        if value.__module__ == module.__name__ and name == value.__name__ and name[0] != "_"
    ]


def declared(
    suites: list[type[Declaration]], place: Callable[[str, int], str]
) -> dict[str, type[Declaration]]:
    """The suite of each case, in any matrix."""
    found: dict[str, type[Declaration]] = {}
    for suite in suites:
        for case in declaration.cases(suite, "full", Axes(), ""):
            if case.name in found:
                places = " and ".join(
                    place(inspect.getfile(each), inspect.getsourcelines(each)[1])
                    for each in (found[case.name], suite)
                )
                raise Failure(f"two cases are named {case.name} (at {places}): rename a model")
            found[case.name] = suite
    return found


def selected(
    suites: list[type[Declaration]],
    owners: dict[str, type[Declaration]],
    matrix: str,
    axes: Axes,
    method: str,
) -> list[CaseSpec]:
    found: dict[str, CaseSpec] = {}
    for suite in suites:
        for case in declaration.cases(suite, matrix, axes, method):
            # Flags can reach, from one suite, a case that another declares.
            if case.name not in found or owners.get(case.name) is suite:
                found[case.name] = case
    return list(found.values())


def missing_packages() -> dict[str, str]:
    """For each framework that cannot be used, a package that it lacks."""
    return {
        name: package
        for name, framework in FRAMEWORKS.items()
        for package in reversed(framework.packages)
        if find_spec(package) is None
    }


def _modules(load: Load, name: str, unloaded: dict[str, Failure]) -> Iterator[ModuleType]:
    try:
        module = load(name)
    except ModuleNotFoundError as error:
        if not any(error.name in framework.packages for framework in FRAMEWORKS.values()):
            raise
        failure = Failure(f"{error.name} is not installed", Reason.NOT_INSTALLED)
        unloaded[f"The suite {name}".strip()] = failure
        return
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        yield from _modules(load, f"{name}.{child.name}".lstrip("."), unloaded)
