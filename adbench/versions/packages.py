"""What an environment has installed, and environments with other releases laid over one."""

import json
import math
import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from shlex import quote

from filelock import FileLock, Timeout
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from adbench.model.keys import key_of
from adbench.system.console import listed, say
from adbench.system.files import explained
from adbench.versions import build, interpreter
from adbench.versions import cache as cache_folder
from adbench.versions.declared import USUAL, Pin, Source
from adbench.versions.index import OUT_OF_TIME, Installer, NotInstallable, Request

_MOST_ROUNDS = 12  # of installing what the last round's packages need
_JAX_PLUGIN = re.compile(r"jax-cuda\d+-(plugin|pjrt)")
_CONDA_BUILD = re.compile(r"/(conda-bld|croot|feedstock_root|rattler-build_[^/]*)/")


@dataclass(frozen=True)
class Package:
    name: str
    distribution: metadata.Distribution

    @cached_property
    def release(self) -> str:
        return self.distribution.version

    @property
    def place(self) -> str:
        """The folder in which it is installed."""
        return str(self.distribution.locate_file(""))

    @cached_property
    def modules(self) -> set[str]:
        """The names at the top of its files."""
        record = self.distribution.read_text("RECORD") or self.distribution.read_text(
            "top_level.txt"
        )
        return set(re.findall(r"(?m)^\w+", record or ""))

    @property
    def is_released(self) -> bool:
        """False if it came from a folder, a file or a repository. An index's package of that name
        may belong to a stranger."""
        origin = json.loads(self.distribution.read_text("direct_url.json") or "{}")
        if not origin or (self.distribution.read_text("INSTALLER") or "").strip() == "conda":
            return True
        # A conda package records the folder in which it was built.
        is_editable = origin.get("dir_info", {}).get("editable")
        return not is_editable and bool(_CONDA_BUILD.search(origin.get("url", "")))

    def needs(self, extras: Collection[str] = ()) -> list[Requirement]:
        found = []
        for text in self.distribution.requires or ():
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            marker, requirement.name = requirement.marker, canonicalize_name(requirement.name)
            settings = (interpreter.markers() | {"extra": each} for each in ["", *extras])
            if not marker or any(map(marker.evaluate, settings)):
                found.append(requirement)
        return found

    def rejects(self, other: "Package") -> bool:
        wanted = [each.specifier for each in self.needs() if each.name == other.name]
        # Some releases of JAX do not declare this, and fail on import without it.
        if (self.name, other.name) == ("jax", "jaxlib"):
            wanted.append(SpecifierSet(f"<={self.release}"))
        return not all(each.contains(other.release, prereleases=True) for each in wanted)

    def meets(self, pin: Pin) -> bool:
        """2.13.0+cpu is a build of the release 2.13.0."""
        return SpecifierSet(f"=={pin.release}").contains(self.release, prereleases=True)


Installed = Mapping[str, Package]


def installed(python: str) -> Installed:
    folders = _import_path(python)
    return _in_folders(folders, tuple(os.stat(folder).st_mtime_ns for folder in folders))


def releases(python: str) -> dict[str, str]:
    return {name: each.release for name, each in installed(python).items() if each.is_released}


def owners(python: str, modules: Collection[str]) -> set[str]:
    """The packages that hold any of these top-level modules."""
    return {n for n, each in installed(python).items() if not each.modules.isdisjoint(modules)}


def dependents_in_conflict(python: str, parent: str) -> list[str]:
    """The parent's packages that reject a release which has been laid over it."""
    return _in_conflict(installed(python), installed(parent), installed(python))


def upgrade_steps(names: Collection[str], base: Installed, head: Installed) -> list[list[str]]:
    """An order in which these packages can go from the base's releases to the head's, so that each
    environment on the way is consistent. A step holds the packages that must move together."""
    earlier = {
        name: {
            name,
            *(n for n in names if head[name].rejects(base[n]) or base[n].rejects(head[name])),
        }
        for name in names
    }
    for through in names:  # Warshall's transitive closure
        for own in earlier.values():
            own |= earlier[through] if through in own else set()
    steps = defaultdict(list)
    for name in sorted(names):
        steps[frozenset(earlier[name])].append(name)
    return [steps[key] for key in sorted(steps, key=len)]


def environment(
    parent: str,
    pins: Sequence[Pin],
    project: Path,
    locked: Mapping[str, Pin] = {},
    loaded: Collection[str] = (),
    sources: Mapping[str, Source] = {},
    deadline: float = math.inf,
) -> str:
    """The Python of a cached environment that has these releases, and all else from `parent`.

    What the releases need is installed too, in its `locked` release if that will do, and from its
    own source if it has one. A `loaded` package that rejects them is replaced by a release that
    accepts them. Raises NotInstallable.
    """
    have = installed(parent)
    if not (wanted := [p for p in pins if not (p.name in have and have[p.name].meets(p))]):
        return parent
    fixed, installer = {pin.name for pin in pins}, Installer(parent, project, deadline)
    state = sorted((name, each.release) for name, each in have.items())
    dependents = sorted(n for n in {*loaded} & {*have} if fixed & {r.name for r in have[n].needs()})
    # An index is written without its credentials, so the key stays the same when those change.
    asked: list[object] = [*pins, *locked.values(), *sources.items(), installer.settings.options]
    indexes = [(pin.name, installer.settings.indexes_of(pin.source or USUAL)) for pin in wanted]
    asked += [*indexes, installer.settings.indexes]
    key = key_of(parent, state, sorted(map(repr, asked)), dependents)
    folder = cache_folder.root() / "builds" / f"packages-{key}"
    python = str(folder / "env" / "bin" / "python")
    with explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder, deadline):
            if not (folder / "done").exists():
                shutil.rmtree(folder / "env", ignore_errors=True)
                build.make_environment(parent, folder / "env")
                _Filler(installer, folder / "env", have, fixed, locked, sources).fill(
                    wanted, loaded
                )
                _borrow_programs(parent, folder / "env" / "bin")
            _check(python, pins)
            (folder / "done").touch()  # also marks it as recently used
    return python


def _locked(folder: Path, deadline: float) -> AbstractContextManager[object]:
    """Waits for another command that is installing the same."""
    seconds = max(0, deadline - time.monotonic()) if deadline < math.inf else -1
    try:
        return FileLock(folder / "lock").acquire(seconds)
    except Timeout:
        raise NotInstallable(OUT_OF_TIME) from None


def _check(python: str, pins: Sequence[Pin]) -> None:
    found = installed(python)
    for pin in pins:
        if not (pin.name in found and found[pin.name].meets(pin)):
            instead = found[pin.name].release if pin.name in found else "no release"
            raise NotInstallable(
                f"after installing {pin}, Python finds {instead}: check PYTHONPATH and the index"
            )


@dataclass
class _Filler:
    """uv cannot see the parent's packages, and would install its own copy of each dependency. So
    it installs none, and those that are lacking follow round by round."""

    installer: Installer
    env: Path
    have: Installed
    fixed: Collection[str]
    locked: Mapping[str, Pin]
    sources: Mapping[str, Source]
    done: dict[str, Request] = field(default_factory=dict)

    def fill(self, pins: Sequence[Pin], loaded: Collection[str]) -> None:
        wanted, have, site = list(map(Request.of, pins)), self.have, build.site_packages(self.env)
        for _ in range(_MOST_ROUNDS):
            say(f"Installing {listed(list(map(str, wanted)), 30)} in adbench's cache.")
            self.installer.install(
                wanted, self.env, have["torch"].release if "torch" in have else ""
            )
            self.done |= {each.name: each for each in wanted}
            for record in site.glob("*.dist-info/direct_url.json"):  # its URL may hold a token
                record.unlink()
            own = _read([str(site)])
            now = {**have, **own}
            lacking = _lacking(own, now).items()
            wanted = [self._request(n, text, own) for n, text in lacking if n not in self.fixed]
            rejecting = [n for n in _in_conflict(now, have, loaded) if n not in self.fixed]
            if rejecting and not wanted:
                others = [(n, SpecifierSet(f"!={have[n].release}")) for n in rejecting]
                requests = [self._request(*each, own) for each in others]
                kept = [each for name, each in self.done.items() if name in self.fixed]
                unlocked = [each for each in requests if not each.specifier.startswith("==")]
                wanted = [each for each in requests if each not in unlocked]
                wanted += self.installer.compatible(unlocked, kept) if unlocked else []
            if not wanted:
                return
        raise NotInstallable(
            f"no releases of {listed(list(map(str, wanted)))} suit all that need them"
        )

    def _request(self, name: str, specifier: SpecifierSet, own: Installed) -> Request:
        """A package that no file names comes from the same indexes as the one that needs it."""
        pin = self.locked.get(name)
        if pin and specifier.contains(pin.release, prereleases=True):
            return Request.of(pin)
        needing = [n for n in own if n in self.done and name in _names_needed(own[n])]
        around = [self.done[n].source for n in needing or self.done]
        inherited = (each.for_dependencies or each for each in around)
        source = next((each for each in inherited if each != USUAL), USUAL)
        if (source := self.sources.get(name, source)).problem:
            raise NotInstallable(f"{name} is needed, but {source.problem}")
        return Request(name, str(specifier), source)


def _names_needed(package: Package) -> set[str]:
    """With all its extras."""
    extras = package.distribution.metadata.get_all("Provides-Extra") or []
    return {requirement.name for requirement in package.needs(extras)}


def _lacking(own: Installed, now: Installed) -> dict[str, SpecifierSet]:
    needed, extras = defaultdict[str, SpecifierSet](SpecifierSet), defaultdict[str, set[str]](set)
    for requirement in (each for package in own.values() for each in package.needs()):
        extras[requirement.name] |= requirement.extras
    for name, package in own.items():
        for requirement in package.needs(extras[name]):
            needed[requirement.name] &= requirement.specifier
    if "jax" in own:
        needed["jaxlib"] &= SpecifierSet(f"<={own['jax'].release}")
    for plugin in filter(_JAX_PLUGIN.fullmatch, now) if "jaxlib" in own else ():
        needed[plugin] = SpecifierSet(f"=={own['jaxlib'].release}")
    return {
        name: specifier
        for name, specifier in needed.items()
        if not (name in now and specifier.contains(now[name].release, prereleases=True))
    }


def _in_conflict(now: Installed, parent: Installed, among: Iterable[str]) -> list[str]:
    own = {n: each for n, each in now.items() if n in parent and each.release != parent[n].release}
    return [
        name
        for name in (sorted(among) if own else ())
        if name in parent and name not in own and parent[name].is_released
        if any(map(parent[name].rejects, own.values()))
    ]


def _borrow_programs(parent: str, folder: Path) -> None:
    """Links the parent's programs. Otherwise a command such as `torchrun` would run under the
    parent's Python, on its releases."""
    for program in Path(parent).parent.iterdir():
        if os.path.lexists(own := folder / program.name) or not program.is_file():
            continue
        is_script = None
        with suppress(PermissionError), program.open("rb") as file:
            is_script = re.match(rb"#!.*python|#!/bin/sh\n\'\'\'exec", file.read(512))
        if is_script:
            own.write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" {quote(str(program))} "$@"\n')
            own.chmod(0o755)
        else:
            own.symlink_to(program)


@cache
def _import_path(python: str) -> tuple[str, ...]:
    listing = subprocess.check_output(
        [python, "-P", "-c", "import sys, json; print(json.dumps(sys.path))"]
    )
    return tuple(filter(os.path.isdir, json.loads(listing.splitlines()[-1])))


@cache
def _in_folders(folders: Sequence[str], ages: Sequence[int]) -> Installed:
    return _read(folders)


def _read(folders: Sequence[str]) -> Installed:
    found: dict[str, Package] = {}
    for each in metadata.distributions(path=list(folders)):
        if name := canonicalize_name(each.metadata["Name"] or ""):
            found.setdefault(name, Package(name, each))
    return found
