"""What pairs of ordinary processes add to a row. They are judged as any pairs are, at a threshold
of 25% or the user's, and the worse confirmed verdict stands."""

import math
from collections.abc import Mapping
from dataclasses import replace

from adbench.judge import paired, verdicts
from adbench.judge.verdicts import APART, Change
from adbench.model.metrics import METRICS
from adbench.model.profiles import Footprint
from adbench.model.reasons import Reason
from adbench.model.results import Figure, Pair

MOST_PAIRS = 14  # after which a row is left unsure
FOOTPRINTS = ("leak", "resident", "import")
_LARGE = METRICS["plain"].factor
_NEARLY_APART, _BEYOND_NOISE = 1.35, 1.1


def is_hidden_cost(ratio: float, steady: float) -> bool:
    """Whether a probe's ratio is worth measuring again, given that of the steady pairs."""
    is_large = ratio > _NEARLY_APART and ratio > _BEYOND_NOISE * steady
    return ratio > _LARGE * max(steady, 1) or (is_large and steady < _LARGE)


def lacks_gain(ratio: float, steady: float) -> bool:
    """Likewise, where the steady pairs show a large gain."""
    return steady < 1 / _LARGE and ratio > max(math.sqrt(steady), 1 / _BEYOND_NOISE)


def footprints_differ(base: Footprint, head: Footprint) -> bool:
    was, now = ((each.leak or 0, each.resident or 0, each.importing) for each in (base, head))
    return any(map(_is_large, FOOTPRINTS, was, now))


def judged(row: Change, previous: Figure, current: Figure) -> Change:
    before, now = previous.metrics, current.metrics
    if row.ratio is None:
        return row
    metrics = {
        key: _of_a_footprint(row.metrics[key], before[key], now[key], row.threshold or 0)
        for key in FOOTPRINTS
        if key in row.metrics and key in before and before[key].samples and now[key].samples
    }
    row = _with_threads(replace(row, metrics={**row.metrics, **metrics}), before, now)
    if "plain" not in now:
        return row
    if not (now["plain"].usable and before.get("plain", Figure()).usable):
        if (
            row.verdict == "slower" and now["plain"].code == Reason.LOOP_NOT_RUN
        ):  # nor was it needed
            return replace(row, metrics={k: m for k, m in row.metrics.items() if k != "plain"})
        return _not_vouched_for(row, now["plain"].code or Reason.LOOP_FAILED, now["plain"].reason)
    loop = _paired("plain", before["plain"], now["plain"], max(_LARGE - 1, row.threshold or 0))
    return _with_loop(row, loop, now["plain"])


def _paired(key: str, before: Figure, now: Figure, threshold: float, least: float = 0) -> Change:
    """Each process gives one sample. Those below `least` count as that."""
    samples = zip(before.samples, now.samples, strict=False)
    pairs = [Pair((max(base, least),), (max(head, least),)) for base, head in samples]
    summary = paired.summary(pairs, in_turn=now.unit == "seconds")
    sides = (Figure(max(side.value or 0, least), side.unit) for side in (before, now))
    estimate = paired.estimates({key: summary}, 1)[key]
    found = verdicts.change(key, next(sides), next(sides), {"time": estimate}, threshold)
    return replace(found, pairs=len(pairs), previous=before.value, current=now.value)


def _with_loop(row: Change, loop: Change, figure: Figure) -> Change:
    assert row.ratio and loop.ratio and loop.pairs
    ratio, pairs, is_slower = loop.ratio, loop.pairs, row.verdict == "slower"
    looks_worse = is_hidden_cost(ratio, row.ratio)
    # A slower row keeps its more precise steady ratio, unless the loop is far slower still.
    if loop.verdict == "slower" and (
        not is_slower or (looks_worse and (loop.low or 0) > row.ratio)
    ):
        cause = Reason.CAUSE_UNKNOWN.text if figure.code else f"the cost is in {figure.reason}"
        told = f"in an ordinary process, {cause}; the paired ratio is {row.ratio:#.3g}"
        return replace(
            row,
            **{key: getattr(loop, key) for key in ("verdict", "previous", "ratio", "low", "high")},
            current=(loop.previous or 0) * ratio,
            code=None,
            reason=f"{row.reason}; {told}" if row.reason and not row.code else told,
            metrics={**row.metrics, "plain": loop},
            is_ordinary=True,
        )
    is_open = looks_worse
    if loop.high and not is_slower:
        is_open = loop.verdict == "unsure" and loop.high >= max(APART, 1 + (row.threshold or 0))
    elif not loop.high:  # a probe, or a measurement that was cut short
        verdict = "same" if not loop.beyond_threshold else "unsure" if is_open else row.verdict
        loop = replace(loop, verdict=verdict, code=None, reason=None)
    loop = replace(loop, provisional=is_open and pairs < MOST_PAIRS)
    row = replace(row, metrics={**row.metrics, "plain": loop})
    if is_open:
        return _not_vouched_for(row, Reason.LOOP_UNDECIDED)
    if row.verdict == "faster" and (loop.high or 0) >= 1:
        return replace(row, verdict="unsure", reason=Reason.NO_GAIN.text, is_ordinary=True)
    return row


def _not_vouched_for(row: Change, code: Reason, detail: str = "") -> Change:
    """The row keeps its steady ratio, and only `slower` still counts as a verdict."""
    if row.verdict == "slower":
        return row
    reason = f"{code.text}: {detail}" if code == Reason.LOOP_FAILED else code.text
    is_cut_short = code in (Reason.LOOP_NOT_RUN, Reason.LOOP_FAILED)
    verdict = "faster" if row.verdict == "faster" and is_cut_short else "unsure"
    return replace(row, verdict=verdict, code=code, reason=reason)


def _with_threads(row: Change, before: Mapping[str, Figure], now: Mapping[str, Figure]) -> Change:
    was, own = (side.get("threads", Figure()).value for side in (before, now))
    if not (was and own) or was == own:
        return row
    told = f"the threads of {now['threads'].reason} went from {was:.0f} to {own:.0f}"
    return replace(row, reason=f"{told}; {row.reason}" if row.reason else told)


def _of_a_footprint(metric: Change, before: Figure, now: Figure, threshold: float) -> Change:
    key, count = metric.name, len(now.samples)
    if not _is_large(key, before.value or 0, now.value or 0, threshold):
        return replace(metric, verdict="same", reason=None, code=None)
    share = max(METRICS[key].factor - 1, threshold)
    found = _paired(key, before, now, share, least=METRICS[key].gap / 100)
    is_open = found.verdict == "unsure" and count < MOST_PAIRS
    return replace(metric, verdict=found.verdict, reason=None, code=None, provisional=is_open)


def _is_large(key: str, before: float, now: float, threshold: float = 0) -> bool:
    low, high = sorted((before, now))
    return high > max(low + METRICS[key].gap, low * METRICS[key].factor, low * (1 + threshold))
