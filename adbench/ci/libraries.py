"""Tonight's environment, with an earlier night's libraries laid over it."""

import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from adbench import console
from adbench.errors import UserError
from adbench.versions import build

_LIBRARIES = ("torch", "jax", "jaxlib", "flax", "numpy")
_TORCH_BUILDS = "https://download.pytorch.org/whl/"
Versions = tuple[tuple[str, str], ...]


def changed(before: Mapping[str, str], now: Mapping[str, str]) -> Versions:
    """The earlier versions of those that are not tonight's. Both are a figure's context."""
    known = (name for name in _LIBRARIES if name in before and name in now)
    return tuple((name, before[name]) for name in known if before[name] != now[name])


def attempts(older: Versions, installed: Collection[str]) -> list[list[str]]:
    """Arguments for `pip install`, the most exact first.

    A build such as 2.13.0+cu130 is on torch's own index, and on the default one has no suffix.
    JAX's CUDA plugins work only with the jaxlib of their own version.
    """
    versions = dict(older)
    plugins = [name for name in installed if re.fullmatch(r"jax.cuda\d+.(plugin|pjrt)", name)]
    versions |= dict.fromkeys(plugins, versions["jaxlib"]) if "jaxlib" in versions else {}
    plain = [f"{name}=={version.partition('+')[0]}" for name, version in versions.items()]
    variant = versions.get("torch", "").partition("+")[2]
    if not re.fullmatch(r"cpu|cu\d+", variant):
        return [plain]
    exact = [f"{pin}+{variant}" if pin.startswith("torch==") else pin for pin in plain]
    return [[*exact, "--extra-index-url", _TORCH_BUILDS + variant], plain]


def install(older: Versions, installed: Collection[str], folder: Path) -> str:
    """Returns the new environment's Python."""
    console.say(f"Installing the last night's {', '.join(map(' '.join, older))}.")
    build.make_environment(sys.executable, folder)
    python = str(folder / "bin" / "python")
    for arguments in attempts(older, installed):
        command = [python, "-m", "pip", "install", "--quiet", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            return python
    cause = done.stderr.strip().rpartition("\n")[2]
    raise UserError(f"the last night's libraries cannot be installed ({cause}): check pip's index")
