"""Where a call's time goes: the frameworks' operators, set against the project's lines."""

import linecache
import math
import os
import statistics
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from adbench.backends.framework import (
    Frame,
    Kernel,
    Operator,
    Stack,
    Unavailable,
    imported_runtimes,
)
from adbench.model.profiles import LAYER, Cost, Line, Profile, Profiling, Span, Work
from adbench.worker import context, ordinary, timing
from adbench.worker.lines import Lines, Stretch, event_cost
from adbench.worker.project import Project
from adbench.worker.subject import Subject
from adbench.worker.timing import REAL

_EVENTS_OF_A_RECORD = 10  # torch's profiler takes about as long as the tracer does for so many
_MOST_EVENTS = 1000  # in one call. With more, a tracer that doubles the time is not trusted
_MOST_SPANS, _MOST_MARKS = 1500, 100_000  # of all the calls of one profile
_SLOW_SECONDS = 0.1
_MOST_SECONDS_BETWEEN_CALLS = 0.15  # in all, of one profile that samples the stack


class _Overhead(NamedTuple):
    """In nanoseconds."""

    event: float
    record: float
    least_share: float  # of a traced line's time, that is its own however many events it had


class LayerMarks:
    """Which layer a call is in at each moment, and whether in its reverse pass."""

    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._open = list[tuple[tuple[str, ...], bool]]([((), False)])
        self._moments, self._innermost = [0], self._open[:]

    def enter(self, path: str, is_reverse: bool = False) -> None:
        self._open.append(((path,), is_reverse))
        self._mark()

    def leave(self) -> None:
        del self._open[max(len(self._open) - 1, 1) :]
        self._mark()

    def at(self, moment: int) -> tuple[tuple[str, ...], bool]:
        return self._innermost[bisect_right(self._moments, moment) - 1]

    def _mark(self) -> None:
        self._moments.append(REAL.time_ns())
        self._innermost.append(self._open[-1])
        self.on_change()


class Profiler:
    def __init__(
        self,
        project: Project,
        subject: Subject,
        libraries: Sequence[str],
        layers: LayerMarks | None = None,
    ) -> None:
        self._project, self._subject = project, subject
        modules = context.modules_of(libraries)
        self._libraries = [f"-packages/{name}{end}" for name in modules for end in ("/", ".py")]
        self._runtimes = imported_runtimes()
        self._generated = {f: k for r in self._runtimes for f, k in r.generated().items()}
        self._locate, self._line = cache(self._own_file), cache(self._line_of)
        self._lines = Lines(lambda file: file in self._generated or self._locate(file) == file)
        self._functions: dict[Line, str] = {}
        self._files: dict[str, str] = {}
        self._compiled_calls: set[tuple[Frame, Frame]] = set()
        self._slow, self._layers = False, layers
        if layers:
            layers.on_change = lambda: self._lines.cut()

    def profile(self, how: Profiling) -> Profile:
        follow = self._lines.sampled if how.sampled else self._lines.traced
        # For a slow call the profiler's overhead is negligible, so no extra calls measure it.
        extra = 0 if self._slow or how.ordinary or how.sampled else how.number
        with ExitStack() as stack:
            if not how.ordinary:
                stack.enter_context(timing.uncollected())
            bare = self._mean(extra)
            recorded, note = [], ""
            for runtime in [] if how.sampled else self._runtimes:
                try:
                    recorded.append(stack.enter_context(runtime.recording()))
                except Unavailable as error:
                    note = str(error)
            unfollowed = self._mean(extra)
            pauses = stack.enter_context(ordinary.collections())
            compiled, threads = self._compiled(), ordinary.background()
            subject, through = self._subject, self._subject.timed.through
            most = math.ceil(_MOST_SECONDS_BETWEEN_CALLS / max(subject.overhead, 1e-9))
            number = min(how.number, most) if how.sampled else how.number
            calls = stack.enter_context(closing(subject.calls(number, how.ordinary, waiting=False)))
            followed, most_marks = [], self._lines.marks + _MOST_MARKS
            for call in calls:
                own = through(follow) if through else follow(call)
                is_full = self._lines.marks > most_marks
                if own is None or (is_full and how.ordinary):  # where a later call may be the one
                    return Profile(overflowed=True)
                followed.append(own)
                if is_full:
                    break
            compiles, compiling = (a - b for a, b in zip(self._compiled(), compiled, strict=True))
            threads = ordinary.background(threads)
        runs = list(map(list, followed))
        stretches = [stretch for run in runs for stretch in run]
        operators = [o for own in recorded for o in own if o.start >= stretches[0].start]
        seconds = sum(each.end - each.start for each in stretches) / 1e9 or 1e-9
        self._slow |= (bare or seconds / len(runs)) > _SLOW_SECONDS
        events, records = sum(s.events for s in stretches), sum(o.records for o in operators)
        # The tracer's cost is known only roughly, so with very many small calls the stack is
        # sampled instead.
        in_operators = sum(o.end - o.start - o.inner for o in operators) / 1e9
        is_drowned = events > _MOST_EVENTS * len(runs) and seconds > 2 * unfollowed * len(runs) > 0
        if is_drowned and in_operators < unfollowed * len(runs) / 3 and not self._layers:
            return Profile(overflowed=True)
        overhead = _Overhead(
            _each(unfollowed and seconds - unfollowed * len(runs), events, 1.5 * event_cost()),
            _each((unfollowed - bare) * len(runs), records, _EVENTS_OF_A_RECORD * event_cost()),
            min(0.1, unfollowed * len(runs) / seconds or 1),
        )
        tally = _Tally()
        spans = self._attribute(stretches, operators, pauses, overhead, tally)
        if compiling > 0.01 * seconds:
            tally.carve(compiles, compiling)
        for thread, busy in threads.items():
            lines = self._lines_of([self._lines.innermost(sys._current_frames().get(thread))])
            tally.share(Work("thread", lines=lines), len(runs), min(busy / seconds, 0.99))
        for breaking in (each for runtime in self._runtimes for each in runtime.graph_breaks()):
            tally.add(Work("break", lines=self._origins([breaking])), len(runs), 0)
        callers = self._callers()
        return Profile(
            {work: Cost(n / len(runs), s / len(runs)) for work, (n, s) in tally.totals.items()},
            self._functions,
            {name: tuple(linecache.getlines(file)) for name, file in self._files.items()},
            _trace(spans, runs[-1][0].start),
            callers=callers,
            note=note,
        )

    def _callers(self) -> dict[Line, tuple[Line, ...]]:
        found: dict[tuple[str, str], dict[Line, None]] = defaultdict(dict)
        for inner, outer in [*self._lines.calls(), *self._compiled_calls]:
            for line in self._lines_of([inner]):
                found[line.file, self._functions[line]] |= dict.fromkeys(self._lines_of([outer]))
        return {line: tuple(found[line.file, own]) for line, own in self._functions.items()}

    def _mean(self, number: int) -> float:
        """A benchmark that allows only so many calls keeps them for the profile itself."""
        spare = number if math.isinf(self._subject.left) else 0
        clock = None if self._subject.timed.through else REAL.perf_counter
        return statistics.median([self._subject.time(1, clock) for _ in range(spare)] or [0])

    def _attribute(
        self,
        stretches: Sequence[Stretch],
        operators: Sequence[Operator],
        pauses: Sequence[Sequence[int]],
        overhead: _Overhead,
        tally: "_Tally",
    ) -> list[tuple[str, int, int, bool]]:
        starts = [each.start for each in stretches]
        left = [
            max(end - start - overhead.event * events, overhead.least_share * (end - start))
            for _, start, end, events, _ in stretches
        ]
        spans = []

        def during(moment: int) -> int | None:
            index = bisect_right(starts, moment) - 1
            return index if index >= 0 and moment <= stretches[index].end else None

        for each in operators:
            index = during(each.start)
            if index is None and each.is_kernel:  # which runs after the call that queued it
                index = bisect_right(starts, each.start) - 1
            if index is None:  # it belongs to the untimed work
                continue
            if each.forward and each.start == each.forward[1] and during(each.end) != index:
                continue  # a backward step that runs traced lines, which have its time already
            frame = stretches[index].frame
            kernel = self._kernel(frame)
            if each.forward and not kernel:
                # A backward pass that is written in the project keeps its own line.
                ran, began = map(during, each.forward)
                frame = stretches[ran].frame if ran is not None and began == index else frame
            lines = self._origins(kernel.stacks if kernel else each.stacks)
            name = each.name.replace(" in CompiledFunctionBackward", " in backward")
            work = Work("operator", name, each.shapes, each.form, lines or self._lines_of([frame]))
            is_reverse = bool(each.forward) or name.endswith(" in backward")
            began = each.forward[0] if each.forward else each.start
            work = self._in_layer(work, kernel.stacks if kernel else each.stacks, began, is_reverse)
            record, host = overhead.record, each.end - each.start - each.inner
            host -= each.waiting  # for kernels whose own lines are charged with them
            own = max(host - record * max(each.records - 1, 0), host / 4)
            tally.add(work, 1, max(own, each.on_device) / 1e9)
            left[index] -= 0 if each.is_kernel else own + each.waiting + record * each.records
            spans.append((f"{name} {each.shapes}", each.start, each.end, False))
        for start, end in pauses:
            if (index := during(start)) is not None:
                lines = self._lines_of([stretches[index].frame])
                tally.add(Work("collection", lines=lines), 1, (end - start) / 1e9)
                left[index] -= end - start
        for stretch, nanoseconds in zip(stretches, left, strict=True):
            kernel, lines = self._kernel(stretch.frame), self._lines_of([stretch.frame])
            work = Work("python", lines=self._origins(kernel.stacks) if kernel else lines)
            if stretch.frame in self._lines.waiting:
                work = work._replace(kind="process")
            if kernel and "fused" in kernel.name:
                work = work._replace(kind="operator", name=kernel.name)
            stacks, is_reverse = (kernel.stacks, kernel.is_reverse) if kernel else ((), False)
            work = self._in_layer(work, stacks, stretch.start, is_reverse)
            tally.add(work, stretch.entered and bool(lines or work.name), nanoseconds / 1e9)
            if lines or work.name:
                name = work.name or f"{lines[0].file}:{lines[0].number}"
                spans.append((name, stretch.start, stretch.end, not work.name))
        return spans

    def _in_layer(self, work: Work, stacks: Iterable[Stack], moment: int, is_reverse: bool) -> Work:
        if not self._layers:
            return work
        compiled = {
            frame.function[1:] for stack in stacks for frame in stack if frame.file == LAYER
        }
        layers, in_reverse = self._layers.at(moment)
        layers = tuple(sorted(compiled)) or layers
        return work._replace(layers=layers, is_reverse=is_reverse or in_reverse)

    def _kernel(self, frame: Frame | None) -> Kernel | None:
        return self._generated.get(frame.file, {}).get(frame.line) if frame else None

    def _origins(self, stacks: Iterable[Stack]) -> tuple[Line, ...]:
        own = [[frame for frame in stack if self._locate(frame.file)] for stack in stacks]
        self._compiled_calls.update(call for stack in own for call in pairwise(stack))
        return self._lines_of(stack[0] for stack in own if stack)

    def _lines_of(self, frames: Iterable[Frame | None]) -> tuple[Line, ...]:
        return tuple(dict.fromkeys(filter(None, map(self._line, frames))))

    def _line_of(self, frame: Frame | None) -> Line | None:
        if not (frame and (file := self._locate(frame.file))):
            return None
        line = Line(self._project.relative(file), frame.line)
        self._functions.setdefault(line, frame.function.partition(".<locals>.<")[0])
        self._files[line.file] = file
        return line

    def _own_file(self, file: str) -> str:
        """Cached kernels name the files of an earlier checkout of the same version."""
        if self._project.imports.owns(file) or any(name in file for name in self._libraries):
            return file
        if not os.path.isabs(file) or os.path.exists(file):
            return ""
        parts, root = file.split(os.sep), self._project.tree.root
        moved = (os.path.join(root, *parts[start:]) for start in range(1, len(parts)))
        return next(filter(os.path.isfile, moved), "")

    def _compiled(self) -> tuple[float, float]:
        return (
            sum(runtime.compilations() for runtime in self._runtimes),
            sum(runtime.compile_seconds() for runtime in self._runtimes),
        )


class _Tally:
    def __init__(self) -> None:
        self._totals: dict[Work, list[float]] = defaultdict(lambda: [0, 0])

    @property
    def totals(self) -> dict[Work, Cost]:
        return {work: Cost(n, max(seconds, 0)) for work, (n, seconds) in self._totals.items()}

    def add(self, work: Work, calls: float, seconds: float) -> None:
        self._totals[work][0] += calls
        self._totals[work][1] += seconds

    def carve(self, calls: float, seconds: float) -> None:
        """Compiling shows up as Python time, so it is taken from the lines that have the most
        Python time."""
        python = sorted(
            (work for work in self._totals if work.kind == "python"),
            key=lambda work: -self._totals[work][1],
        )
        lines = next((work.lines for work in python if work.lines), ())
        for work in python:
            taken = max(0, min(seconds, self._totals[work][1]))
            self.add(work, 0, -taken)
            self.add(Work("compilation", lines=lines), calls, taken)
            calls, seconds = 0, seconds - taken

    def share(self, work: Work, calls: float, share: float) -> None:
        """A background thread that takes a share of the core has made all other work longer by that
        share."""
        if share > 0.02:
            total = sum(seconds for _, seconds in self._totals.values())
            for cost in self._totals.values():
                cost[1] *= 1 - share
            self.add(work, calls, share * total)


def _each(seconds: float, count: int, usual: float) -> float:
    """Nanoseconds for each of so many. Noise in `seconds` cannot take it far from the usual."""
    return min(max(1e9 * seconds / count, usual / 4), 4 * usual) if seconds and count else usual


def _trace(spans: Sequence[tuple[str, int, int, bool]], since: int) -> tuple[Span, ...]:
    """The longest spans of the last call."""
    longest = sorted((s for s in spans if s[1] >= since), key=lambda s: s[1] - s[2])[:_MOST_SPANS]
    return tuple(
        Span(name.strip(), round((start - since) / 1e3, 1), round((end - start) / 1e3, 1), is_line)
        for name, start, end, is_line in sorted(longest, key=lambda span: span[1])
    )
