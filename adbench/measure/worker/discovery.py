"""Finds the suites and lists their cases. No framework is imported, unless a suite does so."""

import inspect
import pkgutil
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from adbench.checks import CheckFailed
from adbench.measure import timing
from adbench.measure.cases.declaration import Declaration, entries
from adbench.measure.side import Axes, Entry
from adbench.measure.worker.project import Project

_NEEDS = {"torch": ("torch",), "jax": ("jax", "flax"), "numpy": ()}


def discover(project: Project, matrix: str, axes: Axes) -> dict[str, Any]:
    notes: list[str] = []
    suites = [
        value
        for module in _modules(project, "", notes)
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Declaration)
        if value.__module__ == module.__name__ and name == value.__name__ and name[0] != "_"
    ]
    method = timing.method(project.side.tune_malloc)
    declared: dict[str, type] = {}
    for suite in suites:
        for entry in entries(suite, "full", Axes(), method):
            if entry.name in declared:
                places = " and ".join(_place(s, project) for s in (declared[entry.name], suite))
                raise CheckFailed(f"two cases are named {entry.name} (at {places}): rename a model")
            declared[entry.name] = suite
    found: dict[str, Entry] = {}
    for suite in suites:
        for entry in entries(suite, matrix, axes, method):
            # Flags can reach, from one suite, a case that another declares.
            if entry.name not in found or declared.get(entry.name) is suite:
                found[entry.name] = entry
    return {
        "entries": [asdict(entry) for entry in found.values()],
        "declared": list(declared),
        "missing": missing_packages(),
        "notes": notes,
    }


def missing_packages() -> dict[str, str]:
    """For each framework that cannot be used, a package that it lacks."""
    return {
        framework: package
        for framework, packages in _NEEDS.items()
        for package in reversed(packages)
        if find_spec(package) is None
    }


def _modules(project: Project, name: str, notes: list[str]) -> Iterator[ModuleType]:
    try:
        module = project.suite_module(name)
    except ModuleNotFoundError as error:
        if not any(error.name in packages for packages in _NEEDS.values()):
            raise
        notes.append(f"The suite {name} is left out: {error.name} is not installed.")
        return
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        yield from _modules(project, f"{name}.{child.name}".lstrip("."), notes)


def _place(suite: type, project: Project) -> str:
    return project.place(inspect.getfile(suite), inspect.getsourcelines(suite)[1])
