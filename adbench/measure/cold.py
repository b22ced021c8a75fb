"""The time to a first result with empty compile caches, and when compiling has paid for itself."""

import math
import random
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from adbench import names
from adbench.backends import BACKENDS
from adbench.console import Advance
from adbench.measure import cache, cores
from adbench.measure.process import Failure, OutOfTime, Worker
from adbench.measure.side import Entry, Side
from adbench.results.model import Comparison, Figure, Pair, Run


def first_result(side: Side, entry: Entry, scratch: Path, deadline: float = math.inf) -> float:
    """Seconds from an imported framework to the first result, in a new process."""
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        cores.lease(entry.threads, deadline=deadline) as lease,
    ):
        # Inductor keeps its precompiled headers in the temporary folder.
        variables = cache.compile_variables(Path(folder)) | {"TMPDIR": folder}
        variables |= cache.extension_variables(Path(folder), "")
        with Worker(
            side, entry.device, lease.timing, deadline=deadline, variables=variables
        ) as worker:
            return worker.ask("prepare", entry=asdict(entry), warm=False)["first_result"]


def add(
    side: Side,
    entries: Sequence[Entry],
    figures: Mapping[str, Figure],
    scratch: Path,
    advance: Advance,
) -> Iterator[dict[str, Figure]]:
    """Yields each figure with its first result. The caller puts it back in `figures`."""
    todo = [
        e
        for e in entries
        if figures[e.name].usable and "first_result" not in figures[e.name].metrics
    ]
    for index, entry in enumerate(todo):
        advance(f"cold start: {entry.name}", index / len(todo))
        try:
            found = _figure([first_result(side, entry, scratch)])
        except Failure as failure:
            found = Figure(status="failed", reason=str(failure))
        yield {entry.name: _with(figures[entry.name], first_result=found)}
    if paid_off := _with_break_even(figures):
        yield paid_off


def add_pairs(
    sides: tuple[Side, Side],
    entries: Sequence[Entry],
    measured: Comparison,
    count: int,
    scratch: Path,
    advance: Advance,
    deadline: float,
) -> Comparison:
    """Each pair is a cold start of one side straight after the other, in random order."""
    paired = [entry for entry in entries if entry.name in measured.pairs]
    todo, pairs = paired * count, dict[str, list[Pair]]()
    with suppress(OutOfTime, TimeoutError):
        for index, entry in enumerate(todo):
            advance(f"cold start: {entry.name}", index / len(todo))
            with suppress(Failure):
                order = random.sample([0, 1], 2)
                seconds = {i: first_result(sides[i], entry, scratch, deadline) for i in order}
                pairs.setdefault(entry.name, []).append(Pair((seconds[0],), (seconds[1],)))

    def extended(run: Run, index: int) -> Run:
        figures = dict(run.figures)
        for name, own in pairs.items():
            figures[name] = _with(figures[name], first_result=_figure([p[index][0] for p in own]))
        return replace(run, figures=figures | _with_break_even(figures))

    return replace(
        measured, base=extended(measured.base, 0), head=extended(measured.head, 1), cold_pairs=pairs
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
        if name and BACKENDS[name.backend].compiles:
            eager = figures.get(str(name._replace(backend="torch.eager")))
            if eager and (calls := break_even(figure, eager)):
                found[text] = _with(figure, break_even=calls)
    return found


def _figure(seconds: list[float]) -> Figure:
    return Figure(statistics.geometric_mean(seconds), samples=tuple(seconds))


def _with(figure: Figure, **metrics: Figure) -> Figure:
    return replace(figure, metrics={**figure.metrics, **metrics})
