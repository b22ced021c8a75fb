"""An environment like another, with other releases of some packages laid over it."""

import re
import subprocess
from collections.abc import Collection, Sequence
from importlib.metadata import distributions
from pathlib import Path

from adbench import console
from adbench.errors import UserError
from adbench.model.redaction import redacted
from adbench.versions import build

_TORCH_BUILDS = "https://download.pytorch.org/whl/"


def attempts(pins: Sequence[str], installed: Collection[str]) -> list[list[str]]:
    """Arguments for `pip install`, the most exact first.

    A build such as 2.13.0+cu130 is on torch's own index, and on the default one has no suffix.
    JAX's CUDA plugins work only with the jaxlib of their own version.
    """
    versions = {name: version for name, _, version in (pin.partition("==") for pin in pins)}
    plugins = [name for name in installed if re.fullmatch(r"jax.cuda\d+.(plugin|pjrt)", name)]
    versions |= dict.fromkeys(plugins, versions["jaxlib"]) if "jaxlib" in versions else {}
    plain = [f"{name}=={version.partition('+')[0]}" for name, version in versions.items()]
    variant = versions.get("torch", "").partition("+")[2]
    if not re.fullmatch(r"cpu|cu\d+", variant):
        return [plain]
    exact = [f"{pin}+{variant}" if pin.startswith("torch==") else pin for pin in plain]
    return [[*exact, "--extra-index-url", _TORCH_BUILDS + variant], plain]


def install(pins: Sequence[str], parent: str, folder: Path) -> str:
    """Returns the new environment's Python. That of `parent` stays as it is."""
    console.say(f"Installing {', '.join(pins)} in a temporary environment.")
    build.make_environment(parent, folder)
    python = str(folder / "bin" / "python")
    for arguments in attempts(pins, [each.name for each in distributions()]):
        command = [python, "-m", "pip", "install", "--quiet", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            return python
    cause = redacted(done.stderr.strip().rpartition("\n")[2])
    raise UserError(f"{', '.join(pins)} cannot be installed ({cause}): check pip's index")
