"""Judged changes, with the two runs that they are about."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adbench import judge
from adbench.judge import Change, unpaired
from adbench.model.estimates import MemoryBreakdown
from adbench.model.profiles import Breakdown, Explanation
from adbench.model.results import ChangedCode, Comparison, Figure, Run
from adbench.model.thresholds import Thresholds
from adbench.report import numbers
from adbench.report.timeline import Timeline
from adbench.system.console import listed


@dataclass(frozen=True)
class Evidence:
    current: Run
    previous: Run | None
    changes: Sequence[Change]
    commands: Mapping[str, str] = field(default_factory=dict)  # by paired case, to measure it again
    distance: int | None = None  # commits from the previous run to the current one
    missing_shards: Sequence[str] = ()
    notes: Sequence[str] = ()
    history: Callable[[], Sequence[Run]] = list  # oldest first; slow, so read only when needed
    timeline: Callable[[], Timeline | None] = lambda: None  # the paired history; slow too
    is_nightly: bool = False  # its timeline is whole, so it knows the open regressions
    links: Mapping[str, str] = field(default_factory=dict)  # to the other pages of a site
    left_out: int = 0  # cases of the suites that have no row
    measured: Comparison | None = None  # the newest comparison among the rows
    outdated: Sequence[str] = ()  # files that have changed since the current run was measured
    explanations: Mapping[str, Explanation] = field(default_factory=dict)
    changed_code: ChangedCode | None = None
    against: Mapping[str, str] = field(default_factory=dict)  # in a ranking, each row's baseline
    failed_pins: Mapping[str, str] = field(default_factory=dict)  # with the cause
    profiles: Mapping[str, Breakdown | MemoryBreakdown] | None = None  # of `adbench profile`
    earlier: Mapping[str, Change] = field(default_factory=dict)  # under --watch, at the last save

    @property
    def is_estimate(self) -> bool:
        if self.measured:
            return self.measured.is_estimate
        return any(change.estimated for change in self.changes)

    @property
    def not_compared(self) -> int:
        absent = max(self.left_out, len(self.current.not_installed))
        return absent + sum(not change.compared for change in self.changes)

    @property
    def without_a_row(self) -> list[str]:
        """What was selected but not compared, apart from the rows that say so themselves."""
        absent = [*self.current.not_installed]
        if self.left_out > len(absent):  # version 1 of a comparison only counts them
            absent.append("the cases whose framework is not installed")
        absent += self.measured.blocked if self.measured else ()
        return [*absent, *self.failed_pins, *(f"the present {name}" for name in self.outdated)]

    @property
    def untimed(self) -> Mapping[str, str] | None:
        return self.measured.untimed if self.measured else None

    @property
    def spared(self) -> int:
        return sum(change.is_spared for change in self.changes)


def from_runs(
    previous: Run | None, current: Run, thresholds: Thresholds, earlier: Sequence[Run] = ()
) -> Evidence:
    notes = [*(previous.notes if previous else ()), *current.notes]
    if previous and (shift := unpaired.common_shift(previous, current, thresholds)):
        notes.append(
            f"Most rows moved together, to a median ratio of {numbers.ratio(math.exp(shift))}. "
            "The runs were not paired, so the machine may be the cause."
        )
    return Evidence(
        current, previous, judge.runs(previous, current, thresholds, earlier), notes=notes
    )


def from_comparisons(comparisons: Sequence[Comparison], threshold: float | None = None) -> Evidence:
    """Oldest first. Each case is judged in the newest comparison that reached it."""
    changes: dict[str, Change] = {}
    base, head, commands = dict[str, Figure](), {}, {}
    notes: dict[str, None] = {}
    bases: dict[str, Run] = {}
    explanations: dict[str, Explanation] = {}
    for measured in sorted(comparisons, key=lambda measured: measured.id):
        measured = replace(measured, thresholds=measured.thresholds.with_default(threshold))
        for change in judge.comparison(measured):
            name = change.name
            if name not in changes or change.verdict != "skipped":
                changes[name], head[name] = change, measured.head.figures[name]
                commands[name], bases[name] = measured.command, measured.base
                explanations[name] = measured.explanations.get(name, Explanation())
                base |= {name: measured.base.figures[name]} if name in measured.base.figures else {}
        notes |= dict.fromkeys([*measured.notes, *measured.other_dependencies])
    newest = comparisons[-1]
    absent = {n: p for c in comparisons for n, p in c.head.not_installed.items() if n not in head}
    if len(selections := {measured.selection for measured in comparisons}) > 1:
        notes[f"The rows come from {len(selections)} comparisons, each judged on its own."] = None
    commits = Counter(run.commit for run in bases.values() if run.commit)
    usual = next((commit for commit, _ in commits.most_common(1)), "")
    for commit in sorted(commits.keys() - {usual}):
        own = listed([name for name, run in bases.items() if run.commit == commit], 2)
        notes[f"The previous commit is {commit[:8]} for {own}."] = None
    previous = next((run for run in bases.values() if run.commit == usual), newest.base)
    return Evidence(
        current=replace(newest.head, figures=head, not_installed=absent),
        previous=replace(previous, figures=base) if previous.commit else None,
        changes=list(changes.values()),
        commands=commands,
        notes=list(notes),
        left_out=newest.left_out,
        failed_pins={
            pin: cause
            for measured in comparisons
            if measured.selection == newest.selection
            for pin, cause in measured.failed_pins.items()
        },
        measured=_less_what_was_timed(newest, comparisons),
        explanations=explanations,
        changed_code=_changed_code([c for c in comparisons if c.base.commit == previous.commit]),
        against={name: own for measured in comparisons for name, own in measured.against.items()},
    )


def _less_what_was_timed(newest: Comparison, comparisons: Sequence[Comparison]) -> Comparison:
    """A run that repeats one row leaves out changes that an earlier one has timed."""
    untimed = newest.untimed
    for other in comparisons:
        is_alike = other.base.commit == newest.base.commit and other.selection != newest.selection
        if untimed and is_alike and other.untimed is not None and other.shard == (1, 1):
            untimed = {label: why for label, why in untimed.items() if label in other.untimed}
    blocked = tuple(label for label in newest.blocked if label in (untimed or ()))
    return replace(newest, untimed=untimed, blocked=blocked)


def _changed_code(comparisons: Sequence[Comparison]) -> ChangedCode | None:
    """A statement has run if it did in any of these comparisons, such as the shards of one."""
    known = [each.changed_code for each in comparisons if each.changed_code]
    if not known:
        return None
    ran = {place for each in known for place in each.run}
    places = sorted(
        {*known[-1].run, *known[-1].not_run},
        key=lambda place: (place.rpartition(":")[0], place.rpartition(":")[2].zfill(9)),
    )
    return ChangedCode(
        tuple(p for p in places if p in ran), tuple(p for p in places if p not in ran)
    )


def missing_shards(comparisons: Sequence[Comparison]) -> list[str]:
    """The shards that these comparisons imply, but that are not among them."""
    seen = {(measured.selection, *measured.shard) for measured in comparisons}
    return [
        f"{index}/{count}"
        for selection, count in sorted({(selection, count) for selection, _, count in seen})
        for index in range(1, min(count, 10_000) + 1)
        if (selection, index, count) not in seen
    ]


def joined(first: Evidence, second: Evidence) -> Evidence:
    """The first, with the second's rows in place of its own or after them."""

    def both(one: Run | None, other: Run | None) -> Run:
        assert one and other
        return replace(one, figures={**one.figures, **other.figures})

    return replace(
        first,
        current=both(first.current, second.current),
        previous=both(first.previous, second.previous),
        changes=list({row.name: row for row in [*first.changes, *second.changes]}.values()),
        commands={**first.commands, **second.commands},
        explanations={**first.explanations, **second.explanations},
        notes=[*first.notes, *second.notes],
    )
