"""Which cases get another pair, which workers serve it, and what its journal keeps."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest
from support import run_of, timed

from adbench.measure import cores
from adbench.measure.paired import rounds
from adbench.measure.paired.journal import Visit, journal
from adbench.measure.paired.relay import Relay
from adbench.measure.side import Entry, Side
from adbench.results.model import Comparison, Pair

NUMPY = Entry("n", "", "", 0, "cpu", "forward", "numpy", "fp32", "numpy", "", "", 0)
needs_two_cores = pytest.mark.skipif(
    not cores.CAN_PIN or cores.usable() < 2, reason="needs a spare core"
)


@pytest.mark.parametrize(
    ("seconds", "ratio", "budgeted", "another"),
    [(0.002, 1, False, True), (5, 1, False, False), (5, 1.1, False, True), (5, 1, True, True)],
)
def test_a_slow_unsure_row_goes_on_only_as_a_suspect_or_in_a_budget(
    seconds, ratio, budgeted, another
):
    pairs = [Pair((seconds,) * 2, (seconds * ratio * noise,) * 2) for noise in (0.9, 1, 1.1)]
    run = run_of("a", {"x": timed(seconds)})
    entries = [SimpleNamespace(name="x")]
    pending = rounds.undecided(Comparison("", run, run, pairs={"x": pairs}), entries, budgeted)
    assert bool(pending) == another


def workers():
    return {child.pid for child in psutil.Process().children() if "boot.py" in str(child.cmdline())}


@needs_two_cores
def test_the_next_pair_starts_on_the_spare_core_and_is_timed_on_the_other(tmp_path):
    side = Side(sys.executable, str(tmp_path))
    *_, spare, timing = cores.allowed()
    with Relay((side, side), float("inf")) as relay:
        relay.hand_over([NUMPY], [NUMPY])
        waiting = workers()
        assert [os.sched_getaffinity(pid) for pid in waiting] == [{spare}] * 2
        relay.ask_both("release")
        first = workers() - waiting
        assert [os.sched_getaffinity(pid) for pid in first] == [{timing}] * 2

        relay.hand_over([NUMPY], [NUMPY])
        assert relay.ask_both("release") == [None, None]
        assert (workers() & first, len(workers())) == (set(), 4)
        assert [os.sched_getaffinity(pid) for pid in waiting] == [{timing}] * 2
    assert workers() == set()


@needs_two_cores
def test_a_pair_started_for_another_framework_is_not_used(tmp_path):
    side = Side(sys.executable, str(tmp_path))
    guess = Entry("j", "", "", 0, "cpu", "forward", "jax.jit", "fp32", "jax", "", "", 0)
    with Relay((side, side), float("inf")) as relay:
        relay.hand_over([NUMPY], [guess])
        wrong = workers()
        relay.hand_over([NUMPY], [NUMPY])
        assert (len(wrong), workers() & wrong) == (2, set())


def interrupted(folder, names, resume=False):
    with pytest.raises(KeyboardInterrupt), journal(folder, "key", resume) as record:
        for name in names:
            record.add(Visit(name))
        raise KeyboardInterrupt


def test_forgetting_to_resume_loses_nothing(tmp_path):
    interrupted(tmp_path, "abc")
    interrupted(tmp_path, "x")
    with journal(tmp_path, "key", resume=True) as record:
        assert [visit.name for visit in record.visits] == ["a", "b", "c"]
    assert list(tmp_path.glob("*.journal")) == []


def test_the_journal_of_a_running_copy_is_left_alone(tmp_path):
    with journal(tmp_path, "key", resume=False) as running:
        running.add(Visit("a"))
        with journal(tmp_path, "key", resume=True) as other:
            assert other.visits == []
        assert running.path.exists()
