"""Long calls, which a pair of workers makes at once, in slices."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from support import SMALL

from adbench import config
from adbench.engine import alternation, resources
from adbench.engine.selection import Selection, choose
from adbench.engine.servers.launcher import ProcessLauncher
from adbench.model.api import Computed, Preparation, ProcessSpec, ServerSpec
from adbench.model.failure import Failure
from adbench.versions.workspace import in_place


def spin(clock, seconds=0.3):
    return (
        f"import time; end = time.{clock}() + {seconds}; all(iter(lambda: time.{clock}() < end, 0))"
    )


def marked(folder):
    """True in a worker whose process has a file in this folder."""
    return f"__import__('os').path.exists({str(folder)!r} + '/%d' % __import__('os').getpid())"


@pytest.fixture
def prepared(layers):
    """Makes two workers on one core, with a case that runs the given statement."""
    with ExitStack() as stack:

        def prepare(statement, warm=False):
            settings = config.load(layers.plant(statement).root / "asv.conf.json")
            setup = in_place(settings, settings.repository())
            (case,) = choose(setup, Selection([SMALL])).cases
            launcher, server_spec = (
                stack.enter_context(ProcessLauncher()),
                ServerSpec(ProcessSpec(setup.python, tune_malloc=True)),
            )
            workers = [launcher.start(server_spec, setup, resources.allowed()[-1:]) for _ in "ab"]
            return workers, [worker.prepare(case, Preparation(warm=warm)) for worker in workers]

        yield prepare


def sliced(workers, whole=(0, 0)):
    return alternation.in_slices(workers, whole, alternation.Effort(0.01, time.monotonic))


def test_the_calls_overlap_and_each_is_charged_only_its_own_slices(prepared, tmp_path):
    log = tmp_path / "log"
    note = f"print('%s', file=open({str(log)!r}, 'a'), flush=True)"
    workers, _ = prepared(f"{note % 'start'}; {spin('process_time', 1)}; {note % 'end'}")
    log.write_text("")
    base, head = sliced(workers)
    assert log.read_text().split() == ["start", "start", "end", "end"]
    assert [*base, *head] == pytest.approx([1, 1], abs=0.1)


def test_new_pages_are_counted_on_the_side_that_touched_them(prepared, tmp_path):
    touch = "__import__('mmap').mmap(-1, 2**28).write(b'x' * 2**28)"
    workers, _ = prepared(f"{spin('process_time')}; {marked(tmp_path)} and {touch}")
    (tmp_path / str(workers[1].pid)).touch()
    base, head = (worker.computed() for worker in workers)
    assert head.faults > base.faults + 100


@pytest.mark.parametrize("fault", ["__import__('os')._exit(7)", "1 / 0"])
def test_a_failure_names_its_worker_and_leaves_the_other_ready(prepared, tmp_path, fault):
    workers, _ = prepared(
        f"{spin('process_time', 0.1)}; {marked(tmp_path)} and {fault}; {spin('process_time')}"
    )
    (tmp_path / str(workers[0].pid)).touch()
    with pytest.raises(Failure) as raised:
        sliced(workers)
    assert raised.value.worker is workers[0]
    assert workers[1].sample(1) > 0.39


@pytest.mark.parametrize(("wait", "can_slice"), [("0", True), ("time.sleep(0.01)", False)])
def test_a_call_that_waits_is_never_sliced(prepared, wait, can_slice):
    _, replies = prepared(f"{spin('process_time', 0.05)}; {wait}", warm=True)
    assert any(reply.can_slice for reply in replies) == can_slice


def test_a_call_that_spins_until_a_deadline_is_found_out(prepared):
    workers, _ = prepared(spin("monotonic", 0.3))
    assert sliced(workers, whole=(0.3, 0.3)) is None


@pytest.mark.parametrize(
    ("faults", "seconds"),
    [
        pytest.param([(30, 0)], [1.0003, 1], id="too few to matter"),
        pytest.param([(0, 30_000), (30_000, 0), (0, 0)], [1, 1], id="each heap grows once"),
        pytest.param([(0, 30_000)] * 4, [1, 1.3], id="every call of one side pays"),
    ],
)
def test_new_pages_on_one_side_count_only_if_they_keep_coming(faults, seconds):
    left = [[Computed(1 + n / 1e5, n) for n in side] for side in zip(*faults, strict=True)]
    workers = [
        SimpleNamespace(begin_call=list, end_call=lambda own=own: own.pop(0)) for own in left
    ]
    base, head = alternation.in_slices(
        workers, [1, 1], alternation.Effort(0.01, lambda: -len(left[0]))
    )
    assert ([*base, *head], left) == (pytest.approx(seconds), [[], []])


@pytest.mark.parametrize(
    "statement",
    [spin("process_time"), "import time; time.sleep(0.3)"],
    ids=["computes", "sleeps"],
)
@pytest.mark.slow
def test_a_slow_call_gets_its_full_time_however_it_spends_it(layers, statement):
    layers.configure({"threshold": "1000%"}).plant(statement).commit()
    row = layers.json("compare", "HEAD", "HEAD", "-k", SMALL).rows[SMALL]
    assert row["current"] * row["previous"] > 0.27**2


def test_a_worker_has_stopped_by_the_time_that_pausing_it_returns(prepared, monkeypatch):
    monkeypatch.setattr("adbench.engine.servers.channel._MOST_SECONDS_TO_PAUSE", 60)
    (worker, _), _ = prepared("pass")
    process, states = psutil.Process(worker.pid), set()
    for _ in range(50):
        worker.pause()
        states.add(process.status())
        worker.resume()
        worker.sample(1)
    assert states == {psutil.STATUS_STOPPED}
