"""Asks each package's own index for releases, through uv."""

import math
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version as Release

from adbench.versions.declared import CONFIGURED, USUAL, Index, Pin, Source
from adbench.versions.installer_settings import PUBLIC, NotInstallable, settings

__all__ = ["OUT_OF_TIME", "Installer", "NotInstallable", "Request", "torch_attempts"]

OUT_OF_TIME = "the budget ended during the installation: raise --budget"
_TORCH_BUILDS = "https://download.pytorch.org/whl/"
_OF_TORCH = ("torch", "torchvision", "torchaudio")
# Kills its process group once the pipe from the driver closes, however the driver ends.
_GUARD = ["/bin/sh", "-c", "read -r line; kill -s KILL 0"]


class NoRelease(NotInstallable):
    """The indexes have answered, and have no such release."""


class OnAnEarlierIndex(NoRelease):
    """An index has other releases of the package, so uv has not asked those after it."""


class Request(NamedTuple):
    name: str
    specifier: str
    source: Source = USUAL
    hashes: tuple[str, ...] = ()
    file: Index | None = None

    @classmethod
    def of(cls, pin: Pin) -> "Request":
        return cls(pin.name, f"=={pin.release}", pin.source or USUAL, pin.hashes, pin.file)

    def __str__(self) -> str:
        return self.name + self.specifier


class Installer:
    """For the environment of the Python `parent`. Its methods raise NotInstallable."""

    def __init__(self, parent: str, project: Path, deadline: float = math.inf) -> None:
        self.settings, self._parent, self._deadline = settings(parent, project), parent, deadline

    def install(self, requests: Sequence[Request], env: Path, torch_release: str = "") -> None:
        """Without their dependencies, and with the same build of torch if an index has that."""
        groups = defaultdict(list)
        for request in requests:
            if request.source.needs_hashes and not request.hashes:
                raise NotInstallable(f"--require-hashes is set, but {request} has no hash: add it")
            groups[request.source, request.name in _OF_TORCH].append(request)
        for group in groups.values():
            exact, *others = torch_attempts(group, torch_release)
            try:
                self._install(exact, env)
            except NoRelease:
                if not others:
                    raise
                self._install_any(others, env)

    def compatible(self, requests: Sequence[Request], beside: Sequence[Request]) -> list[Request]:
        """The newest releases that meet the requests and can be installed beside the others."""
        together = Source.of(*(i for each in [*beside, *requests] for i in each.source.indexes))
        lines = [*map(str, requests), *(str(each).partition("+")[0] for each in beside)]
        # The indexes are mixed here, so nothing from them may be built, which would run its code.
        found = self._resolved(lines, together, "--no-build")
        return [each._replace(specifier=f"=={found[each.name]}") for each in requests]

    def releases(self, first: Pin, last: str) -> list[str]:
        """Those between the two that suit this Python, oldest first. Yanked ones are left out."""
        found, oldest = [last], Release(first.release).public
        with suppress(NoRelease):
            while True:
                line = f"{first.name}>{oldest},<{Release(found[-1]).public}"
                release = self._resolved([line], first.source or USUAL, "--no-deps")[first.name]
                if Release(release) >= Release(found[-1]):
                    raise NotInstallable(f"uv chose {release} for {line}: check uv's variables")
                found.append(release)
        return found[:0:-1]

    def _install_any(self, attempts: Sequence[Sequence[Request]], env: Path) -> None:
        for attempt in attempts[:-1]:
            with suppress(NotInstallable):
                return self._install(attempt, env)
        return self._install(attempts[-1], env)

    def _install(self, requests: Sequence[Request], env: Path) -> None:
        place = ["--python", str(env / "bin" / "python"), "--prefix", str(env)]
        command = ["install", *place, "--no-deps", "--compile-bytecode", "-r", "-"]
        source, lines = requests[0].source, [self._line(each) for each in requests]
        if lines[1:]:  # all at once is faster, but each may need another of the indexes
            with suppress(OnAnEarlierIndex):
                self._uv(command, lines, source, self.settings.indexes_of(source))
                return
        for line in lines:
            self._on_each_index(command, [line], source)

    def _line(self, request: Request) -> str:
        text = str(request)
        if request.file:
            text = f"{request.name} @ {self.settings.completed(request.file).url}"
        return " ".join([text, *(f"--hash={each}" for each in request.hashes)])

    def _resolved(self, lines: Sequence[str], source: Source, *options: str) -> dict[str, str]:
        command = ["compile", "-", "--python", self._parent, "--no-header", "--no-annotate"]
        output = self._on_each_index([*command, *options], lines, source)
        return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", output))

    def _on_each_index(self, arguments: Sequence[str], lines: Sequence[str], source: Source) -> str:
        """uv's own ways to search several indexes also pass over one that refuses the login."""
        indexes = self.settings.indexes_of(source)
        while True:
            try:
                return self._uv(arguments, lines, source, indexes)
            except OnAnEarlierIndex:
                searched = [each for each in indexes if not each.is_flat]
                if not (searched[1:] and searched[0].gives_way):
                    raise
                indexes.remove(searched[0])

    def _uv(
        self, arguments: Sequence[str], lines: Sequence[str], source: Source, indexes: list[Index]
    ) -> str:
        """Addresses go in variables, since other users can read a command line."""
        from uv import find_uv_bin

        variables = {**self.settings.variables, **_index_variables(indexes), "UV_NO_WRAP": "1"}
        if hosts := source.trusted_hosts:
            variables["UV_INSECURE_HOST"] = " ".join(
                [*hosts, *variables.get("UV_INSECURE_HOST", "").split()]
            )
        command = [find_uv_bin(), "pip", *arguments, "--no-config", "--index-strategy=first-index"]
        command += ["--color=never", "--no-python-downloads"]
        if all(each.is_flat for each in indexes):
            command.append("--no-index")
        given = "\n".join([*self.settings.options, *source.options, *lines])
        done = _run(command, given, self.settings.project, variables, self._deadline)
        if done.returncode:
            raise _failure(self.settings.masked(done.stderr, [*source.indexes, *indexes]))
        return done.stdout


def torch_attempts(requests: Sequence[Request], torch_release: str) -> list[list[Request]]:
    """For requests that share a source, the most exact first.

    A build such as 2.13.0+cu130 is on torch's own index. That is asked only if no file has named an
    index or a hash.
    """
    is_free = all(
        each.name in _OF_TORCH
        and re.fullmatch(r"==[\w.+]+", each.specifier)
        and each.source.indexes == (CONFIGURED,)
        and not (each.hashes or each.file)
        for each in requests
    )
    named = (each.specifier.partition("+")[2] for each in requests)
    build = next(filter(None, named), torch_release.partition("+")[2])
    if not (is_free and re.fullmatch(r"cpu|cu\d+", build)):
        return [list(requests)]
    exact = [
        r if "+" in r.specifier else r._replace(specifier=f"{r.specifier}+{build}")
        for r in requests
    ]
    indexes = Index(_TORCH_BUILDS + build), CONFIGURED
    from_torch = [each._replace(source=replace(each.source, indexes=indexes)) for each in exact]
    return [exact, from_torch] if exact == list(requests) else [exact, from_torch, list(requests)]


def _index_variables(indexes: Sequence[Index]) -> dict[str, str]:
    """uv takes an index's credentials from variables that hold its name."""
    links = [each.url for each in indexes if each.is_flat]
    searched = [each for each in indexes if not each.is_flat]
    words = [
        f"{re.sub(r'[^A-Za-z0-9]', '-', each.name)}={each.url}" if each.name else each.url
        for each in searched
        if each != PUBLIC
    ]
    default = words.pop() if words and PUBLIC not in searched else ""
    found = {"UV_INDEX": " ".join(words), "UV_DEFAULT_INDEX": default}
    return {
        name: text for name, text in (found | {"UV_FIND_LINKS": ",".join(links)}).items() if text
    }


def _failure(told: str) -> NotInstallable:
    if status := re.search(r"\b(401 Unauthorized|403 Forbidden)", told):
        return NotInstallable(
            f"its index answered {status[1]}: check your credentials for that index"
        )
    start = re.search(r"(?m)^\s*(error:|\xd7)", told)
    words = re.sub(r"[^ -~]", " ", told[start.end() if start else 0 :]).split()
    cause = " ".join(words).partition(" hint:")[0][:300].rstrip(".")
    if "but not at the requested version" in told:
        return OnAnEarlierIndex(cause)
    return NoRelease(cause) if "No solution found" in told else NotInstallable(cause)


def _run(
    command: Sequence[str], given: str, folder: Path, variables: Mapping[str, str], deadline: float
) -> subprocess.CompletedProcess[str]:
    """The command, and any build that it starts, ends at the deadline or with this process."""
    if (seconds := deadline - time.monotonic()) <= 0:
        raise NotInstallable(OUT_OF_TIME)
    none = subprocess.DEVNULL
    with subprocess.Popen(
        _GUARD, stdin=subprocess.PIPE, stdout=none, stderr=none, process_group=0
    ) as guard:
        try:
            return subprocess.run(
                command,
                cwd=folder,
                env=variables,
                input=given,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds if seconds < math.inf else None,
                process_group=guard.pid,
            )
        except subprocess.TimeoutExpired:
            raise NotInstallable(OUT_OF_TIME) from None
