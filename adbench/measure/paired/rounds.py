"""Measures two sides together, in rounds of fresh workers, until every row is decided."""

import math
import random
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from adbench import judge
from adbench.console import Advance
from adbench.judge import paired
from adbench.measure import figures
from adbench.measure.cases.selection import by_process, cost
from adbench.measure.paired.duel import Duel
from adbench.measure.paired.journal import Journal, Visit
from adbench.measure.paired.relay import Relay
from adbench.measure.paired.turns import SCRUTINY, SURVEY
from adbench.measure.process import Failure, OutOfTime
from adbench.measure.side import Entry, Side
from adbench.results.model import Comparison, Figure, Pair

NOT_REACHED = "not measured before the run was stopped or its budget ran out"
_MOST_PAIRS = 12  # without a budget, a row that so many leave undecided stays unsure
# While a row's ratio is inside the threshold, more pairs can do little but turn it into `same`.
_MOST_SECONDS_ON_A_QUIET_ROW = 15  # of slow calls, without a budget
_MOST_PAIRS_IN_A_BUDGET = 40
_FEW = 8  # rows, whose turns together take about as long as starting two workers


def measure(
    sides: tuple[Side, Side],
    entries: Sequence[Entry],
    blank: Comparison,
    journal: Journal,
    advance: Advance,
    deadline: float = math.inf,
) -> None:
    """Adds visits to the journal. `blank` is the comparison without any figures."""
    budgeted, spent = deadline < math.inf, 0.0
    with suppress(OutOfTime, TimeoutError), Relay(sides, deadline) as relay:
        duel = Duel(relay)
        so_far = assemble(blank, entries, journal.visits)
        while pending := undecided(so_far, entries, budgeted):
            seen = {visit.name for visit in journal.visits}
            turn = 1 + len(so_far.pairs.get(pending[0].name, ()))
            # Each case is expected to need the minimum, or one more pair if it is past that.
            left = sum(cost(e) * max(1, paired.FEWEST_PAIRS - turn + 1) for e in pending)
            few = turn > paired.FEWEST_PAIRS and len(pending) <= _FEW
            effort = SCRUTINY if few else SURVEY
            groups = by_process(pending)
            for group, following in zip(groups, [*groups[1:], groups[0]], strict=True):
                relay.hand_over(group, following)
                for entry in random.sample(group, len(group)):
                    advance(f"pair {turn}: {entry.name}", spent / (spent + left))
                    journal.add(duel.visit(entry, entry.name not in seen, effort))
                    spent, left = spent + cost(entry), left - cost(entry)
            so_far = assemble(blank, entries, journal.visits)


def undecided(comparison: Comparison, entries: Sequence[Entry], budgeted: bool) -> list[Entry]:
    """The cases of the next round: of those that need another pair, the ones with the fewest."""
    changes = {change.name: change for change in judge.comparison(comparison)}
    pairs = {entry.name: comparison.pairs.get(entry.name, ()) for entry in entries}
    pending = [
        entry
        for entry in entries
        if comparison.head.figures[entry.name].reason == NOT_REACHED
        or _needs_another(changes[entry.name], pairs[entry.name], budgeted)
    ]
    fewest = min((len(pairs[entry.name]) for entry in pending), default=0)
    # Past the minimum, all suspects share a round: starting workers is what costs.
    return [e for e in pending if len(pairs[e.name]) == fewest or fewest >= paired.FEWEST_PAIRS]


def _needs_another(change: judge.Change, pairs: Sequence[Pair], budgeted: bool) -> bool:
    if change.verdict != "unsure":
        return False
    if budgeted or len(pairs) < paired.FEWEST_PAIRS:
        return len(pairs) < _MOST_PAIRS_IN_A_BUDGET
    seconds = sum(sum(pair.base) + sum(pair.head) for pair in pairs)
    worth_it = change.beyond_threshold or seconds < _MOST_SECONDS_ON_A_QUIET_ROW
    return worth_it and len(pairs) < _MOST_PAIRS


def assemble(blank: Comparison, entries: Sequence[Entry], visits: Sequence[Visit]) -> Comparison:
    pairs = _pairs(visits)
    base: dict[str, Figure] = {}
    head = {entry.name: figures.absent(entry, Failure(NOT_REACHED, "skipped")) for entry in entries}
    for visit in visits:
        base |= {visit.name: visit.base} if visit.base else {}
        head |= {visit.name: visit.head} if visit.head else {}
    peaks = {visit.name: visit.peak for visit in visits if visit.peak}
    for entry in entries:
        name = entry.name
        if name not in pairs:
            continue
        # The two times are set either side of their common level, so that they show the ratio.
        turns = [turn for pair in pairs[name] for turn in zip(*pair, strict=True)]
        level = statistics.median(math.sqrt(first * second) for first, second in turns)
        half = paired.log_ratio(pairs[name]) / 2
        for index, (side, value) in enumerate([(base, -half), (head, half)]):
            if side[name].status == "ok" and side[name].value is None:
                seconds = level * math.exp(value)
                side[name] = replace(
                    side[name],
                    value=seconds,
                    samples=tuple(turn[index] for turn in turns),
                    metrics={
                        **side[name].metrics,
                        **figures.rates(entry, seconds, peaks.get(name)),
                    },
                )
    return replace(
        blank,
        base=replace(blank.base, figures=base),
        head=replace(blank.head, figures=head),
        pairs=pairs,
        answers={visit.name: visit.answer for visit in visits if visit.answer},
    )


def _pairs(visits: Iterable[Visit]) -> dict[str, list[Pair]]:
    pairs: dict[str, list[Pair]] = {}
    for visit in visits:
        if visit.pair:
            pairs.setdefault(visit.name, []).append(visit.pair)
    return pairs
