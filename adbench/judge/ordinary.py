"""The verdict from ordinary processes. It can make a row `slower` and can withdraw `faster`.

These loops are noisy, so only a large change is called, and the steady pairs keep the fine ratio.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.judge import student
from adbench.judge.verdicts import APART, Change
from adbench.model.metrics import METRICS
from adbench.model.profiles import PAGE_FAULTS
from adbench.model.reasons import Reason
from adbench.model.results import Figure

FEWEST_RUNS, MOST_RUNS = 3, 8  # for an alarm, and before a row is left unsure
# On identical code, a process can be up to half slower than the next, through page faults or where
# its threads run. At most one row in a thousand has that on one side alone in so many runs.
_RUNS_BEYOND_CHANCE = 5
_LARGE = METRICS["plain"].factor
# A few runs say little about their own spread, so it is pooled with this deviation of a log ratio,
# which is about that of short loops on identical code on a shared two-core machine.
_USUAL_DEVIATION, _ITS_FREEDOM = 0.08, 4
_CLEAR = 1.15  # more than three such deviations below the 1.5 that must not be missed
_BUSY_THREAD = METRICS["background"].gap
_FALSE_ALARMS = 0.001  # for each row that gets as far as the test, which is made after every run


def judged(row: Change, previous: Figure, current: Figure) -> Change:
    """The row with the verdicts from its ordinary processes, if those were due."""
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
    pairs = zip(before["plain"].samples, now["plain"].samples, strict=True)
    loop = _loop(metrics["plain"], [math.log(head / base) for base, head in pairs], row)
    if now["plain"].reason == PAGE_FAULTS and "faults" in now and loop.verdict != row.verdict:
        loop = _unless_by_chance(loop, before["faults"].samples, now["faults"].samples)
    row = replace(row, metrics=metrics | {"plain": loop})
    return _with_threads(_with_loop(row, loop, now["plain"]), before, now)


def _loop(metric: Change, logs: Sequence[float], row: Change) -> Change:
    """The verdict on the loops themselves. It is provisional while more runs could change it."""
    count, bound = len(logs), math.log(max(_LARGE, 1 + (row.threshold or 0)))
    kept = sorted(logs)[count // 4 : count - count // 4]  # a whole run can be far off
    centre = statistics.fmean(kept) if count > FEWEST_RUNS else statistics.median(logs)
    spread = [*kept, *[kept[0], kept[-1]] * (count // 4)]  # winsorised, as for the pairs
    squares = sum((each - statistics.fmean(spread)) ** 2 for each in spread)
    freedom = len(kept) - 1 + _ITS_FREEDOM
    # The size of a large change varies with each process's memory layout and cores.
    usual = math.hypot(_USUAL_DEVIATION, min(abs(centre), 1) / 10)
    error = math.sqrt((squares + _ITS_FREEDOM * usual**2) / freedom / len(kept))
    margin = student.critical_value(freedom, 0.025) * error
    low, high = centre - margin, centre + margin
    is_sure = abs(centre) > student.critical_value(freedom, _FALSE_ALARMS) * error
    if not is_sure and count > FEWEST_RUNS and min(logs) > max(math.log(APART), bound):
        is_sure, low, high = True, min(logs), max(logs)  # a huge but erratic cost
    verdict, too_slow = "unsure", max(math.log(APART), bound)
    is_confirmed = row.verdict == ("slower" if centre > 0 else "faster")  # by the steady pairs
    fewest = FEWEST_RUNS if min(map(abs, logs)) > math.log(APART) else _RUNS_BEYOND_CHANCE
    if abs(centre) > bound and (is_confirmed or (is_sure and count >= fewest)):
        verdict = "slower" if centre > 0 else "faster"
    elif abs(centre) <= bound and (_is_clear(centre, row) if count == 1 else high < too_slow):
        verdict = "same"
    # A gain that the paired timing does not show may be a disturbed run of the base, so it is
    # repeated.
    return replace(
        metric,
        verdict=verdict,
        ratio=math.exp(centre),
        low=math.exp(low),
        high=math.exp(high),
        threshold=math.expm1(bound),
        pairs=count,
        code=None,
        reason=None,
        provisional=verdict == "unsure" and count < (MOST_RUNS if centre > -bound else FEWEST_RUNS),
    )


def _unless_by_chance(loop: Change, before: Sequence[float], now: Sequence[float]) -> Change:
    """Whether glibc hands freed memory back after each call depends on where a process's blocks
    happen to lie, and can change its time by half. So page faults are put down to the code only if
    every process of one side has more of them than any process of the other."""
    if loop.verdict not in ("slower", "faster"):
        return loop
    more, fewer = (now, before) if loop.verdict == "slower" else (before, now)
    are_apart = min(more) > max(fewer)
    if are_apart and len(now) >= _RUNS_BEYOND_CHANCE:
        return loop
    may_settle = are_apart or loop.verdict == "slower"
    return replace(loop, verdict="unsure", provisional=may_settle and len(now) < MOST_RUNS)


def _is_clear(centre: float, row: Change) -> bool:
    """Whether one short run is enough. On a noisy host it often understates lost parallelism, and
    the cost of a busy thread, both of which the processor's time shows with little noise."""
    if not (cores := row.metrics.get("cores")):  # version 1 of a comparison has one long loop
        return True
    has_lost_cores = (cores.previous or 0) > _LARGE * max(cores.current or 0, 1)
    others = row.metrics.get("background")
    has_busy_thread = others and (others.current or 0) - (others.previous or 0) > _BUSY_THREAD
    is_small = centre < math.log(max(_CLEAR, 1 + (row.threshold or 0)))
    return is_small and not (has_lost_cores or has_busy_thread)


def _with_loop(row: Change, loop: Change, figure: Figure) -> Change:
    assert row.ratio and loop.ratio and loop.pairs
    if row.verdict == "slower":
        # The row keeps its more precise paired ratio, unless the loop is far slower for a known
        # cause, or shows a large change where the pairs show only a small one.
        hides_more = loop.ratio > _LARGE * row.ratio and figure.code != Reason.CAUSE_UNKNOWN
        hides_more |= row.ratio < APART < loop.ratio / row.ratio
        is_enough = loop.pairs >= FEWEST_RUNS and (loop.low or 0) > row.ratio
        if not (hides_more and loop.verdict == "slower" and is_enough):
            return _wanting_more(row, hides_more and loop.pairs < MOST_RUNS // 2)
    elif loop.verdict == "same" or (loop.ratio < 1 and not loop.provisional):
        return _without_gain(row, loop) if row.verdict == "faster" else row
    cause = f"the cost is in {figure.reason}" if figure.code is None else Reason.CAUSE_UNKNOWN.text
    return replace(
        row,
        verdict=loop.verdict,
        previous=loop.previous,
        current=(loop.previous or 0) * loop.ratio,
        ratio=loop.ratio,
        low=loop.low,
        high=loop.high,
        code=Reason.TOO_FEW_PAIRS if loop.provisional else None,
        reason=f"in an ordinary process, {cause}; the paired ratio is {row.ratio:#.3g}",
        is_ordinary=True,
    )


def _without_gain(row: Change, loop: Change) -> Change:
    """`faster` is withdrawn if an ordinary process does not have the gain."""
    assert row.ratio and row.previous and row.current and loop.ratio and loop.pairs
    bound, collecting = 1 + (row.threshold or 0), row.metrics.get("collecting")
    was, now = (collecting.previous or 0, collecting.current or 0) if collecting else (0, 0)
    goes_on_collecting = now - was > (row.previous - row.current) / 2
    has_gain = loop.ratio < max(math.sqrt(row.ratio), 1 / max(_LARGE, bound))
    if has_gain and not goes_on_collecting:
        return row
    cause = (
        "the time goes on garbage collection" if goes_on_collecting else "that was not confirmed"
    )
    reason = f"the paired timing shows a gain, but in an ordinary process {cause}"
    withdrawn = replace(row, verdict="unsure", reason=reason, is_ordinary=True)
    return _wanting_more(withdrawn, not goes_on_collecting and loop.pairs < MOST_RUNS // 2)


def _wanting_more(row: Change, provisional: bool) -> Change:
    loop = replace(row.metrics["plain"], provisional=provisional)
    return replace(row, metrics={**row.metrics, "plain": loop})


def _with_threads(row: Change, before: Mapping[str, Figure], now: Mapping[str, Figure]) -> Change:
    was, own = (side.get("threads", Figure()).value for side in (before, now))
    if not (was and own) or was == own:
        return row
    told = f"the threads of {now['threads'].reason} went from {was:.0f} to {own:.0f}"
    return replace(row, reason=f"{told}; {row.reason}" if row.reason else told)


def _footprint(metric: Change, before: Figure, now: Figure) -> Change:
    gap, factor = METRICS[metric.name].gap, METRICS[metric.name].factor

    def exceeds(high: float, low: float) -> bool:
        return high > max(low + gap, low * factor, low * (1 + (metric.threshold or 0)))

    metric = replace(metric, verdict="same", reason=None, code=None)
    for verdict, high, low in (("slower", now, before), ("faster", before, now)):
        if exceeds(high.value or 0, low.value or 0):
            few = len(now.samples) < FEWEST_RUNS
            sure = not few and exceeds(min(high.samples), max(low.samples))
            return replace(metric, verdict=verdict if sure else "unsure", provisional=few)
    return metric
