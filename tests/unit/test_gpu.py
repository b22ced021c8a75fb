"""A GPU's figures and their verdicts, from a fake framework."""

import json
import threading
from dataclasses import replace
from types import SimpleNamespace as Fake
from unittest import mock

import fake
import pytest
from support import adbench, comparison_of

from adbench import judge
from adbench.backends.framework import Runtime
from adbench.commands import sides
from adbench.engine import session
from adbench.engine.gpus import Gpu
from adbench.engine.journal import Journal
from adbench.engine.resources import Access, Slot
from adbench.engine.schedule import Goal
from adbench.model.results import Figure
from adbench.model.specs import Existing, Setup
from adbench.results.formats import comparison
from adbench.sources.timed import Timed
from adbench.worker import cuda, probes, settings
from adbench.worker.subject import Subject


def probed(monkeypatch, kernels, memory=2**20, autotunes=False):
    runtime = Runtime()
    runtime.kernels = lambda call: kernels
    runtime.gpu_memory = lambda call: {"memory": memory, "reserved": 2 * memory}
    monkeypatch.setattr(cuda, "is_started", lambda: True)
    monkeypatch.setattr(settings, "autotunes", lambda: autotunes)
    monkeypatch.setattr(probes, "imported_runtimes", lambda: [runtime])
    return probes.run(probes.Probed(Subject(Timed(list)), None, {}, None, None))


def stored(base, head, ratio, path):
    measured = comparison_of({"x": ratio})
    sides = [
        replace(run, figures={"x": run.figures["x"].with_metrics(own)})
        for run, own in ((measured.base, base), (measured.head, head))
    ]
    path.write_text(comparison.dumps(replace(measured, base=sides[0], head=sides[1])))
    return path


def test_kernels_on_two_streams_keep_the_device_busy_only_once(monkeypatch):
    found = probed(monkeypatch, [(0, 4000), (1000, 2000), (3000, 5000), (9000, 10_000)])
    assert (found["device"].value, found["kernels"].value) == (6e-6, 4)


def test_a_profiler_that_sees_nothing_gives_no_figure(monkeypatch):
    found = probed(monkeypatch, [])
    assert [found[key].status for key in ("device", "kernels")] == ["skipped"] * 2


@pytest.mark.parametrize(
    ("key", "change", "status"),
    [
        ("memory", {"memory": 10 * 2**20}, 1),
        ("reserved", {"memory": 10 * 2**20, "autotunes": True}, 1),
        ("memory", {"memory": 2**20 + 2**18, "autotunes": True}, 0),
        ("kernels", {"kernels": [(0, 500), (500, 1000)]}, 1),
        ("device", {"kernels": [(0, 1300)]}, 1),
        ("device", {"kernels": [(0, 1060)]}, 0),
    ],
)
def test_each_figure_of_a_gpu_can_fail_the_gate(monkeypatch, tmp_path, key, change, status):
    base, head = (probed(monkeypatch, **{"kernels": [(0, 1000)]} | own) for own in ({}, change))
    (tmp_path / "asv.conf.json").write_text(json.dumps({"adbench": {"gate": [key]}}))
    path = stored(base, head, 1, tmp_path / "x.comparison")
    assert adbench("report", path, "--gate").status == status


@pytest.mark.parametrize(("busy", "word"), [(1.9e-3, "GPU"), (1e-4, "host")])
def test_a_changed_row_says_what_limits_it(tmp_path, busy, word):
    metrics = {"device": Figure(busy, error=0.02)}
    path = stored(metrics, metrics, 2, tmp_path / "x.comparison")
    assert f"limited by the {word}" in adbench("report", path).out


def test_three_lucky_choices_of_kernels_raise_no_alarm(tmp_path, monkeypatch):
    prepare = fake.Worker.prepare
    monkeypatch.setattr(fake.Worker, "prepare", lambda *a: replace(prepare(*a), autotunes=True))
    unlucky = {"head": (1, 2, 3, 6), "base": (4, 5, 7)}
    launcher = fake.Launcher(lambda w: 2e-3 if w.count in unlucky[w.side] else 1e-3)
    (change,) = judge.comparison(fake.measured(launcher, [fake.row_spec("a")], tmp_path))
    assert change.verdict not in ("slower", "faster")


def test_jobs_prepare_together_and_never_while_another_is_timing():
    access, both, state = Access(Gpu("a")), threading.Barrier(2), Fake(preparing=0, seen=[])

    def job():
        with access.shared():
            state.preparing += 1
            both.wait(60)
            state.preparing -= 1
        with access.whole():
            state.seen.append(state.preparing)

    threads = [threading.Thread(target=job) for _ in range(2)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert state.seen == [0, 0]


def test_nothing_is_started_ahead_on_a_gpu_in_exclusive_mode():
    launcher = mock.Mock()
    work = session._Work(session.Session(launcher, None), [], Goal(), Journal())
    for is_exclusive in (True, False):
        slot = Slot([0], gpu=Access(Gpu("a", is_exclusive=is_exclusive)))
        work._preload([], [slot])
        assert launcher.preload.called != is_exclusive


@pytest.mark.parametrize(("device", "locks"), [("", True), ("cuda", True), ("cpu", False)])
def test_the_search_of_unit_tests_holds_the_gpu_that_they_may_use(monkeypatch, device, locks):
    monkeypatch.setattr(sides.devices, "has_driver", lambda: True)
    running = mock.Mock()
    sides._on_a_locked_gpu(running, Setup("", "", existing=Existing(device=device)))
    assert running.lease.called == locks
