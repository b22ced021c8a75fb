"""Works out which release of each package two versions of a project would install."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version as Release

from adbench.model.errors import UserError
from adbench.versions.declared import USUAL, Pin, Weight
from adbench.versions.pins import Dependencies, authority, is_unread


@dataclass(frozen=True)
class Changes:
    base: Mapping[str, Pin] = field(default_factory=dict)  # for every package that is pinned
    head: Mapping[str, Pin] = field(default_factory=dict)
    others: Sequence[str] = ()  # changed dependencies that are not pins, each with its file
    outranked: Sequence[str] = ()  # changed pins that another pin takes the place of, likewise

    @property
    def pinned(self) -> list[str]:
        """The packages that the versions pin differently, or that only one of them pins."""
        both = self.base.keys() & self.head.keys()
        same = {name for name in both if _is_same(self.base[name], self.head[name])}
        return sorted({*self.base, *self.head} - same)


class _Candidate(NamedTuple):
    pin: Pin
    weight: Weight
    file: str
    section: str

    @property
    def place(self) -> tuple[str, str, Weight]:
        return self.file, self.section, self.weight


def changes(
    base: Dependencies, head: Dependencies, differing: Collection[str], installed: Mapping[str, str]
) -> Changes:
    """`differing` are the dependency files that differ. The `installed` releases tell which build
    of a package, such as torch's for CPUs, is in use."""
    others = {("", name) for name in differing if is_unread(name)}
    for name in sorted({*base.files, *head.files}):
        files = [side.files[name] for side in (base, head) if name in side.files]
        if error := next((file.error for file in files if file.error), ""):
            if name in differing and head.is_main(name):
                raise UserError(f"{name} cannot be read ({error}): correct it, or add --no-pins")
            if name in differing:
                others.add(("", name))
        changed = files[0].others ^ files[1].others if files[1:] else files[0].others
        others |= {(package, name) for package, _ in changed}
    was, now = _candidates(base), _candidates(head)
    chosen: tuple[dict[str, Pin], dict[str, Pin]] = {}, {}
    outranked = set()
    for package in sorted({*was, *now}):
        sides = was[package], now[package]
        pair = _Choice(installed.get(package, "")).pair(*sides)
        for pins, candidate, own, other in zip(chosen, pair, sides, sides[::-1], strict=True):
            if candidate:
                pins[package] = _with_hashes(candidate.pin, own)
            outranked |= {
                f"{package} in {each.file}"
                for each in _lacking(own, other)
                if not candidate or _public(each.pin) != _public(candidate.pin)
            }
    pinned = Changes(*chosen).pinned
    unpinned = [f"{n} in {file}" if n else file for n, file in sorted(others) if n not in pinned]
    return Changes(*chosen, unpinned, sorted(outranked))


class _Choice:
    """Among several pins of one package."""

    def __init__(self, installed: str) -> None:
        self._build = installed.partition("+")[2]

    def pair(
        self, was: Sequence[_Candidate], now: Sequence[_Candidate]
    ) -> tuple[_Candidate | None, _Candidate | None]:
        """Which files and extras are installed is not known, so a pin that changed comes first."""
        was, now = ([c for c in side if c.weight != Weight.OVERRIDDEN] for side in (was, now))
        gone, new = _lacking(was, now), _lacking(now, was)
        if not (gone or new):
            return self._best(was), self._best(now)
        edited = [(old, own) for old in gone for own in new if old.place == own.place]
        # A pin may have moved to another file as it changed.
        moved = [
            (old, own)
            for old in gone
            for own in new
            if not any(_is_same(old.pin, each.pin) for each in now)
            if not any(_is_same(own.pin, each.pin) for each in was)
        ]
        if pairs := edited or moved:
            return max(pairs, key=self._rank_of_pair)
        # A pin was only added or removed. An older one beside the others is a lower bound to test.
        before, after = (max(side, key=self._newest, default=None) for side in (was, now))
        return before, after

    def _best(self, candidates: Sequence[_Candidate]) -> _Candidate | None:
        return max(candidates, key=self._rank, default=None)

    def _rank_of_pair(self, pair: tuple[_Candidate, _Candidate]) -> tuple[object, ...]:
        old, new = pair
        return old.pin.release != new.pin.release, self._rank(new), self._rank(old)

    def _rank(self, each: _Candidate) -> tuple[object, ...]:
        return each.weight, self._suits(each.pin), authority(each.file), self._newest(each)

    def _newest(self, each: _Candidate) -> tuple[object, ...]:
        binding = max(each.weight, Weight.PLAIN)
        # With no build installed, the one for CPUs runs anywhere.
        is_for_cpus = each.pin.release.endswith("+cpu")
        return binding, self._suits(each.pin), _public(each.pin), is_for_cpus, each.pin.release

    def _suits(self, pin: Pin) -> bool:
        """Whether it is the installed build, by its suffix or by the name of its index."""
        if build := pin.release.partition("+")[2]:
            return build == self._build
        indexes = (pin.source or USUAL).indexes
        return not self._build or any(i.address.endswith(f"/{self._build}") for i in indexes)


def _candidates(version: Dependencies) -> defaultdict[str, list[_Candidate]]:
    found = defaultdict(list)
    for name, file in version.files.items():
        for pin, weight, section in file.entries:
            own = pin if weight == Weight.LOCK else version.with_source(pin)
            found[pin.name].append(_Candidate(own, weight, name, section))
    return found


def _lacking(own: Sequence[_Candidate], other: Sequence[_Candidate]) -> list[_Candidate]:
    """Those that the other version does not have in the same place."""
    return [c for c in own if not any(c.place == o.place and _is_same(c.pin, o.pin) for o in other)]


def _with_hashes(pin: Pin, candidates: Sequence[_Candidate]) -> Pin:
    """Another line may give them, as a compiled file does for its input."""
    same = (each.pin.hashes for each in candidates if _is_same(each.pin, pin))
    return pin._replace(hashes=pin.hashes or next(filter(None, same), ()))


def _is_same(one: Pin, other: Pin) -> bool:
    """One release can be other code on another index, unless a hash shows that it is not."""
    if Release(one.release) != Release(other.release):
        return False
    if one.hashes and other.hashes:
        return not {*one.hashes}.isdisjoint(other.hashes)
    first, second = ({i.address for i in (pin.source or USUAL).indexes} for pin in (one, other))
    return first == second


def _public(pin: Pin) -> Release:
    return Release(Release(pin.release).public)
