"""After how many calls compiling has paid for itself."""

import math
from collections.abc import Mapping

from adbench.backends import BACKENDS
from adbench.model import names
from adbench.model.results import Figure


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
