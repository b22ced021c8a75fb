"""Devices that the test machine lacks, behind stand-ins for torch's and JAX's own questions."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import inprocess
import jax
import numpy as np
import pytest
import torch
from torch.autograd import DeviceType

from adbench import Call, Dense, Workload
from adbench.answers import comparison
from adbench.backends import Options, prepare
from adbench.backends.framework import JAX, TORCH, Runtime
from adbench.backends.jax import deferred
from adbench.backends.torch import accelerators, model, recording, runtime
from adbench.backends.torch.arrays import ARRAYS
from adbench.engine.gpu_watch import Watch
from adbench.model.devices import GPU
from adbench.sources.timed import Timed
from adbench.worker import calls, cuda, memory
from adbench.worker.subject import Subject
from adbench.workloads import Case


@pytest.fixture(params=["mps", "xpu", "rocm"])
def accelerator(request, monkeypatch):
    kind, events = "cuda" if request.param == "rocm" else request.param, []
    fake = SimpleNamespace(
        current_accelerator=lambda: torch.device(kind),
        is_available=lambda: True,
        synchronize=lambda: events.append("wait"),
    )
    own = SimpleNamespace(is_initialized=lambda: True, current_allocated_memory=lambda: 1)
    version = SimpleNamespace(hip="7.0" if request.param == "rocm" else None)
    stand_in = SimpleNamespace(accelerator=fake, version=version, **{kind: own})
    monkeypatch.setattr(accelerators, "torch", stand_in)
    return request.param, events


def test_every_call_waits_for_the_accelerator_whose_memory_is_skipped(accelerator):
    name, events = accelerator
    call = Call("queue", lambda: lambda: events.append("launch"))
    with inprocess.prepared(call, warm=False) as (worker, reply):
        events.clear()
        worker.sample(2)
        assert events and events == ["launch", "wait"] * (len(events) // 2)
        found = worker.inspect({}).metrics["memory"]
    assert (found.status, name in found.reason) == ("skipped", True)
    assert reply.context["accelerator"] == name


def test_growing_a_call_waits_for_the_accelerator(accelerator):
    ARRAYS.wait_for_device()
    assert accelerator[1] == ["wait"]


def test_without_proc_work_in_other_threads_is_awaited(monkeypatch, tmp_path):
    clock = SimpleNamespace(spent=0.0, left=0)

    def sleep(seconds):
        clock.spent += seconds * bool(clock.left)
        clock.left = max(clock.left - 1, 0)

    monkeypatch.setattr(deferred, "_TASKS", tmp_path)
    monkeypatch.setattr(deferred, "_in_other_threads", lambda: clock.spent)
    monkeypatch.setattr(deferred, "time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(deferred, "threading", mock.MagicMock(active_count=lambda: 1))
    waiter = deferred.Deferred()
    for _ in range(10):
        clock.left = 20
        waiter.wait(None)
        assert not clock.left


def test_asking_about_an_imported_jax_starts_no_backend():
    code = """
from adbench.backends.framework import JAX
from jax._src import xla_bridge
own = JAX.runtime
own.waiter(None), own.device_bytes(), own.accelerator(), own.may_use_tf32()
assert not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("backend", "differs"), [("gpu", False), ("cpu", True)])
def test_rounding_to_tf32_is_no_other_answer_where_it_may_be_used(
    monkeypatch, tmp_path, backend, differs
):
    def tf32(x):
        return (x.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    q, k = np.random.default_rng(0).normal(size=(2, 64, 64))
    jax.devices()
    JAX.runtime.waiter(None)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    results = tf32(q) @ tf32(k.T) * np.float32(0.3), tf32(q * 0.3) @ tf32(k.T)
    was, now, wrong = (calls.answer(x, str(tmp_path)) for x in (*results, results[0] * 1.1))
    assert bool(comparison.difference(was, now)) == differs
    assert comparison.difference(was, wrong)


def test_an_older_nvml_tells_of_throttling(monkeypatch):
    reasons = iter([0, 0x40])
    older = SimpleNamespace(
        NVMLError=OSError,
        NVML_CLOCK_SM=1,
        nvmlInit=list,
        nvmlDeviceGetHandleByUUID=str,
        nvmlDeviceGetClockInfo=lambda *given: 1500,
        nvmlDeviceGetComputeRunningProcesses=lambda handle: [],
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: next(reasons),
    )
    monkeypatch.setitem(sys.modules, "pynvml", older)
    assert Watch("GPU-a").disturbance() == "throttling began or ended"


def test_a_rise_in_gpu_memory_is_explained_from_the_gpus_allocations(monkeypatch):
    asked = []

    @contextmanager
    def allocations(on_gpu=False):
        asked.append(on_gpu)
        yield []

    fake = Runtime()
    fake.allocations = allocations
    with inprocess.prepared(Call("host", lambda: lambda: bytes(10**7))) as both:
        monkeypatch.setattr(memory, "imported_runtimes", lambda: [fake])
        monkeypatch.setattr(cuda, "is_started", lambda: True)
        found = memory.profile(both[0]._subject, both[0]._project)
    assert asked == [True]
    assert sum(cost.seconds for cost in found.costs.values()) == 0


def test_an_operator_that_waits_for_the_gpu_says_for_how_long(monkeypatch):
    def event(name, start, end):
        told = {"name": name, "start_ns": start, "end_ns": end, "duration_ns": end - start}
        told |= {"device_type": DeviceType.CPU, "sequence_nr": -1, "start_thread_id": 1}
        told |= {"shapes": [], "dtypes": [], "concrete_inputs": [], "is_async": False}
        return mock.MagicMock(**{f"{key}.return_value": value for key, value in told.items()})

    profile = mock.MagicMock()
    profile.__enter__().kineto_results.events.return_value = [
        event("aten::_local_scalar_dense", 0, 1000),
        event("cudaStreamSynchronize", 50, 950),
    ]
    monkeypatch.setattr(recording.profiler, "profile", lambda **options: profile)
    with recording.recording() as found:
        pass
    assert [each.waiting for each in found] == [900]


def test_a_loop_of_training_steps_waits_only_at_its_end(monkeypatch):
    events = []
    step = prepare(Case(Workload(Dense(2, 2), (4, 2)), "cpu", "train", "torch.eager"), Options())
    monkeypatch.setattr(cuda, "is_started", lambda: True)
    monkeypatch.setattr(cuda, "wait", lambda: events.append("wait"))
    timed = Timed(step.call, step.before, launch=lambda: events.append("launch"))
    assert step.before and Subject(timed)._is_queued
    Subject(timed)._queued(3, fresh=False)
    assert events == ["launch"] * 3 + ["wait"]


def test_before_torch_2_8_each_version_has_its_own_compile_cache_on_a_gpu(monkeypatch):
    monkeypatch.setattr(runtime, "_can_key_graphs_alone", lambda: False)
    with torch.compiler.config.patch(cache_key_tag=""):
        TORCH.runtime.configure(GPU, "a version", False)
        assert "a version" in torch.compiler.config.cache_key_tag


def sparse(size, index, value=1.0):
    return torch.sparse_coo_tensor([[index], [1]], [value], (size, size), check_invariants=True)


def test_a_large_sparse_result_is_compared_without_being_made_dense():
    first, *others = (
        model.value(sparse(10**6, *entry)).array for entry in [(5,), (5,), (6,), (5, 2.0)]
    )
    assert first.nbytes < 10**7
    assert [np.array_equal(first, each) for each in others] == [True, False, False]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_argument_is_put_back(layout):
    x = sparse(4, 2).to_sparse(layout=layout)
    saved = ARRAYS.saved(x)
    assert not saved.has_changed()
    x.mul_(3)
    assert saved.has_changed()
    saved.restore()
    assert x.to_dense().sum() == 1


def test_a_distributed_argument_is_put_back(tmp_path):
    from torch.distributed import tensor

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        x = tensor.distribute_tensor(torch.ones(4), tensor.init_device_mesh("cpu", (1,)))
        saved = ARRAYS.saved(x)
        assert not saved.has_changed()
        x.add_(1)
        assert saved.has_changed()
        saved.restore()
        assert model.value(x).array.tolist() == [1] * 4
    finally:
        torch.distributed.destroy_process_group()
