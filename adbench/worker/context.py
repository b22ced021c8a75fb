"""The versions of what is installed, and of what a case has loaded."""

import os
import platform
import re
import sys
from importlib import metadata

from adbench.backends.framework import FRAMEWORKS
from adbench.model.cases import CaseSpec
from adbench.worker import cuda


def of_case(case: CaseSpec) -> dict[str, str]:
    own = FRAMEWORKS[case.framework]
    frameworks = FRAMEWORKS.values() if case.source != "suite" else [own]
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


def loaded() -> dict[str, str]:
    """The part of `installed` that modules have been imported from."""
    owners = metadata.packages_distributions()
    names = {re.sub(r"[-.]", "_", n).lower() for m in list(sys.modules) for n in owners.get(m, ())}
    return {name: version for name, version in installed().items() if name in names}
