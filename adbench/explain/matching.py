"""Sets each piece of the head's work against the base's, wherever it has moved."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from adbench.explain.line_map import LineMap
from adbench.model.profiles import Line, Profile, Work

BASE, HEAD = 0, 1


@dataclass(eq=False)
class Match:
    work: Work  # with the head's lines
    calls: np.ndarray  # by side
    seconds: np.ndarray  # by side and sample
    was: Work | None = None  # the base's, if it had another shape or kernel

    @property
    def surplus(self) -> float:
        difference = float(self.calls[HEAD] - self.calls[BASE])
        return difference if abs(difference) > 1e-9 else 0

    def absorb(self, other: "Match") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        other.calls[:], other.seconds[:] = 0, 0


def match(
    sides: Sequence[Sequence[Profile]], line_map: LineMap, text: Callable[[Line], str]
) -> list[Match]:
    samples = len(sides[HEAD])
    found: dict[Hashable, Match] = {}
    for side in (HEAD, BASE):
        for sample, profile in enumerate(sides[side]):
            for work, cost in profile.costs.items():
                lines = tuple(map(line_map.in_head, work.lines)) if side == BASE else work.lines
                blank = Match(work._replace(lines=lines), np.zeros(2), np.zeros((2, samples)))
                own = found.setdefault((work.what, frozenset(lines)), blank)
                own.calls[side] += cost.calls / samples
                own.seconds[side, sample] += cost.seconds
    matches = list(found.values())

    def identity(work: Work) -> Hashable:
        return work.what, work.kind == "python" and tuple(map(text, work.lines))

    for group in _groups(matches, identity):
        _follow_moves(group)
    for group in _groups(matches, lambda work: (work.kind, work.name, frozenset(work.lines))):
        _pair_other_forms(group)
    _pool_fused([each for each in matches if len(each.work.lines) > 1 and each.surplus], line_map)
    return [each for each in matches if each.calls.any() or each.seconds.any()]


def _groups(matches: Iterable[Match], key: Callable[[Work], Hashable]) -> list[list[Match]]:
    groups = defaultdict(list)
    for each in matches:
        if each.surplus:
            groups[key(each.work)].append(each)
    return [group for group in groups.values() if group[1:]]


def _follow_moves(group: Sequence[Match]) -> None:
    """Calls that one place has lost and another has gained are the same calls."""
    for source in group:
        for target in sorted(group, key=lambda each: abs(each.surplus + source.surplus)):
            if (moved := min(-source.surplus, target.surplus)) > 0:
                seconds = source.seconds[BASE] * moved / source.calls[BASE]
                for each, sign in ((source, -1), (target, 1)):
                    each.calls[BASE] += sign * moved
                    each.seconds[BASE] += sign * seconds


def _pair_other_forms(group: Sequence[Match]) -> None:
    """One operator on one line, with other shapes, dtypes or layouts than before."""
    gone, new = (
        sorted((m for m in group if not m.calls[side]), key=lambda m: -m.seconds.sum())
        for side in (HEAD, BASE)
    )
    for before in gone:
        if new:
            after = next((m for m in new if m.work.shapes == before.work.shapes), new[0])
            new.remove(after)
            after.was = before.work
            after.absorb(before)


def _pool_fused(kernels: list[Match], line_map: LineMap) -> None:
    """A small edit makes a compiler fuse its neighbours anew. Kernels that have come or gone
    around the same lines are one change, which is named after the one with an edited line."""

    def weight(each: Match) -> tuple[bool, bool, float]:
        edited = any(map(line_map.is_edited, each.work.lines))
        return edited, each.surplus > 0, float(each.seconds.sum())

    kernels.sort(key=weight)
    while kernels:
        lead = kernels.pop()
        lines = set(lead.work.lines)
        while near := [
            each
            for each in kernels
            if each.work.kind == lead.work.kind and lines & set(each.work.lines)
        ]:
            for each in near:
                lead.was = lead.was or (each.work if each.surplus < 0 else None)
                lines |= set(each.work.lines)
                lead.absorb(each)
                kernels.remove(each)
