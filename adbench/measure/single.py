"""Measures one side on its own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from adbench.console import Advance
from adbench.measure import cores, figures, timing
from adbench.measure.cases.selection import Chosen, Selection, by_process, cost
from adbench.measure.process import Asked, Failure, Worker
from adbench.measure.side import Entry, Side
from adbench.results.model import Comparison, Figure, Run, new_id

FEWEST, MOST, SECONDS = 3, 20, 0.5
"""A case gets samples for so many seconds, but no fewer and no more than so many."""


def calls_per_sample(prepared: dict[str, float]) -> int:
    """With no other side to keep pace with, fewer and longer samples keep the files small."""
    return timing.calls_per_sample(prepared["seconds"], span=0.01)


def measure(
    side: Side, entries: Sequence[Entry], advance: Advance
) -> Iterator[tuple[Entry, Figure]]:
    total, done = sum(map(cost, entries)), 0.0
    peaks = Peaks()
    for group in by_process(entries):
        with (
            cores.lease(group[0].threads) as lease,
            Worker(side, group[0].device, lease.timing) as worker,
        ):
            for entry in group:
                advance(entry.name, done / total)
                try:
                    prepared = worker.ask("prepare", entry=asdict(entry))
                    figure = finish(worker, entry, sampled(worker, entry, prepared), peaks)
                except Failure as failure:
                    figure = figures.absent(entry, failure)
                yield entry, figure
                done += cost(entry)


def as_shard(run: Run, selection: Selection, chosen: Chosen, label: str = "") -> Comparison:
    """A lone run in the form that can be merged with other hosts': one with an empty base."""
    whole = label + chosen.key
    return Comparison(
        new_id(), Run(), run, family=chosen.family, shard=selection.shard, selection=whole
    )


def samples_of(worker: Asked, prepared: dict[str, float]) -> Iterator[float]:
    """As many as are wanted, of the case that the worker has prepared."""
    if prepared["steady"]:
        yield timing.rounded(prepared["seconds"])
    number = calls_per_sample(prepared)
    while True:
        yield worker.ask("sample", number=number)


def sampled(worker: Worker, entry: Entry, prepared: dict[str, float]) -> Figure:
    number, source = calls_per_sample(prepared), samples_of(worker, prepared)
    samples: list[float] = []
    while len(samples) < FEWEST or (len(samples) < MOST and sum(samples) * number < SECONDS):
        samples.append(next(source))
    return figures.measured(entry, worker.side, prepared, samples, number)


class Peaks:
    """The machine's matrix-multiply peak, measured once for each framework, device and dtype."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str, str], float] = {}

    def of(self, worker: Asked, entry: Entry) -> float | None:
        key = entry.framework, entry.device, entry.dtype
        if entry.flops and key not in self._known:
            with suppress(Failure):
                self._known[key] = worker.ask("peak", framework=key[0], device=key[1], dtype=key[2])
        return self._known.get(key)


def finish(worker: Asked, entry: Entry, figure: Figure, peaks: Peaks) -> Figure:
    """Adds the figures that are measured apart from the timing."""
    assert figure.value
    try:
        metrics = figures.metrics(entry, worker.ask("inspect"))
    except Failure as failure:
        metrics = figures.metrics(entry, failure)
    return replace(
        figure, metrics=metrics | figures.rates(entry, figure.value, peaks.of(worker, entry))
    )
