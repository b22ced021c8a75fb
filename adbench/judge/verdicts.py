"""From an estimate of a ratio to a verdict."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple

from adbench.model import method
from adbench.model.metrics import METRICS, labels
from adbench.model.profiles import Entry
from adbench.model.reasons import Reason
from adbench.model.results import Figure, FromTest, PackageChange

ALPHA = 0.05
APART = 1.5  # no bias between processes comes near this factor
_MOST_STARTS = 5  # for the verdict on tracing or compiling
POWER = 0.8416  # the normal quantile for a four in five chance of seeing a change


@dataclass(frozen=True)
class Estimate:
    """A log ratio, above zero for worse. The margins are infinite where evidence is lacking."""

    centre: float
    error: float = math.inf  # the standard error
    margin: float = math.inf  # half the 95% interval
    family_margin: float = math.inf  # how far from zero it must be, among so many rows
    _: KW_ONLY
    span: tuple[float, float] | None = None  # of the pairs, where the sides are wholly apart
    can_alarm: bool = True  # if not, there are only enough pairs to say `same`
    span_suffices: bool = True  # there are too many pairs for the sides to be apart by chance


class Cause(NamedTuple):
    entry: Entry
    share: float  # of the row's change in time


@dataclass(frozen=True)
class Change:
    """One case across two runs. A ratio above 1 always means worse."""

    name: str
    unit: str
    verdict: str
    current: float | None = None
    previous: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    answer: str | None = None
    reason: str | None = None
    threshold: float | None = None
    detectable: float | None = None  # the smallest slowdown likely to have been called one
    pairs: int | None = None
    metrics: Mapping[str, "Change"] = field(default_factory=dict)
    provisional: bool = False  # more processes should be started to settle it
    is_obvious: bool = False  # the sides are wholly apart, and the test agrees
    code: Reason | None = None  # why it has no verdict, or only a weak one
    accepted: bool = False  # a commit message says that its change is intended
    answer_in_doubt: bool = False  # the answers differed once, and were not checked again
    is_ordinary: bool = False  # its verdict comes from ordinary processes
    why: Sequence[Cause] = ()
    affected: str | None = None  # by what, or "" for nothing, if that was worked out
    from_test: FromTest | None = None
    passes: Reason | None = None  # why it passes the gate although it is slower
    package: PackageChange | None = None  # that is responsible for its change
    estimated: bool = False  # its figures are of GPU memory, and were worked out on a CPU

    @property
    def limit(self) -> str | None:
        """Whether a call on a GPU takes its time on the "device", or on the "host"."""
        busy = self.metrics["device"].current if "device" in self.metrics else None
        if not (busy and self.current):
            return None
        return "device" if busy > self.current / 2 else "host"

    @property
    def pairs_to_settle(self) -> float:
        """About how many more would decide it, if its ratio stayed as it is."""
        if not (self.ratio and self.low and self.high):
            return 1
        room = abs(abs(math.log(self.ratio)) - _bound(self.threshold or 0))
        margin = math.log(self.high / self.low) / 2
        if self.beyond_threshold:  # an alarm needs about twice the margin, from no change
            room = abs(math.log(self.ratio)) / 2
        return max(1, math.ceil((self.pairs or 1) * ((margin / max(room, 1e-6)) ** 2 - 1)))

    @property
    def is_spared(self) -> bool:
        """It was not timed, since no change reaches it."""
        return self.code == Reason.UNAFFECTED

    @property
    def compared(self) -> bool:
        has_verdict = self.verdict in ("same", "slower", "faster", "unsure")
        return has_verdict and self.code in (None, Reason.NO_SPREAD)

    @property
    def is_excused(self) -> bool:
        """Whether it was never meant to be compared, as with a case that is new or skips itself."""
        return bool(self.code and self.code.is_intended and self.verdict != "failed")

    @property
    def missed(self) -> bool:
        """Whether it should have had a verdict, and the head is not to blame."""
        return not (self.compared or self.is_excused or self.verdict == "failed")

    @property
    def possible_slowdown(self) -> float:
        """The largest share by which a row that is not `slower` may still be slower."""
        worst = self.high or self.ratio or 1
        return max(worst - 1, 0) if self.verdict in ("same", "unsure") else 0

    @property
    def beyond_threshold(self) -> bool:
        """Whether the ratio lies outside the threshold, on however weak evidence."""
        if self.ratio is None:
            return False
        return self.ratio == 0 or abs(math.log(self.ratio)) > _bound(self.threshold or 0)


def change(
    name: str,
    previous: Figure | None,
    current: Figure | None,
    estimates: Mapping[str, Estimate],
    threshold: float,
) -> Change:
    """`estimates` has the case's time under "time", and any of its other figures by name."""
    found = _judge(name, previous, current, estimates.get("time"), threshold)
    if current and current.estimated:
        found = _of_estimates(found, previous, current)
    if current is None or not current.usable:
        return found
    earlier = previous.metrics if previous and found.verdict != "incomparable" else {}
    metrics = {
        key: _metric(key, earlier.get(key), figure, estimates.get(key), threshold)
        for key, figure in current.metrics.items()
    }
    return replace(found, metrics=metrics)


def _of_estimates(row: Change, previous: Figure | None, current: Figure) -> Change:
    """A figure that rests on made-up values gives no verdict, even where both sides' are equal."""
    row = replace(row, estimated=True)
    if not current.usable:
        return row
    if not row.compared:
        return replace(row, reason=current.reason or row.reason)
    for side, figure in (("", current), ("on the base, ", previous)):
        if figure and figure.code == Reason.UNKNOWN_VALUES:
            return replace(row, verdict="unsure", code=figure.code, reason=side + figure.reason)
    return replace(row, reason=current.reason or (previous and previous.reason) or None)


def log_ratio(previous: Figure, current: Figure) -> float:
    assert previous.value and current.value
    rise = math.log(current.value) - math.log(previous.value)
    return -rise if current.higher_is_better else rise


class Obstacle(NamedTuple):
    verdict: str
    code: Reason
    detail: str = ""  # in place of the code's own wording


def obstacle(previous: Figure | None, current: Figure | None) -> Obstacle | None:
    """Why two figures cannot be set against each other, if they cannot."""
    if current is None:
        return Obstacle("removed", Reason.NO_CURRENT)
    if current.code == Reason.REMOVED:
        return Obstacle("removed", Reason.REMOVED)
    if not current.usable:
        verdict = "skipped" if current.status == "skipped" else "failed"
        return Obstacle(verdict, current.code or Reason.ERROR, current.why_unusable)
    if previous is None:
        return Obstacle("new", Reason.NO_PREVIOUS)
    if previous.version and current.version and previous.version != current.version:
        return Obstacle("incomparable", Reason.WORKLOAD_CHANGED)
    if not previous.usable:
        code = previous.code if previous.status == "skipped" else None
        detail = f"{Reason.NO_PREVIOUS.text}: {previous.why_unusable}"
        return Obstacle("new", code or Reason.ERROR, detail)
    if method.differs(previous, current):
        return Obstacle("incomparable", Reason.METHOD_CHANGED)
    if (previous.unit, previous.higher_is_better) != (current.unit, current.higher_is_better):
        detail = f"{Reason.UNIT_CHANGED.text} (it was {previous.unit})"
        return Obstacle("incomparable", Reason.UNIT_CHANGED, detail)
    return None


def _judge(
    name: str,
    previous: Figure | None,
    current: Figure | None,
    estimate: Estimate | None,
    threshold: float,
) -> Change:
    known = current or previous
    assert known
    same_unit = previous and previous.usable and previous.unit == known.unit
    row = Change(
        name,
        known.unit,
        "unsure",
        current=current.value if current and current.usable else None,
        previous=previous.value if previous and same_unit else None,
        threshold=threshold,
    )
    if blocked := obstacle(previous, current):
        verdict, code, detail = blocked
        return replace(row, verdict=verdict, code=code, reason=detail or code.text)
    assert previous and current and previous.value is not None and current.value is not None
    if not (previous.value and current.value):  # only exact counts can be zero
        worse = (current.value > previous.value) != current.higher_is_better
        if previous.value == current.value:
            return replace(row, verdict="same", ratio=1.0)
        return replace(row, verdict="slower" if worse else "faster")

    bound = _bound(threshold)
    centre = estimate.centre if estimate else log_ratio(previous, current)
    row = replace(row, ratio=_exp(centre))
    moved = "slower" if centre > 0 else "faster"
    if estimate is None:
        if not row.beyond_threshold:
            return replace(row, verdict="same")
        if previous.exact and current.exact:
            is_bound = current.code == Reason.AT_LEAST
            return replace(row, verdict=moved, reason=Reason.AT_LEAST.text if is_bound else None)
        return replace(row, code=Reason.NO_SPREAD, reason=Reason.NO_SPREAD.text)
    is_same = abs(centre) + estimate.margin <= bound
    if estimate.margin == math.inf or not (is_same or estimate.can_alarm):
        return replace(row, code=Reason.TOO_FEW_PAIRS, reason=Reason.TOO_FEW_PAIRS.text)
    row = replace(
        row,
        low=_exp(centre - estimate.margin),
        high=_exp(centre + estimate.margin),
        detectable=_exp(max(bound, estimate.family_margin) + POWER * estimate.error) - 1,
    )
    if abs(centre) > max(bound, estimate.family_margin, estimate.margin):
        return replace(row, verdict=moved, is_obvious=bool(estimate.span))
    span = estimate.span if estimate.span_suffices else None
    if span and (span[0] > bound or span[1] < -bound):
        # For a huge but erratic change the variance is misleading, so the range of the pairs is
        # used.
        low, high = map(_exp, span)
        return replace(row, verdict=moved, low=low, high=high, detectable=max(APART - 1, threshold))
    return replace(row, verdict="same") if is_same else row


def _metric(
    name: str, previous: Figure | None, current: Figure, estimate: Estimate | None, threshold: float
) -> Change:
    if previous and current.identity and previous.identity == current.identity:
        return Change(name, current.unit, "same", ratio=1.0, reason=current.reason or None)
    if name in labels("compiler") and previous and previous.samples and current.samples:
        return _of_a_compiler(name, previous, current, threshold)
    if not (
        estimate or obstacle(previous, current) or (previous and previous.exact and current.exact)
    ):
        assert previous
        # One reading proves nothing, unless it says how far off it may be.
        error = math.hypot(previous.error or 0, current.error or 0) or math.inf
        if previous.value and current.value:
            estimate = Estimate(log_ratio(previous, current), error, 2 * error, 4 * error)
    each_matters = name in METRICS and METRICS[name].rule in ("events", "work")
    found = _judge(name, previous, current, estimate, 0 if each_matters else threshold)
    margin = max(current.margin, previous.margin if previous else 0)
    if margin and found.compared and abs((found.current or 0) - (found.previous or 0)) <= margin:
        found = replace(found, verdict="same")
    if current.derived and (found.ratio is not None or found.compared):
        return replace(found, verdict="unsure", reason=Reason.DERIVED.text)
    if previous and found.ratio and Reason.INCOMPLETE_COUNT in (previous.code, current.code):
        # The part that is not counted may have grown or shrunk by as much.
        verdict = found.verdict if previous.reason == current.reason else "unsure"
        reason = current.reason if current.code else f"before, {previous.reason}"
        return replace(found, verdict=verdict, reason=reason, code=Reason.INCOMPLETE_COUNT)
    if found.verdict == "slower" and previous and current.sites:
        return replace(found, reason=", ".join(_new_sites(previous.sites, current.sites)))
    return replace(found, reason=found.reason or current.reason or None)


def _of_a_compiler(name: str, previous: Figure, current: Figure, threshold: float) -> Change:
    """Noise only ever adds to these seconds, so each side's least is its figure."""
    metric, before, now = METRICS[name], min(previous.samples), min(current.samples)
    factor, count = max(metric.factor, 1 + threshold), len(current.samples)
    found = Change(name, metric.unit, "same", now, before, now / before if now and before else None)
    found = replace(found, threshold=factor - 1, pairs=count)

    def exceeds(high: float, low: float, by: float = factor) -> bool:
        return high > max(low + metric.gap, low * by)

    for verdict, high, low in (("slower", current, previous), ("faster", previous, current)):
        if exceeds(least := min(high.samples), min(low.samples)):
            is_apart = count > 1 and exceeds(least, max(low.samples), 2 * factor)
            if is_apart or (count > 2 and exceeds(least, statistics.median(low.samples))):
                return replace(found, verdict=verdict)
            return replace(found, verdict="unsure", provisional=count < _MOST_STARTS)
    return found


def _new_sites(before: Mapping[str, int], now: Mapping[str, int]) -> list[str]:
    """Line numbers move between commits, so a sync counts as new only if its file now has more
    syncs of that kind."""

    def kind(site: str) -> tuple[str, str]:
        place, _, what = site.partition(" (")
        return place.rpartition(":")[0], what

    def total(sites: Mapping[str, int], site: str) -> int:
        return sum(count for other, count in sites.items() if kind(other) == kind(site))

    return [s for s in now if now[s] > before.get(s, 0) and total(now, s) > total(before, s)]


def _bound(threshold: float) -> float:
    return math.log1p(threshold) + 1e-12  # so that exactly 5% is inside 5%


def _exp(value: float) -> float:
    return math.exp(min(value, 700))
