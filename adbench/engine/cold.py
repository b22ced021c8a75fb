"""What follows from the time to a first result: a hint, and when compiling has paid for itself."""

import math
from collections.abc import Iterable, Iterator, Mapping

from adbench import names
from adbench.backends import BACKENDS
from adbench.engine.rows import Row
from adbench.model.results import Figure

_FAR_SLOWER, _NOTICEABLE_SECONDS = 3, 0.5


def break_even(compiled: Figure, eager: Figure) -> Figure | None:
    """The number of calls after which the compiled case has used less time in all."""
    starts = [figure.metrics.get("first_result", Figure()).value for figure in (compiled, eager)]
    if not (compiled.value and eager.value and starts[0] and starts[1]):
        return None
    saved = eager.value - compiled.value
    if saved <= 0:
        return Figure(None, "calls", "skipped", "never: it is no faster than its baseline")
    return Figure(1 + math.ceil(max(0, starts[0] - starts[1]) / saved), "calls", derived=True)


def with_break_even(
    figures: Mapping[str, Figure], baselines: Mapping[str, Figure] | None = None
) -> dict[str, Figure]:
    """Against each case's own baseline in a ranking, and otherwise against torch.eager."""
    found = dict(figures)
    for text, figure in figures.items():
        name = names.parse(text)
        if name and name.backend in BACKENDS and BACKENDS[name.backend].compiles:
            usual = str(name._replace(backend="torch.eager"))
            eager = baselines.get(text) if baselines else figures.get(usual)
            if eager and (calls := break_even(figure, eager)):
                found[text] = figure.with_metrics({"break_even": calls})
    return found


def hints(rows: Iterable[Row]) -> Iterator[str]:
    """A line for each case whose first result has become far slower, as the timing's own workers
    saw it. Either side may have met a warm compile cache, so only like is set against like."""
    for row in rows:
        seen = [each.first_results for each in row.timings if each.first_results]
        if not seen[1:] or row.case.source == "command":  # whose every run is a first
            continue
        warm = tuple(min(side) for side in zip(*seen[1:], strict=True))
        compiled_both = all(cold > 2 * again for cold, again in zip(seen[0], warm, strict=True))
        for before, now in [seen[0], warm] if compiled_both else [warm]:
            if now > max(_FAR_SLOWER * before, before + _NOTICEABLE_SECONDS):
                yield (
                    f"The first result of {row.name} took {now / before:.0f} times as long "
                    f"({now:.2g} s, from {before:.2g} s): add --cold to measure it."
                )
                break
