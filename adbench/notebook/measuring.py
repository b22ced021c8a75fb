"""Pairs functions on the engine's schedule, with this process as every worker."""

import copy
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from adbench import config
from adbench.checks import answers
from adbench.engine import schedule, turns
from adbench.engine.assembly import assemble
from adbench.judge.paired import FEWEST_PAIRS
from adbench.model import sampling
from adbench.model.arms import Arm, Contrast, Setup
from adbench.model.observations import Observation
from adbench.model.results import Comparison, Figure, Run, new_id
from adbench.model.thresholds import Thresholds
from adbench.notebook.result import Point, Result
from adbench.sources.timed import Timed, spec
from adbench.worker import calls

Function = Callable[..., Any]
_EFFORT = turns.Effort(0.007, 30, 0.15)
_SECONDS_A_SIZE = 1.0  # without a budget, after which open rows stay unsure


def bench(
    *functions: Function | Mapping[str, Function],
    setup: Callable[..., Any] | None = None,
    sizes: Iterable[Any] | None = None,
    threshold: float | str = 0.05,
    budget: float | str | None = None,
) -> Result:
    """Times each function against the first, in turns, and compares their answers.

    Args:
        functions: Callables, or one dict of them by name.
        setup: Returns the argument, or a tuple of arguments. It is given the size, if there are
            sizes. Without it, the size itself is the argument.
        sizes: Each gets its own rows, and a point in `.plot()`.
        threshold: The smallest change that matters, as 0.05 or "5%".
        budget: Seconds, or a time such as "2m", for deciding rows that are still open. Every row
            gets its first three pairs whatever they take.
    """
    named = _named(functions)
    chosen = [None] if sizes is None else list(dict.fromkeys(sizes))
    if not chosen:
        raise ValueError("sizes is empty: give at least one, or leave it out")
    try:
        thresholds = Thresholds(config.fraction(threshold))
        seconds = _SECONDS_A_SIZE if budget is None else config.duration(str(budget)) / len(chosen)
    except ValueError as error:
        raise ValueError(f"the threshold or the budget {error}") from None
    first, *others = named
    base = Run(first) if others else Run()
    blank = Comparison(new_id(), base, Run(), thresholds, len(chosen) * max(1, len(others)))
    contrasts: list[Contrast] = []
    seen: list[Observation] = []
    points: dict[str, Point] = {}
    for size in chosen:
        rows = {name + ("" if size is None else f"/{size}"): name for name in others or [first]}
        points |= {row: Point(name, size) for row, name in rows.items()}
        arms = {row: Arm(spec("call", row, ""), Setup("", "")) for row in rows}
        own = [Contrast(arm, arm if others else None) for arm in arms.values()]
        goal, ends = schedule.Goal(blank=blank, budgeted=True), time.monotonic() + seconds
        while jobs := schedule.next_jobs(own, seen, goal):
            if jobs[0].index >= FEWEST_PAIRS and time.monotonic() > ends:
                break
            for job in jobs:
                pair = [named[first], named[rows[job.contrast.name]]][not others :]
                seen.append(_observe(job, pair, _arguments(setup, size)))
        contrasts += own
    return Result(assemble(blank, contrasts, seen), first, points)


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


def _observe(job: schedule.Job, functions: Sequence[Function], arguments: Any) -> Observation:
    """Both functions are timed on the same arguments, which are made anew for each pair."""
    name = job.contrast.name
    answer = _answer(functions, arguments) if job.index == 0 and functions[1:] else None
    subjects = [calls.CallSubject(Timed(partial(function, *arguments))) for function in functions]
    for subject in subjects:
        subject.warm(gpu=False)
    number = sampling.calls_per_sample(max(subject.seconds for subject in subjects))

    def sample(side: int) -> float:
        return sampling.rounded(subjects[side].time(number))

    figure = Figure(number=number)
    if len(subjects) == 1:
        samples = turns.take_samples(partial(sample, 0), number, [])
        median = statistics.median(samples)
        return Observation(name, head=replace(figure, value=median, samples=tuple(samples)))
    return Observation(
        name, figure, figure, turns.take_turns(sample, number, _EFFORT, Random()), answer
    )


def _answer(functions: Sequence[Function], arguments: Any) -> str | None:
    """None unless each function agrees with itself. Each call gets its own copy to write to."""

    def sketch(function: Function) -> Any:
        own = arguments
        with suppress(Exception):  # not everything can be copied
            own = copy.deepcopy(arguments)
        return calls.sketch(function(*own))

    twice = [(sketch(function), sketch(function)) for function in functions]
    if not all(one and other and not answers.difference(one, other) for one, other in twice):
        return None
    return answers.difference(twice[0][0], twice[1][0]) or "same"
