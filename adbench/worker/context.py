"""The versions of what is installed, and of what a case has loaded."""

import os
import platform
import re
import sys
from collections.abc import Collection
from functools import cache
from importlib import metadata

from adbench.backends.framework import FRAMEWORKS
from adbench.model.cases import CaseSpec
from adbench.worker import cuda


def of_case(case: CaseSpec) -> dict[str, str]:
    own = FRAMEWORKS[case.framework]
    frameworks = FRAMEWORKS.values() if not case.traits.is_workload else [own]
    libraries = [*(name for framework in frameworks for name in framework.libraries), "numpy"]
    context = {"python": platform.python_version()}
    context |= {n: str(sys.modules[n].__version__) for n in libraries if sys.modules.get(n)}
    if cuda.is_started():
        context["gpu"] = cuda.name()
    if "OPENBLAS_CORETYPE" in os.environ:
        context["OPENBLAS_CORETYPE"] = os.environ["OPENBLAS_CORETYPE"]
    return context


def installed() -> dict[str, str]:
    """From the names of the metadata folders, since reading their contents takes far longer."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if named := re.fullmatch(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info", entry):
                found.setdefault(named[1].lower(), named[2])
    return found | {"python": platform.python_version()}


def holding(modules: Collection[str]) -> dict[str, str]:
    """The part of `installed` that these top-level modules come from."""
    names = {name for module in modules for name in _owners().get(module, ())}
    return {name: version for name, version in installed().items() if name in names}


def modules_of(packages: Collection[str]) -> list[str]:
    return [m for m, own in _owners().items() if not own.isdisjoint(packages)] if packages else []


@cache
def _owners() -> dict[str, set[str]]:
    return {
        module: {re.sub(r"[-.]", "_", name).lower() for name in names if name}
        for module, names in metadata.packages_distributions().items()
    }
