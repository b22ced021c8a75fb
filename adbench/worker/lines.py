"""Which line of the project is running at each moment of a call."""

import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NamedTuple

from adbench.model.profiles import Frame
from adbench.worker.timing import REAL

_MOST_MARKS = 100_000
_SAMPLE_SECONDS, _MOST_SHARE_FOR_SAMPLING = 5e-4, 0.25
# The functions in which Python waits for another process, by the ends of their files' names.
_WAITS = ("wait", "_wait", "communicate", "poll", "_recv")
_OF_PROCESSES = (
    "/subprocess.py",
    "/multiprocessing/connection.py",
    "/multiprocessing/popen_fork.py",
    "/multiprocessing/pool.py",
)


class Stretch(NamedTuple):
    """Time during which one line was the innermost. Times are those of `time.time_ns`."""

    frame: Frame | None  # None outside the project
    start: int
    end: int
    events: int  # that the tracer handled meanwhile, each at a cost
    entered: bool  # the line began here, and was not returned to


class Lines:
    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = cache(is_wanted)
        self.waiting: set[Frame | None] = set()  # lines that wait for another process
        self.marks = 0  # that tracing has recorded so far, each of which takes long to work out
        self._unsampled = 0  # nanoseconds of calls since the last sample
        self.cut: Callable[[], None] = lambda: None  # ends the present stretch, while tracing
        self._calls: dict[tuple[CodeType, CodeType, int], None] = {}

    def calls(self) -> Iterator[tuple[Frame | None, Frame | None]]:
        """Each function that was seen to run, with a line that it was called from."""
        return ((_frame(code, None), _frame(caller, line)) for code, caller, line in self._calls)

    def traced(self, call: Callable[[], Any]) -> Iterable[Stretch] | None:
        """None if the call runs too much Python to be traced. The result is worked out only when it
        is read, which would empty the caches."""
        marks: list[Any] = []  # flat, since tuples would bring on garbage collections
        mark, now, is_wanted, events = marks.extend, REAL.time_ns, self._is_wanted, 0
        running, calls = list[FrameType](), self._calls

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal events
            events += 1
            if not is_wanted(frame.f_code.co_filename):
                if running and frame.f_code.co_name in _WAITS and _waits(frame):
                    self.waiting.add(_frame(running[-1].f_code, running[-1].f_lineno))
                if not running and marks[-4]:
                    mark((now(), None, 0, events, False))
                return None
            if running:
                calls[frame.f_code, running[-1].f_code, running[-1].f_lineno] = None
            running.append(frame)
            return on_line

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal events
            events += 2
            if event == "return":
                running.pop()
            if running:
                mark((now(), running[-1].f_code, running[-1].f_lineno, events, event == "line"))
            else:  # its locals are freed next
                mark((now(), frame.f_code, frame.f_lineno, events, False))
            if len(marks) > 5 * _MOST_MARKS:
                sys.settrace(None)
            return on_line

        def cut() -> None:
            code, line = (running[-1].f_code, running[-1].f_lineno) if running else (None, 0)
            mark((now(), code, line, events, False))

        earlier, self.cut = sys.gettrace(), cut
        # Since Python 3.12 this rewrites every function on the stack, which is not to be timed.
        sys.settrace(on_call)
        try:
            mark((now(), None, 0, 0, False))
            call()
            mark((now(), None, 0, events, False))
        finally:
            sys.settrace(earlier)
            self.cut = lambda: None
        self.marks += len(marks) // 5
        return _stretches(marks) if len(marks) <= 5 * _MOST_MARKS else None

    def sampled(self, call: Callable[[], Any]) -> Iterable[Stretch]:
        with self.sampling() as found:
            call()
        return found

    @contextmanager
    def sampling(self) -> Iterator[list[Stretch]]:
        """Python handles a signal only at its next call or loop, so a line may be one late."""
        # The timer goes on from where the last call left it, or a short call would get no sample.
        began = REAL.time_ns()
        found, last = [Stretch(None, began, began, 0, False)], began - self._unsampled
        not_before = 0.0

        def on_alarm(number: int, frame: FrameType | None) -> None:
            # Walking a deep stack can outlast the timer's period. Alarms are ignored meanwhile and
            # for a while afterwards, or they would nest without end, or starve the program.
            nonlocal last, not_before
            if REAL.time_ns() < not_before:
                return
            not_before = math.inf
            start, last = last, REAL.time_ns()
            found.append(Stretch(self.innermost(frame), start, last, 0, False))
            if frame and frame.f_back and any(map(_waits, (frame, frame.f_back))):
                self.waiting.add(found[-1].frame)
            for inner, outer in pairwise(self._stack(frame)):
                self._calls[inner.f_code, outer.f_code, outer.f_lineno] = None
            not_before = last + (REAL.time_ns() - last) / _MOST_SHARE_FOR_SAMPLING

        earlier = signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(
            signal.ITIMER_REAL, max(_SAMPLE_SECONDS - self._unsampled / 1e9, 1e-6), _SAMPLE_SECONDS
        )
        try:
            yield found
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier)
        self._unsampled = REAL.time_ns() - last

    def innermost(self, frame: FrameType | None) -> Frame | None:
        return next((_frame(own.f_code, own.f_lineno) for own in self._stack(frame)), None)

    def _stack(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame:
            own = _interpreted(frame) if frame.f_code.co_name == "step" else frame
            if self._is_wanted(own.f_code.co_filename):
                yield own
            frame = frame.f_back


@cache
def event_cost() -> float:
    """Nanoseconds that the tracer adds for each event."""

    def probe() -> None:
        for _ in range(200):
            pass

    lines = Lines(lambda file: True)
    runs = (list(lines.traced(probe) or ()) for _ in range(5))
    return min((run[-1].end - run[0].start) / sum(each.events for each in run) for run in runs)


def _interpreted(frame: FrameType) -> Any:
    """torch.compile interprets a function, one step at a time, so that has no frame of its own."""
    if not frame.f_code.co_filename.endswith("/_dynamo/symbolic_convert.py"):
        return frame
    interpreter = frame.f_locals["self"]
    return SimpleNamespace(f_code=interpreter.f_code, f_lineno=interpreter.lineno)


def _waits(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith(_OF_PROCESSES)


def _stretches(marks: list[Any]) -> Iterator[Stretch]:
    for mark, following in pairwise(zip(*(marks[i::5] for i in range(5)), strict=True)):
        start, code, line, events, entered = mark
        yield Stretch(_frame(code, line), start, following[0], following[3] - events, entered)


def _frame(code: Any, line: int | None) -> Frame | None:
    if code is None:
        return None
    return Frame(
        code.co_filename, line or code.co_firstlineno, code.co_qualname.replace("<locals>.", "")
    )
