"""Verdicts from second looks. Those are noisy, so only large changes that repeat are called."""

import math
import statistics
from dataclasses import replace

from adbench.judge.verdicts import Change
from adbench.model.metrics import METRICS
from adbench.model.reasons import Reason
from adbench.model.results import Figure

LOOKS = 3  # that must agree
_LARGE, _EVERY_TIME = METRICS["plain"].factor, 1.15  # for the median ratio, and for each


def judged(row: Change, previous: Figure, current: Figure) -> Change:
    """The row with verdicts for the figures of its second look, if one was due."""
    before, now = previous.metrics, current.metrics
    if "plain" not in now or row.ratio is None:
        return row
    if not (now["plain"].usable and before.get("plain", Figure()).usable):
        if row.verdict == "slower":
            return row
        code, reason = Reason.LOOP_NOT_RUN, Reason.LOOP_NOT_RUN.text
        if now["plain"].code != code:
            code, reason = Reason.LOOP_FAILED, f"{Reason.LOOP_FAILED.text}: {now['plain'].reason}"
        verdict = "unsure" if row.verdict == "same" else row.verdict
        return replace(row, verdict=verdict, code=code, reason=reason)
    metrics = dict(row.metrics)
    for key in ("leak", "resident", "import"):
        if key in metrics and key in before and before[key].samples and now[key].samples:
            metrics[key] = _footprint(metrics[key], before[key], now[key])
    return _with_plain(replace(row, metrics=metrics), before["plain"], now["plain"])


def _footprint(metric: Change, before: Figure, now: Figure) -> Change:
    gap, factor = METRICS[metric.name].gap, METRICS[metric.name].factor

    def exceeds(high: float, low: float) -> bool:
        return high > max(low + gap, low * factor, low * (1 + (metric.threshold or 0)))

    metric = replace(metric, verdict="same", reason=None, code=None)
    for verdict, high, low in (("slower", now, before), ("faster", before, now)):
        if exceeds(high.value or 0, low.value or 0):
            few = len(now.samples) < LOOKS
            sure = not few and exceeds(min(high.samples), max(low.samples))
            return replace(metric, verdict=verdict if sure else "unsure", provisional=few)
    return metric


def _with_plain(row: Change, before: Figure, now: Figure) -> Change:
    assert row.ratio
    ratios = sorted(h / b for b, h in zip(before.samples, now.samples, strict=True))
    ratio, bound = statistics.median(ratios), max(_LARGE, 1 + (row.threshold or 0))
    plain = replace(row.metrics["plain"], ratio=ratio, threshold=bound - 1, code=None, reason=None)
    own = "slower" if ratio > bound else "faster" if ratio < 1 / bound else "same"
    gap = math.log(ratio / row.ratio)
    hides_nothing = abs(gap) < math.log(_LARGE) or own == row.verdict == "same"
    # A slower row keeps its finer figure unless the loop can say what that has missed.
    adds_nothing = row.verdict == "slower" and (gap < 0 or now.code == Reason.CAUSE_UNKNOWN)
    if hides_nothing or adds_nothing or (gap < 0 and own != "faster"):
        verdict = own if own in (row.verdict, "same") else "unsure"
        return replace(row, metrics={**row.metrics, "plain": replace(plain, verdict=verdict)})

    nearest = ratios[0] / row.ratio if gap > 0 else row.ratio / ratios[-1]
    few = len(ratios) < LOOKS
    sure = not few and nearest > _EVERY_TIME and not ratios[0] <= 1 <= ratios[-1]
    plain = replace(plain, verdict=own if sure else "unsure", provisional=few)
    row = replace(row, metrics={**row.metrics, "plain": plain})
    if not sure and (gap < 0 or row.verdict == "slower"):
        return row
    timing = f"the steady timing reads {row.ratio:.2f}"
    return replace(
        row,
        verdict=own if sure and own != "same" else "unsure",
        previous=before.value,
        current=(before.value or 0) * ratio,
        ratio=ratio,
        low=ratios[0],
        high=ratios[-1],
        reason=f"in a plain loop the {'cost' if gap > 0 else 'gain'} is in {now.reason}; {timing}",
        is_plain=True,
    )
