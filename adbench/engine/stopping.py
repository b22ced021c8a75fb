"""When a row has had enough pairs. The first rule that has something to say decides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from adbench.engine.rows import Row
from adbench.judge import Change, gate, paired

_PAIRS_TO_CONFIRM = 5  # with fewer, one noisy row can look like a change
_PAIRS_IF_AUTOTUNED = 8  # with fewer, one side may pick the better kernels by luck
_MOST_PAIRS = 20  # without a budget, a row that so many leave undecided stays unsure
_MOST_UNSHARED_PAIRS = 12  # likewise, where every round costs new fork servers
_MOST_PAIRS_IN_A_BUDGET = 60  # also where a slowdown is to be ruled out without one
# If a row's ratio is near 1, more pairs would only turn `unsure` into `same`.
_MOST_SECONDS_ON_A_QUIET_ROW = 12  # without a budget
_WIDEST_RANKED_INTERVAL = 2  # its upper end over its lower


class Urgency(IntEnum):
    """The lowest goes first, which matters when a budget ends."""

    FIRST_PAIRS = 0
    LIKELY_CHANGE = 1  # up to the pairs that can confirm it
    ORDINARY = 2  # without which the row is not compared
    OPEN = 3
    COVERAGE = 4
    FOLLOW_UP = 5
    COLD_START = 6
    NEVER = 7


@dataclass(frozen=True)
class State:
    """What the rules may ask about a row."""

    row: Row
    change: Change
    is_budgeted: bool = False
    rule_out: float | None = None

    @property
    def pairs(self) -> int:
        return len(self.row.pairs)

    @property
    def interval(self) -> tuple[float, float]:
        """For the rules that follow `no_interval`."""
        assert self.change.low and self.change.high
        return self.change.low, self.change.high

    @property
    def has_changed(self) -> bool:
        return self.change.verdict in ("slower", "faster")

    @property
    def is_open(self) -> bool:
        """It is unsure because its interval reaches beyond the threshold."""
        (low, high), bound = self.interval, 1 + (self.change.threshold or 0)
        return self.change.verdict == "unsure" and not 1 / bound <= low <= high <= bound

    @property
    def is_too_vague(self) -> bool:
        return gate.is_too_vague(replace(self.change, pairs=self.pairs))

    @property
    def most_pairs(self) -> int:
        is_cheap = any(self.row.servers) or self.row.case.traits.is_process
        return _MOST_PAIRS if is_cheap else _MOST_UNSHARED_PAIRS

    def unless_spent(self, most: int) -> Urgency:
        return Urgency.OPEN if self.pairs < most else Urgency.NEVER


Rule = Callable[[State], Urgency | None]


def another_pair(state: State) -> Urgency:
    return next(found for rule in RULES if (found := rule(state)) is not None)


def is_likely_change(change: Change) -> bool:
    """Its ratio is beyond the threshold, or over half of the way to a slowdown."""
    return change.beyond_threshold or (change.ratio or 1) > 1 + (change.threshold or 0) / 2


def first_pairs(state: State) -> Urgency | None:
    is_due = not state.change.high and state.pairs < paired.PAIRS_FOR_AN_ALARM
    return Urgency.FIRST_PAIRS if is_due else None


def answer_in_doubt(state: State) -> Urgency | None:
    is_due = state.row.doubts_answer and state.pairs < _PAIRS_TO_CONFIRM
    return Urgency.LIKELY_CHANGE if is_due else None


def no_interval(state: State) -> Urgency | None:
    return None if state.change.low and state.change.high else Urgency.NEVER


def decided_in_ordinary_processes(state: State) -> Urgency | None:
    return Urgency.NEVER if state.change.is_ordinary else None


def autotuned_change(state: State) -> Urgency | None:
    is_due = state.has_changed and state.row.timings[0].autotunes
    return Urgency.LIKELY_CHANGE if is_due and state.pairs < _PAIRS_IF_AUTOTUNED else None


def unconfirmed_change(state: State) -> Urgency | None:
    is_alarm = state.has_changed and not state.change.is_obvious
    is_due = (is_alarm or state.is_open) and is_likely_change(state.change)
    return Urgency.LIKELY_CHANGE if is_due and state.pairs < _PAIRS_TO_CONFIRM else None


def slower_but_for_the_other_rows(state: State) -> Urgency | None:
    """Only the correction for many rows stands in the way of its verdict."""
    is_due = state.is_open and state.interval[0] > 1 and state.change.beyond_threshold
    return Urgency.LIKELY_CHANGE if is_due and state.pairs < state.most_pairs else None


def slowdown_to_rule_out(state: State) -> Urgency | None:
    limit = state.rule_out
    if not (limit and state.interval[0] - 1 <= limit < state.change.possible_slowdown):
        return None
    return Urgency.OPEN if state.is_budgeted else state.unless_spent(_MOST_PAIRS_IN_A_BUDGET)


def wide_ranked_interval(state: State) -> Urgency | None:
    """A ranking is read for its ratios."""
    low, high = state.interval
    is_due = state.row.spec.is_ranked and high > _WIDEST_RANKED_INTERVAL * low
    return state.unless_spent(state.most_pairs) if is_due else None


def decided(state: State) -> Urgency | None:
    return None if state.is_open or state.is_too_vague else Urgency.NEVER


def within_a_budget(state: State) -> Urgency | None:
    return state.unless_spent(_MOST_PAIRS_IN_A_BUDGET) if state.is_budgeted else None


def may_have_changed(state: State) -> Urgency | None:
    (low, high), change = state.interval, state.change
    leans = change.beyond_threshold and abs(state.row.summary.centre) > math.log(high / low) / 4
    # One pair of a command can outlast the seconds of a quiet row, so its interval decides.
    is_wide = state.row.case.traits.is_process and high > 1 + 2 * (change.threshold or 0)
    return state.unless_spent(state.most_pairs) if leans or is_wide or state.is_too_vague else None


def quiet(state: State) -> Urgency:
    if sum(each.seconds for each in state.row.timings) >= _MOST_SECONDS_ON_A_QUIET_ROW:
        return Urgency.NEVER
    return state.unless_spent(state.most_pairs)


RULES: tuple[Rule, ...] = (
    first_pairs,
    answer_in_doubt,
    no_interval,
    decided_in_ordinary_processes,
    autotuned_change,
    unconfirmed_change,
    slower_but_for_the_other_rows,
    slowdown_to_rule_out,
    wide_ranked_interval,
    decided,
    within_a_budget,
    may_have_changed,
    quiet,
)
