"""The figures from ordinary processes, and which of the conditions of steady timing hid a cost."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.model.metrics import METRICS, labels
from adbench.model.profiles import PAGE_FAULTS, Loop, LoopResult
from adbench.model.reasons import Reason
from adbench.model.records import OrdinaryRun
from adbench.model.results import Figure
from adbench.model.sampling import rounded

_UNCOUNTED = "not counted: that takes the allocator of glibc 2.33 or later, for all arrays"
_SUSPICIOUS, _SOME_RARE_COST = METRICS["plain"].factor, 1.1
_OVERSTATED = 3  # a short loop's mean over a long one's, which noise alone seldom reaches
_DISTURBED = 1.4  # the factor by which a run has fewer cores than another, and slower calls
_FEWER_CORES = 1.25  # the ratio of the cores that the sides keep busy


def metrics(runs: Sequence[OrdinaryRun]) -> list[Mapping[str, Figure]]:
    """The base's figures and the head's."""
    done = [each for each in runs if each.results]
    if not done or runs[-1].failure:
        absent = Figure.skipped(Reason.LOOP_NOT_RUN)
        if runs:
            absent = Figure.skipped(Reason.LOOP_FAILED, runs[-1].failure)
        return [{}, dict.fromkeys(labels("ordinary"), absent)]
    calm = [each for each in done if not _has_lost_a_core(each, done)]
    timed = [each.results for each in [each for each in calm if each.is_long] or calm]
    if not any(each.is_long for each in done) and needs_long_loops(done):
        (base, head), screen = done[0].results, done[0].screen
        usual = replace(screen[0], seconds=screen[1].mean * screen[0].calls / _screened(done))
        timed = [(replace(base, loop=usual), replace(head, loop=screen[1]))]
    pools, found = [result.footprint.threads for result in done[-1].results], []
    shared = [name for name in pools[1] if name in pools[0]]
    pool = max(shared, key=lambda name: pools[0][name] != pools[1][name], default="")
    for side in (0, 1):
        own = _footprints([each.results[side] for each in done])
        own["plain"] = _figure("plain", [pair[side].loop.mean for pair in timed])
        if done[0].screen:  # which a run of journal version 3 or earlier lacks
            own["collecting"] = _figure("collecting", [_collecting(done, side)])
            faults = [pair[side].loop.faults / pair[side].loop.calls for pair in timed]
            own["faults"] = _figure("faults", faults)
            loops = [each.results[side].loop for each in calm]
            own["cores"] = _figure("cores", [loop.cores for loop in loops])
            shares = [loop.background / (loop.wall or 1) for loop in loops]
            own["background"] = _figure("background", shares)
        if pool:
            own["threads"] = Figure(pools[side][pool], "count", reason=pool, derived=True)
        found.append(own)
    told = cause(timed)
    code = None if told else Reason.CAUSE_UNKNOWN
    found[1]["plain"] = replace(found[1]["plain"], reason=told, code=code)
    return [*found]


def _has_lost_a_core(run: OrdinaryRun, runs: Sequence[OrdinaryRun]) -> bool:
    """Whether the base itself had far fewer cores than in another run, and was slower for it. The
    kernel sometimes leaves two spinning threads on one core, and the ratio is then arbitrary."""
    own = run.results[0].loop
    others = (each.results[0].loop for each in runs if each.is_long == run.is_long)
    return any(
        other.cores > _DISTURBED * max(own.cores, 1) and own.mean > _DISTURBED * other.mean
        for other in others
    )


def needs_long_loops(runs: Sequence[OrdinaryRun]) -> bool:
    """Whether the head has a cost that short loops would miss or understate."""
    if not (runs and runs[0].screen):
        return False
    was, now = (result.loop.background / (result.loop.wall or 1) for result in runs[0].results)
    if now - was > METRICS["background"].gap:  # a busy thread
        return True
    long = _screened(runs)
    return long > _SUSPICIOUS and long > _SOME_RARE_COST * _short(runs)


def short_loops_overstate(runs: Sequence[OrdinaryRun]) -> bool:
    """Whether the head's long loop was far quicker than its short one. Periodic work, such as a
    flush every second, falls due while the other side runs, and can then fill a short loop."""
    if not (runs and runs[0].screen):
        return False
    return runs[0].results[1].loop.mean > _OVERSTATED * runs[0].screen[1].mean


def _short(runs: Sequence[OrdinaryRun]) -> float:
    """The ratio of the median calls in the short loops."""
    pairs = (each.results for each in runs if each.results and not each.is_long)
    return statistics.median(h.loop.typical_call / b.loop.typical_call for b, h in pairs)


def _screened(runs: Sequence[OrdinaryRun]) -> float:
    """The head's mean over the base's median. A rare cost in the base cannot lower this ratio.

    The long loop may have had one core, so only the seconds that it added carry over.
    """
    usual, (beside, whole) = runs[0].results[0].loop.typical_call, runs[0].screen
    # One short loop is noisy, and a high ratio in it brings more of them.
    short = _short(runs) if len(runs) > 1 else min(_short(runs), 1)
    rare, added = whole.mean - whole.typical_call, whole.mean - beside.typical_call
    return max(short + rare / usual, 1 + added / usual)


def _collecting(runs: Sequence[OrdinaryRun], side: int) -> float:
    """Seconds a call in the garbage collector, which is timed directly and so has little noise."""
    loops = [each.results[side].loop for each in runs]
    return sum(loop.collecting for loop in loops) / sum(loop.calls for loop in loops)


def cause(results: Sequence[Sequence[LoopResult]]) -> str:
    """`results` has the base's and the head's for each pair of workers. May find no cause."""
    base, head = (_parts([pair[side] for pair in results]) for side in (0, 1))
    change = head.pop("") - base.pop("")
    sign = 1 if change > 0 else -1
    was, now = (_cores([pair[side].loop for pair in results]) for side in (0, 1))
    if max(was, now) > _FEWER_CORES and sign * (was - now) > (_FEWER_CORES - 1) * min(was, now):
        return f"parallel work: it keeps {now:.1f} cores busy, and the base {was:.1f}"
    # Collections and other threads also make some calls slow, so they are asked about first.
    return next((text for text in head if sign * (head[text] - base[text]) > abs(change) / 3), "")


def _cores(loops: Sequence[Loop]) -> float:
    return statistics.median(loop.cores for loop in loops)


def _parts(results: Sequence[LoopResult]) -> dict[str, float]:
    """Seconds a call. The whole is under ""."""
    calls = sum(result.loop.calls for result in results)

    def mean(key: str) -> float:
        return sum(getattr(result.loop, key) for result in results) / calls

    reused = sum(result.reused * result.loop.calls for result in results) / calls
    mapping = mean("kernel") if mean("faults") > 8 else 0
    return {
        "": mean("seconds"),
        "a busy background thread": mean("background"),
        "garbage collection": mean("collecting"),
        PAGE_FAULTS: mapping,
        "how far the host can run ahead of the GPU": mean("queueing"),
        "work that only some calls do": mean("seconds") - mean("typical"),
        "work that is skipped only when the input is the same object": mean("typical") - reused,
    }


def _footprints(results: Sequence[LoopResult]) -> dict[str, Figure]:
    return {
        "leak": _figure("leak", [result.footprint.leak for result in results]),
        "resident": _figure("resident", [result.footprint.resident for result in results]),
        "import": _figure("import", [result.footprint.importing for result in results]),
    }


def _figure(key: str, values: Sequence[float | None]) -> Figure:
    if not (samples := tuple(rounded(value) for value in values if value is not None)):
        return Figure.skipped(Reason.SKIPPED, _UNCOUNTED, METRICS[key].unit)
    middle, is_derived = statistics.median(samples), METRICS[key].rule == "derived"
    return Figure(middle, METRICS[key].unit, samples=samples, exact=not middle, derived=is_derived)
