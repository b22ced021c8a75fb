"""The time to a first result with empty compile caches, and when compiling has paid for itself."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench import names
from adbench.backends import BACKENDS
from adbench.model.observations import Observation
from adbench.model.results import Comparison, Figure, Pair, Run

_FAR_SLOWER, _NOTICEABLE_SECONDS = 3, 0.5


def added(measured: Comparison, starts: Sequence[Observation]) -> Comparison:
    """The comparison with these cold starts, and with what follows from them."""
    pairs: dict[str, list[Pair]] = {}
    for seen in starts:
        if seen.pair:
            pairs.setdefault(seen.name, []).append(seen.pair)

    def extended(run: Run, side: int) -> Run:
        failures = {
            seen.name: failed for seen in starts if (failed := (seen.base, seen.head)[side])
        }
        seconds = {name: [x for pair in own for x in pair[side]] for name, own in pairs.items()}
        firsts = failures | {name: _figure(own) for name, own in seconds.items() if own}
        figures = dict(run.figures)
        figures |= {name: _with(figures[name], first_result=f) for name, f in firsts.items()}
        return replace(run, figures=figures | _with_break_even(figures))

    if not starts:
        return measured
    return replace(
        measured,
        base=extended(measured.base, 0),
        head=extended(measured.head, 1),
        cold_pairs={name: own for name, own in pairs.items() if own[0].base},
    )


def break_even(compiled: Figure, eager: Figure) -> Figure | None:
    """The number of calls after which the compiled case has used less time in all."""
    starts = [figure.metrics.get("first_result", Figure()).value for figure in (compiled, eager)]
    if not (compiled.value and eager.value and starts[0] and starts[1]):
        return None
    saved = eager.value - compiled.value
    if saved <= 0:
        return Figure(
            unit="calls", status="skipped", reason="never: it is no faster than torch.eager"
        )
    return Figure(1 + math.ceil(max(0, starts[0] - starts[1]) / saved), "calls", derived=True)


def _with_break_even(figures: Mapping[str, Figure]) -> dict[str, Figure]:
    found = {}
    for text, figure in figures.items():
        name = names.parse(text)
        if name and name.backend in BACKENDS and BACKENDS[name.backend].compiles:
            eager = figures.get(str(name._replace(backend="torch.eager")))
            if eager and (calls := break_even(figure, eager)):
                found[text] = _with(figure, break_even=calls)
    return found


def _figure(seconds: list[float]) -> Figure:
    return Figure(statistics.geometric_mean(seconds), samples=tuple(seconds))


def _with(figure: Figure, **metrics: Figure) -> Figure:
    return replace(figure, metrics={**figure.metrics, **metrics})


def hints(observations: Sequence[Observation]) -> list[str]:
    """A line for each case whose first result has become far slower, as the timing's own workers
    saw it. Either side may have met a warm compile cache, so only like is set against like."""
    seen: dict[str, list[tuple[float, ...]]] = {}
    for each in observations:
        if each.first_results:
            seen.setdefault(each.name, []).append(each.first_results)
    found = []
    for name, (first, *later) in seen.items():
        if not later:
            continue
        warm = [min(side) for side in zip(*later, strict=True)]
        compiled_both = all(cold > 2 * again for cold, again in zip(first, warm, strict=True))
        for before, now in [first] * compiled_both + [tuple(warm)]:
            if now > max(_FAR_SLOWER * before, before + _NOTICEABLE_SECONDS):
                found.append(
                    f"The first result of {name} took {now / before:.0f} times as long "
                    f"({now:.2g} s, from {before:.2g} s): add --cold to measure it."
                )
                break
    return found
