"""Slow calls, which a pair of workers makes at once, in slices."""

import time
from contextlib import ExitStack

import pytest
from support import SMALL

from adbench import config
from adbench.engine import cores, slices, turns
from adbench.engine.launcher import ProcessLauncher
from adbench.engine.selection import Selection, choose
from adbench.engine.workers import WorkerFailed
from adbench.git import Repo
from adbench.model.api import Preparation, Recipe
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

        def prepare(statement):
            settings = config.load(layers.plant(statement).root / "asv.conf.json")
            setup = in_place(settings, Repo.of(settings))
            (case,) = choose(setup, Selection([SMALL])).cases
            launcher, recipe = (
                stack.enter_context(ProcessLauncher()),
                Recipe(setup.python, "cpu", True, ""),
            )
            workers = [launcher.start(recipe, 0, setup, cores.allowed()[-1:]) for _ in "ab"]
            for worker in workers:
                worker.prepare(case, Preparation(warm=False))
            return workers

        yield prepare


def test_the_calls_overlap_and_each_is_charged_only_its_own_slices(prepared, tmp_path):
    log = tmp_path / "log"
    note = f"print('%s', file=open({str(log)!r}, 'a'), flush=True)"
    workers = prepared(f"{note % 'start'}; {spin('process_time', 1)}; {note % 'end'}")
    log.write_text("")
    started = time.monotonic()
    calls = slices.one_call_each(workers, first=0)
    ended = time.monotonic()
    assert log.read_text().split() == ["start", "start", "end", "end"]
    assert [call.computing for call in calls] == pytest.approx([1, 1], abs=0.1)
    assert 1.9 < sum(call.seconds for call in calls) <= ended - started


def test_new_pages_are_counted_on_the_side_that_touched_them(prepared, tmp_path):
    touch = "__import__('mmap').mmap(-1, 2**28).write(b'x' * 2**28)"
    workers = prepared(f"{spin('process_time')}; {marked(tmp_path)} and {touch}")
    (tmp_path / str(workers[1].pid)).touch()
    base, head = slices.one_call_each(workers, first=0)
    assert head.faults > base.faults + 100


@pytest.mark.parametrize("fault", ["__import__('os')._exit(7)", "1 / 0"])
def test_a_failure_names_its_worker_and_leaves_the_other_ready(prepared, tmp_path, fault):
    workers = prepared(
        f"{spin('process_time', 0.1)}; {marked(tmp_path)} and {fault}; {spin('process_time')}"
    )
    (tmp_path / str(workers[0].pid)).touch()
    with pytest.raises(WorkerFailed) as raised:
        slices.one_call_each(workers, first=0)
    assert raised.value.worker is workers[0]
    assert workers[1].sample(1) > 0.39


@pytest.mark.parametrize(
    ("base", "head", "seconds"),
    [
        pytest.param((1, 0.995), (1.1, 1.09), [1, 1.1], id="both compute"),
        pytest.param((1, 0.94), (1.1, 1.03), [1, 1.1], id="the host takes a little from both"),
        pytest.param((1, 0.995), (1.05, 0.995), None, id="one waits"),
        pytest.param((1, 0.8), (1, 0.8), None, id="both wait"),
        pytest.param((1, 1), (0.5, 0.5), None, id="one spins until a deadline"),
        pytest.param((1, 1), (0, 0), None, id="one returns at once"),
    ],
)
def test_a_sliced_turn_counts_only_if_no_wait_distorts_it(base, head, seconds):
    calls = [slices.Sliced(*call, faults=0) for call in (base, head)]
    assert slices.turn(lambda: calls, whole=[1, 1]) == seconds


@pytest.mark.parametrize(
    ("faults", "seconds"),
    [
        pytest.param([(30, 0)], [1.0003, 1], id="too few to matter"),
        pytest.param([(0, 30_000), (30_000, 0), (0, 0)], [1, 1], id="each heap grows once"),
        pytest.param([(0, 30_000)] * 4, [1, 1.3], id="every call of one side pays"),
    ],
)
def test_new_pages_on_one_side_count_only_if_they_keep_coming(faults, seconds):
    left = [[slices.Sliced(1 + n / 1e5, 1 + n / 1e5, n) for n in turn] for turn in faults]
    assert slices.turn(lambda: left.pop(0), whole=[1, 1]) == pytest.approx(seconds)
    assert left == []


@pytest.mark.parametrize(
    ("outcomes", "pair"),
    [
        ([[2, 3]], ((2,), (3,))),
        ([None, [2, 3]], ((2,), (3,))),
        ([[0.3, 0.4], None, None], ((0.3,), (0.4,))),
        ([None, None], None),
    ],
)
def test_a_disturbed_turn_is_taken_again_but_only_once(outcomes, pair):
    left = list(outcomes)
    assert turns.take_sliced_turns(lambda: left.pop(0), turns.SURVEY) == pair
    assert left == []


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
