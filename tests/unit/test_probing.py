"""A probe meets a rare cost wherever in its loop that falls."""

import statistics
from dataclasses import replace
from types import SimpleNamespace

import pytest

from adbench.engine.tasks import loops, probing
from adbench.engine.tasks.loops import Looping
from adbench.model.profiles import Loop
from adbench.model.sampling import SCREEN


class Periodic:
    """A worker whose every 20th call takes longer."""

    now = 0.0

    def __init__(self, call, stall, step):
        self.call, self.stall, self.step = call, stall, step

    def loop(self, seconds, fresh):
        times = []
        while not times or sum(times) < seconds:
            self.step += 1
            times.append(self.call + self.stall * (self.step % 20 == 0))
        Periodic.now += (total := sum(times))
        return Loop(len(times), total, statistics.median(times) * len(times), wall=total)

    def pause(self):
        pass

    resume = pause


@pytest.mark.parametrize("call", [0.002, 0.04, 0.1, 0.2])
@pytest.mark.parametrize("slowdown", [1, 1.6, 3, 10])
def test_a_periodic_cost_is_doubted_at_every_phase(call, slowdown):
    for step in range(20):
        workers = [Periodic(call, stall, step) for stall in (0, 20 * call * (slowdown - 1))]
        with loops.looping(workers, lambda: Periodic.now) as (base, head):
            doubts = probing._from_loops(base, head, call, paired=1, speed_up=1)
        assert bool(doubts) == (slowdown > 1), step


def test_a_loop_of_many_short_parts_ends_however_long_it_takes_between_them():
    """As for a benchmark that allows few rounds, and is started again for each part."""
    time = SimpleNamespace(now=0.0)

    def resume():
        time.now += 0.01

    part = Loop(40, 1e-4, 1e-4, wall=1e-4)
    worker = SimpleNamespace(resume=resume, pause=list, loop=lambda seconds, fresh: part)
    Looping(worker, lambda: time.now).loop_until(SCREEN)
    assert time.now == pytest.approx(SCREEN.most, rel=0.01)


class Collecting(Periodic):
    """A tenth of its time goes to the collector, in a full collection every 200 calls."""

    def loop(self, seconds, fresh):
        found = super().loop(seconds, fresh)
        pauses = (self.step // 200 - (self.step - found.calls) // 200) * self.pause_seconds
        return replace(found, seconds=found.seconds + pauses, collecting=pauses)


@pytest.mark.parametrize(("base_pause", "is_doubted"), [(0.02, False), (0, True)])
def test_a_gain_is_doubted_only_if_the_head_alone_leaves_work_to_the_collector(
    base_pause, is_doubted
):
    workers = [Collecting(call, 0, 0) for call in (0.001, 0.0009)]
    workers[0].pause_seconds, workers[1].pause_seconds = base_pause, 0.02
    with loops.looping(workers, lambda: Periodic.now) as (base, head):
        assert bool(probing._from_loops(base, head, 0.001, paired=0.9, speed_up=1)) == is_doubted
