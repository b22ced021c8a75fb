"""The checks that need a GPU. They use neither asv nor git: `pytest -m cuda`."""

import statistics
import sys

import inprocess
import pytest
import torch

from adbench import Conv, Custom, Dense, Workload
from adbench.backends import BACKENDS
from adbench.engine import devices
from adbench.model.api import Preparation
from adbench.model.arms import Setup
from adbench.workloads import models

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not devices.has_driver(), reason=devices.NO_DRIVER),
]
ON_GPU = [name for name, backend in BACKENDS.items() if "cuda" in backend.devices]


@pytest.fixture(scope="module")
def need():
    problems = devices.gpu_problems(Setup(sys.executable, "suites"), ["torch", "jax"])
    return lambda framework: framework in problems and pytest.skip(problems[framework])


def on_gpu(body):
    return Workload(Custom("f", torch=lambda: body), (8, 8)), "torch.eager", "forward", "cuda"


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
@pytest.mark.parametrize("backend", ON_GPU)
@pytest.mark.parametrize(
    "workload",
    [
        Workload(Dense(512, 512), (128, 512)),  # large enough for TF32 to show
        Workload(Conv((3, 3), 64, 64), (8, 64, 16, 16)),
        Workload(models.vgg16(), (1, 3, 32, 32)),
    ],
    ids=str,
)
def test_every_backend_is_right_on_the_gpu(need, workload, backend, pass_):
    need(BACKENDS[backend].framework.name)
    assert inprocess.wrong(workload, backend, pass_, "cuda") == []


def test_a_kernel_of_known_length_is_timed_at_that_length(need):
    need("torch")
    cycles = 50_000_000
    worker, entry = inprocess.bench(*on_gpu(lambda x: (torch.cuda._sleep(cycles), x)[1]))
    worker.prepare(entry, Preparation())
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    ratios = []
    for _ in range(9):
        start.record()
        torch.cuda._sleep(cycles)
        stop.record()
        stop.synchronize()
        ratios.append(worker.sample(1) / (start.elapsed_time(stop) / 1000))
    assert statistics.median(ratios) == pytest.approx(1, rel=0.1)  # with no wait it is 0.001


def test_torch_itself_reports_a_sync(need):
    need("torch")
    assert inprocess.metrics(*on_gpu(lambda x: x * x.sum().item()))["syncs"].value == 1
    assert inprocess.metrics(*on_gpu(lambda x: x * x.sum()))["syncs"].value == 0


def test_device_memory_is_that_of_the_call(need):
    need("torch")
    worker, entry = inprocess.bench(*on_gpu(lambda x: x.repeat(1024, 32)))
    worker.prepare(entry, Preparation())
    assert worker.inspect({}).metrics["memory"].value == pytest.approx(8 * 2**20, rel=0.3)


def test_running_out_of_memory_leaves_the_next_case_alone(need):
    need("torch")
    with pytest.raises(torch.OutOfMemoryError):
        inprocess.check(*on_gpu(lambda x: x.new_empty(2**42)))
    assert inprocess.wrong(*on_gpu(torch.sin)) == []


def test_the_device_is_busy_for_as_long_as_its_kernels_run(need):
    need("torch")
    cycles = 20_000_000
    twice = on_gpu(lambda x: (torch.cuda._sleep(cycles), torch.cuda._sleep(cycles), x)[2])
    worker, entry = inprocess.bench(*twice)
    worker.prepare(entry, Preparation())
    seconds, found = worker.sample(1), worker.inspect({}).metrics
    assert found["kernels"].value == 2
    assert found["device"].value == pytest.approx(seconds, rel=0.5)
    assert found["reserved"].value >= found["memory"].value


def test_work_on_another_stream_is_awaited(need):
    need("torch")
    stream = torch.cuda.Stream()

    def aside(x):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
        return x

    worker, entry = inprocess.bench(*on_gpu(aside))
    worker.prepare(entry, Preparation())
    worker.sample(1)
    assert stream.query()


def test_the_kernels_of_jax_are_seen(need):
    need("jax")
    found = inprocess.metrics(Workload(Dense(512, 512), (128, 512)), "jax.jit", "forward", "cuda")
    assert found["kernels"].value >= 1 and found["device"].value > 0
