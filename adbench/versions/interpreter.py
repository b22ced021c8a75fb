"""The Python in which the project runs, which need not be the one that runs adbench."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from adbench.model.errors import UserError
from adbench.system.console import say, shown
from adbench.system.git import enclosing

_IN_ANY_ENVIRONMENT = {"pip", "setuptools", "wheel"}


def project_python() -> str:
    """adbench's own, unless that is in an environment that holds only adbench, as one of uvx or
    pipx does. Then it is that of the active environment, or of the project's .venv."""
    if given := os.environ.get("ADBENCH_PYTHON"):
        return _with_numpy(at(given))
    return _detected(os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), Path.cwd())


def markers() -> dict[str, str]:
    """The variables of a requirement's marker that give the project's release of Python."""
    release = _release(project_python())
    short = ".".join(release.split(".")[:2])
    return {"python_version": short, "python_full_version": release}


def at(given: str) -> str:
    """A Python, or an environment's folder. Symlinks stay, since they make it that environment."""
    found = shutil.which(os.path.join(given, "bin", "python") if os.path.isdir(given) else given)
    if found is None:
        raise UserError(f"there is no Python at {given}: give an interpreter or its environment")
    return os.path.abspath(found)


@cache
def _with_numpy(python: str) -> str:
    finds = "import importlib.util as u; print(u.find_spec('numpy'))"
    if subprocess.run([python, "-c", finds], capture_output=True).stdout.strip() == b"None":
        own = shlex.quote(shown(Path(python)))
        has_pip = Path(python).with_name("pip").exists()
        fix = f"{own} -m pip install numpy" if has_pip else f"uv pip install --python {own} numpy"
        raise UserError(f"adbench's workers need NumPy in the project's environment: run `{fix}`")
    return python


@cache
def _release(python: str) -> str:
    if python == sys.executable:
        return platform.python_version()
    done = subprocess.run([python, "--version"], capture_output=True, text=True)
    if not done.stdout.startswith("Python "):
        raise UserError(f"{python} does not run as Python: give an interpreter or its environment")
    return done.stdout.split()[1]


@cache
def _detected(active: str | None, conda: str | None, folder: Path) -> str:
    root = enclosing(folder)
    own = [each / ".venv" for each in (folder, *folder.parents) if each.is_relative_to(root)]
    for prefix in map(Path, filter(None, [active, *own, conda])):
        if (python := prefix / "bin" / "python").exists():
            if prefix.samefile(sys.prefix) or not _holds_only_adbench():
                break
            say(f"The project runs in {shown(prefix)}.")
            return _with_numpy(os.path.abspath(python))
    return sys.executable


def _holds_only_adbench() -> bool:
    needed, waiting = set(_IN_ANY_ENVIRONMENT), ["adbench-layers", "nvidia-ml-py"]
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in needed:
            needed.add(name)
            with suppress(metadata.PackageNotFoundError):
                own = map(Requirement, metadata.requires(name) or ())
                waiting += [r.name for r in own if not r.marker or r.marker.evaluate({"extra": ""})]
    return all(canonicalize_name(each.name) in needed for each in metadata.distributions())
