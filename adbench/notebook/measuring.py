"""Sets functions against each other, as a ranking of plain calls in this process."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from adbench import config
from adbench.engine.resources import Slot
from adbench.engine.schedule import Goal
from adbench.engine.session import Session
from adbench.model.results import Comparison, Run, new_id
from adbench.model.specs import RowSpec, Setup, Target
from adbench.model.thresholds import Thresholds
from adbench.notebook.result import Point, Result
from adbench.notebook.workers import Arguments, Candidate, InProcess
from adbench.sources.timed import spec

Function = Callable[..., Any]
_SECONDS_A_ROW = 2.5  # without a budget, with its ordinary loop; after that, open rows stay unsure


def bench(
    *functions: Function | Mapping[str, Function],
    setup: Callable[..., Any] | None = None,
    sizes: Iterable[Any] | None = None,
    threshold: float | str = 0.05,
    budget: float | str | None = None,
) -> Result:
    """Times each function against the first, alternately, and compares their answers.

    Args:
        functions: Callables, or one dict of them by name.
        setup: Returns the argument, or a tuple of arguments. It is given the size, if there are
            sizes. Without it, the size itself is the argument.
        sizes: Each gets its own rows, and a point in `.plot()`.
        threshold: The smallest change that matters, as 0.05 or "5%".
        budget: Seconds, or a time such as "2m", for deciding rows that are still open. Every row
            gets its first pairs and its ordinary loop whatever they take.
    """
    named = _named(functions)
    chosen = [None] if sizes is None else list(dict.fromkeys(sizes))
    if not chosen:
        raise ValueError("sizes is empty: give at least one, or leave it out")
    try:
        thresholds = Thresholds(config.fraction(threshold))
        seconds = None if budget is None else config.duration(str(budget))
    except ValueError as error:
        raise ValueError(f"the threshold or the budget {error}") from None
    first, *others = named
    row_specs, points, candidates = [], {}, {}
    for size in chosen:
        arguments, targets = Arguments(partial(_arguments, setup, size)), {}
        for name, function in named.items():
            row = name + ("" if size is None else f"/{size}")
            candidates[row], points[row] = Candidate(function, arguments), Point(name, size)
            targets[name] = Target(spec("call", row, ""), Setup("", ""))
        row_specs += [RowSpec(targets[name], targets[first]) for name in others] or [
            RowSpec(targets[first])
        ]
    blank = Comparison(new_id(), Run(first if others else ""), Run(), thresholds, len(row_specs))
    with tempfile.TemporaryDirectory(prefix="adbench-") as scratch:
        session = Session(
            InProcess(candidates),
            Path(scratch),
            deadline=time.monotonic() + (seconds or _SECONDS_A_ROW * len(row_specs)),
            lease=lambda *wanted: nullcontext([Slot(())]),
        )
        return Result(session.measure(row_specs, Goal(blank=blank), quiet=True), first, points)


def _named(functions: Sequence[Function | Mapping[str, Function]]) -> dict[str, Function]:
    named: dict[str, Any] = {}
    if len(functions) == 1 and isinstance(functions[0], Mapping):
        named = {str(name): function for name, function in functions[0].items()}
    else:
        for index, function in enumerate(functions, 1):
            name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
            name = name.strip("<>")
            named[f"{name} {index}" if name in named or name == "lambda" else name] = function
    if not named or not all(map(callable, named.values())):
        raise TypeError("bench takes functions, or one dict of them: pass `f`, not `f(x)`")
    return named


def _arguments(setup: Callable[..., Any] | None, size: Any) -> tuple[Any, ...]:
    given = () if size is None else (size,)
    made = setup(*given) if setup else given
    return made if isinstance(made, tuple) else (made,)
