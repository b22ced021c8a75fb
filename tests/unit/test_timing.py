"""The timing loop and the schedule, on a fake clock."""

import functools
import gc
import itertools
import platform
import random
import statistics
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from adbench.engine import alternation, resources
from adbench.engine.break_even import break_even
from adbench.engine.servers import conditions
from adbench.model import sampling
from adbench.model.api import ProcessSpec, ServerSpec
from adbench.model.devices import CPU, Device
from adbench.model.failure import OutOfTime
from adbench.model.results import Figure
from adbench.sources.timed import Timed
from adbench.worker import ordinary, timing
from adbench.worker.subject import Subject


class Clock:
    def __init__(self, *durations):
        self.now, self.calls, self._durations = 0.0, 0, durations

    def __call__(self):
        return self.now

    def step(self):
        self.now += self._durations[min(self.calls, len(self._durations) - 1)]
        self.calls += 1


def test_a_sample_is_seconds_per_call_without_the_cold_first_call():
    clock = Clock(1.0, 2e-6)
    assert Subject(Timed(clock.step)).sample(1000, clock) == pytest.approx(2e-6)


def test_a_slow_call_is_made_only_once_a_sample():
    clock = Clock(5.0)
    assert (Subject(Timed(clock.step)).sample(1, clock), clock.calls) == (5.0, 1)


def test_the_collector_is_off_only_during_a_sample():
    seen = []
    subject = Subject(Timed(lambda: seen.append(gc.isenabled())))
    subject.sample(1)
    subject.time(1, ordinary=True)
    assert (seen, gc.isenabled()) == ([False, True], True)


@pytest.mark.parametrize("ordinary", [False, True])
def test_set_up_and_teardown_surround_every_round_and_are_never_timed(ordinary):
    clock, log = Clock(9, 1, 1, 9, 9, 1, 1, 9), []
    call, before, after = (lambda word=word: (log.append(word), clock.step()) for word in "c<>")
    subject = Subject(Timed(call, before, after, iterations=2, rounds=2))
    assert (subject.time(5, clock, ordinary=ordinary), "".join(log), subject.left) == (
        1,
        "<cc><cc>",
        0,
    )


def test_a_gpu_is_warmed_past_autotuning_and_graph_recording(monkeypatch):
    monkeypatch.setattr(timing, "page_faults", lambda: 0)
    clock = Clock(*[3.0] * 5, 0.5)
    assert timing.warm(lambda: timing.elapsed(clock.step, 1, clock), gpu=True, clock=clock)[:3] == (
        0.5,
        0,
        False,
    )


@pytest.mark.parametrize(
    ("seconds", "faults", "steady"), [(2.0, 100, True), (2.0, 100_000, False), (0.05, 0, False)]
)
def test_only_a_slow_call_on_a_grown_heap_stands_for_a_sample(monkeypatch, seconds, faults, steady):
    clock = Clock(seconds)
    monkeypatch.setattr(timing, "page_faults", lambda: faults * clock.calls)
    assert timing.warm(lambda: timing.elapsed(clock.step, 1, clock), gpu=False, clock=clock)[
        :3
    ] == (
        pytest.approx(seconds),
        pytest.approx(0),
        steady,
    )


def test_samples_last_about_a_quarter_of_a_millisecond():
    assert [sampling.calls_per_sample(seconds) for seconds in (1e-5, 1.5e-3, 7)] == [25, 2, 1]


def alternate(sample, error, clock):
    workers = [SimpleNamespace(sample=lambda number, side=side: sample(side)) for side in (0, 1)]
    return alternation.one_by_one(workers, [1, 1], alternation.Effort(error, clock), spin=False)


def order_of_samples(seconds):
    order, noise = [], random.Random(0)

    def sample(side):
        order.append(side)
        return seconds * noise.uniform(1, 2)

    pair = alternate(sample, 0, lambda: 0)
    assert len(pair.base) == len(pair.head) >= 40
    assert all(
        {first, second} == {0, 1} for first, second in zip(order[::2], order[1::2], strict=True)
    )
    return order


def test_with_long_samples_each_side_goes_first_equally_often_in_an_order_that_varies():
    firsts = order_of_samples(0.1)[::2]
    assert sum(firsts) == len(firsts) / 2
    assert set(firsts[::2]) == {0, 1}


def test_a_short_sample_always_follows_the_other_sides():
    order = order_of_samples(0.001)[3:]
    assert all(before != after for before, after in pairwise(order))


@pytest.mark.parametrize(("waits", "seconds"), [(0, 0.6), (1, 1.0)])
def test_time_that_others_took_is_left_out_unless_the_call_itself_waited(waits, seconds):
    before, after = timing.Usage(5.0, 7), timing.Usage(5.6, 7 + waits)
    assert timing.own_share(1.0, before, after) == pytest.approx(seconds)


def surveyed(sample):
    spent = [0]
    timed = lambda side: spent.append(sample(side)) or spent[-1]  # noqa: E731
    return alternate(timed, 0.01, lambda: sum(spent))


@pytest.mark.parametrize(("seconds", "expected"), [(0.004, 12), (0.05, 4), (7.0, 2)])
def test_quiet_and_slow_cases_take_few_samples(seconds, expected):
    assert len(surveyed(lambda side: seconds).base) == expected


def test_a_burst_of_noise_in_the_first_few_long_samples_is_outlasted():
    heads = iter([0.09, 0.03, 0.09, *[0.05] * 99])
    assert statistics.median(surveyed(lambda side: next(heads) if side else 0.05).head) == 0.05


def test_two_runs_never_hold_one_core(monkeypatch):
    monkeypatch.setattr(resources, "allowed", lambda: [4, 5])
    monkeypatch.setattr(resources, "physical", str)
    with resources.lease(CPU) as (first,), resources.lease(CPU) as (second,):
        assert (first.timing, second.timing) == ([5], [4])
        with pytest.raises(OutOfTime), resources.lease(CPU, deadline=0):
            pass
    with resources.lease(Device("cpu2")) as (both,):
        assert both.timing == [5, 4]


REALLOCATE = """
import resource
from concurrent.futures import ThreadPoolExecutor
from adbench.worker import heap

heap.hold_steady()
with ThreadPoolExecutor(1) as thread:
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        thread.submit(lambda: len(b"x" * 2**28)).result()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
@pytest.mark.parametrize("tuned", [True, False])
def test_a_large_buffer_is_kept_for_reuse_by_another_thread_only_in_one_arena(tuned):
    variables = conditions.of_server(ServerSpec(ProcessSpec(sys.executable, tune_malloc=tuned)))
    faults = int(subprocess.check_output([sys.executable, "-c", REALLOCATE], env=variables))
    assert (faults < 64) == tuned  # mapped afresh, it takes 128 even with huge pages


ADVISED = """
import ctypes, sys
from adbench.worker import heap

heap.hold_steady()
if sys.argv[1] == "True":
    heap.use_huge_pages()
buffer = ctypes.create_string_buffer(2**26)
for line in open("/proc/self/smaps"):
    if "-" in (span := line.split()[0]):
        start, end = (int(address, 16) for address in span.split("-"))
    elif span == "VmFlags:" and start <= ctypes.addressof(buffer) + 2**25 < end:
        print("hg" in line.split())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="none here")
@pytest.mark.parametrize("huge", ["True", "False"])
def test_later_buffers_get_huge_pages_only_once_they_have_been_asked_for(huge):
    assert subprocess.check_output([sys.executable, "-c", ADVISED, huge], text=True).strip() == huge


def test_compiling_pays_once_its_savings_cover_its_cost():
    def figure(seconds, first):
        return Figure(seconds, metrics={"first_result": Figure(first)})

    assert break_even(figure(0.25, 11), figure(0.5, 1)).value == 41
    assert break_even(figure(0.5, 11), figure(0.5, 1)).reason.startswith("never")
    assert break_even(Figure(0.25), figure(0.5, 1)) is None


def test_a_call_that_has_become_far_slower_does_not_make_every_sample_endless():
    subject = Subject(Timed((clock := Clock(0.01)).step, timer=clock))
    subject.sample(8000)
    before = clock.now
    assert subject.sample(8000) == pytest.approx(0.01) and clock.now - before < 0.1


@pytest.mark.parametrize(("most", "expected"), [(0, False), (1000, True)])
def test_a_call_that_is_filling_a_cache_is_seen_to_keep_objects(most, expected):
    keys, cached = itertools.count(), functools.lru_cache(most)(lambda key: [key])
    subject = Subject(Timed(lambda: cached(next(keys))), first_result=0.001)
    assert ordinary.growth(subject).keeps_objects == expected
