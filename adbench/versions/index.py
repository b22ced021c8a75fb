"""Asks the user's package index for releases, through uv."""

import ast
import os
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from adbench.errors import UserError
from adbench.model.redaction import redacted
from adbench.versions.pins import Pin

_TORCH_BUILDS = "https://download.pytorch.org/whl/"
_OF_TORCH = re.compile(r"torch(vision|audio)?==[^+]+")
# pip's settings, each with the variable that tells uv the same and the separator of its values.
_FROM_PIP = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
}


class NotInstallable(UserError):
    """The message is the cause, with no credentials in it."""


class Installer:
    """uv runs in the `project`, whose settings for it therefore hold. `pins` name their indexes."""

    def __init__(self, parent: str, env: Path, project: Path, pins: Sequence[Pin] = ()) -> None:
        self.env, self._parent, self._project, self._pins = env, parent, project, pins

    def install(self, requirements: Sequence[str], torch_release: str) -> None:
        """Without their dependencies, and with the same build of torch if an index has that."""
        place = ["--python", str(self.env / "bin" / "python"), "--prefix", str(self.env)]
        command = ["install", *place, "--no-deps", "--compile-bytecode"]
        *first, (last, indexes) = torch_attempts(requirements, torch_release)
        for own, more in first:
            try:
                self._uv([*command, *own], indexes=more)
                return
            except NotInstallable:
                continue
        self._uv([*command, *last], indexes=indexes)

    def compatible(self, requirements: Sequence[str], beside: Sequence[str]) -> list[str]:
        """The newest releases that meet the requirements and can be installed beside the others."""
        names = {Requirement(each).name for each in requirements}
        found = self._resolved([*requirements, *(each.partition("+")[0] for each in beside)])
        return [pin for pin in found if pin.partition("==")[0] in names]

    def releases(self, name: str, first: str, last: str) -> list[str]:
        """Those between the two that suit this Python, oldest first. Yanked ones are left out."""
        found = [last]
        while True:
            try:
                (pin,) = self._resolved([f"{name}>{first},<{found[-1]}"], "--no-deps")
            except NotInstallable:
                return found[:0:-1]
            found.append(pin.partition("==")[2])

    def _resolved(self, requirements: Sequence[str], *options: str) -> list[str]:
        command = ["compile", "-", "--python", self._parent, "--no-header", "--no-annotate"]
        lines = self._uv([*command, *options], "\n".join(requirements)).splitlines()
        return [line.split()[0] for line in lines if re.match(r"[\w.-]+==", line)]

    def _uv(self, arguments: Sequence[str], given: str = "", indexes: Sequence[str] = ()) -> str:
        """Addresses go in variables, since other users can read a command line."""
        from uv import find_uv_bin

        variables = _pip_settings(self._parent) | dict(os.environ)
        own = [*(url for pin in self._pins for url in pin.indexes), *indexes]
        links = [url for pin in self._pins for url in pin.links]
        for name, urls, separator in (("UV_INDEX", own, " "), ("UV_FIND_LINKS", links, ",")):
            if urls:
                all_urls = dict.fromkeys([*urls, *filter(None, [variables.get(name)])])
                variables[name] = separator.join(all_urls)
        # An index that lacks this release of a package gives way to the next, as under pip.
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        if variables.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"):
            arguments = [*arguments, "--no-index"]
        done = subprocess.run(
            [find_uv_bin(), "pip", *arguments, "--color=never", "--no-python-downloads"],
            cwd=self._project,
            env=variables | {"UV_REQUIRE_HASHES": "0", "UV_NO_WRAP": "1"},
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            told = redacted(done.stderr)
            start = re.search(r"(?m)^\s*(error:|\xd7)", told)
            words = re.sub(r"[^ -~]", " ", told[start.end() if start else 0 :]).split()
            raise NotInstallable(" ".join(words).partition(" hint:")[0][:300].rstrip("."))
        return done.stdout


def torch_attempts(
    requirements: Sequence[str], torch_release: str
) -> list[tuple[list[str], list[str]]]:
    """Requirements, each with the indexes to add, the most exact first.

    A build such as 2.13.0+cu130 is on torch's own index, and on the default one has no suffix.
    """
    plain = [re.sub(r"\+(cpu|cu\d+)$", "", each) for each in requirements]
    named = [each.partition("+")[2] for each in requirements if each.startswith("torch==")]
    variant = next(filter(None, named), torch_release.partition("+")[2])
    exact = [f"{each}+{variant}" if _OF_TORCH.fullmatch(each) else each for each in plain]
    if exact == plain or not re.fullmatch(r"cpu|cu\d+", variant):
        return [(list(requirements), [])]
    return [(exact, []), (exact, [_TORCH_BUILDS + variant]), (plain, [])]


def _pip_settings(python: str) -> dict[str, str]:
    """uv reads none of pip's settings, though most users' index is named only there."""
    settings = _pip_files(python) | {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_")
    }
    found = {
        variable: separator.join(settings[key].split())
        for key, (variable, separator) in _FROM_PIP.items()
        if settings.get(key)
    }
    if "UV_INDEX_URL" in os.environ:
        found.pop("UV_DEFAULT_INDEX", None)
    return found | {"PIP_NO_INDEX": settings.get("no-index", "")}


@cache
def _pip_files(python: str) -> dict[str, str]:
    """Empty for an environment without pip."""
    done = subprocess.run(
        [python, "-P", "-m", "pip", "config", "list"], capture_output=True, text=True
    )
    found = re.findall(r"(?m)^(?:global|install)\.([\w-]+)=(.*)$", done.stdout)
    return {key: ast.literal_eval(value) for key, value in found}
