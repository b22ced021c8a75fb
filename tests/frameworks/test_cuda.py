"""The checks that need a GPU. `pytest -m cuda`. Those that can also run on the CPU do,
so that a wrong key or a wrong expectation shows without a GPU."""

import statistics
import sys
from functools import cache

import inprocess
import pytest
import torch

from adbench import Conv, Custom, Dense, Workload
from adbench.backends import BACKENDS
from adbench.engine import devices
from adbench.model.api import Preparation
from adbench.model.specs import Setup
from adbench.workloads import models

ON_A_GPU = [
    pytest.mark.cuda,
    pytest.mark.skipif(not devices.has_driver(), reason=devices.NO_DRIVER),
]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_A_GPU)]
on_both = pytest.mark.parametrize("device", DEVICES)
on_a_gpu = pytest.mark.parametrize("device", DEVICES[1:])
ON_GPU = [name for name, backend in BACKENDS.items() if "cuda" in backend.devices]


@cache
def problem(framework):
    return devices.gpu_problems(Setup(sys.executable, "suites"), [framework]).get(framework)


@pytest.fixture
def need(device):
    return lambda framework: device == "cuda" and (why := problem(framework)) and pytest.skip(why)


def case(body, device):
    return Workload(Custom("f", torch=lambda: body), (8, 8)), "torch.eager", "forward", device


def measured(*case):
    """A sample, and the other figures, as `compare` takes them."""
    with inprocess.prepared(*case) as (worker, _):
        return worker.sample(1), worker.inspect({}).metrics


@on_a_gpu  # test_conformance.py does this on the CPU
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
def test_every_backend_is_right_on_the_gpu(need, workload, backend, pass_, device):
    need(BACKENDS[backend].framework.name)
    assert inprocess.wrong(workload, backend, pass_, device) == []


@on_a_gpu
def test_a_kernel_of_known_length_is_timed_at_that_length(need, device):
    need("torch")
    cycles = 50_000_000
    worker, entry = inprocess.bench(*case(lambda x: (torch.cuda._sleep(cycles), x)[1], device))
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


@on_both
def test_a_sync_is_counted(need, device):
    need("torch")
    assert inprocess.metrics(*case(lambda x: x * x.sum().item(), device))["syncs"].value == 1
    assert inprocess.metrics(*case(lambda x: x * x.sum(), device))["syncs"].value == 0


@on_both
def test_memory_is_that_of_the_call_whatever_jax_has_done_before(need, device):
    need("torch"), need("jax")
    measured(Workload(Dense(2048, 2048), (128, 2048)), "jax.jit", "forward", device)
    _, found = measured(*case(lambda x: x.repeat(1024, 32), device))
    assert found["memory"].value == pytest.approx(8 * 2**20, rel=0.3)


@on_both
def test_running_out_of_memory_leaves_the_next_case_alone(need, device):
    need("torch")
    with pytest.raises(RuntimeError, match="memory"):
        inprocess.check(*case(lambda x: x.new_empty(2**50), device))
    assert inprocess.wrong(*case(torch.sin, device)) == []


@on_a_gpu
def test_the_device_is_busy_for_as_long_as_its_kernels_run(need, device):
    need("torch")
    cycles = 20_000_000
    twice = case(lambda x: (torch.cuda._sleep(cycles), torch.cuda._sleep(cycles), x)[2], device)
    seconds, found = measured(*twice)
    assert found["kernels"].value == 2
    assert found["device"].value == pytest.approx(seconds, rel=0.5)
    assert found["reserved"].value >= found["memory"].value


@on_a_gpu
def test_work_on_another_stream_is_awaited(need, device):
    need("torch")
    stream = torch.cuda.Stream()

    def aside(x):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
        return x

    worker, entry = inprocess.bench(*case(aside, device))
    worker.prepare(entry, Preparation())
    worker.sample(1)
    assert stream.query()


@on_both
def test_the_work_of_jax_is_seen(need, device):
    need("jax")
    _, found = measured(Workload(Dense(512, 512), (128, 512)), "jax.jit", "forward", device)
    keys = ["memory", "operators", *(["kernels", "device"] if device == "cuda" else [])]
    assert [key for key in keys if not found[key].value] == []


LIBRARY = """
import torch
def work(x):
    return [x @ x for _ in range({})][0]
"""


@pytest.fixture
def slowed(project, device):
    """Two commits, of which the second does 30 times the work."""
    ones = f"torch.ones(512, 512, device={device!r})"
    project.write("tests/test_a.py", f"import lib, torch\ndef test_it():\n    lib.work({ones})\n")
    project.write("run.py", f"import lib, torch\nprint(lib.work({ones}).sum())\n")
    for times in (1, 30):
        project.write("lib.py", LIBRARY.format(times)).commit()
    return project


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("source", ["--stmt", "--tests"])
def test_a_call_with_no_benchmark_gets_its_time_memory_and_ordinary_process(
    need, slowed, source, device
):
    need("torch")
    setup = ["--setup", f"import lib, torch; x = torch.ones(512, 512, device={device!r})"]
    flags = [*setup, "--stmt", "lib.work(x)"] if source == "--stmt" else ["--tests", "tests"]
    backwards = ["HEAD", "HEAD~1"]  # since a slower row needs no ordinary process
    result = slowed.json("compare", *backwards, *flags, "--device", device, "--no-explain")
    row = next(row for name, row in result.rows.items() if name.startswith("lib.work"))
    assert (row["verdict"], row["metrics"]["memory"]["verdict"]) == ("faster", "faster")
    assert row["metrics"]["plain"]["ratio"] < 0.5


@pytest.mark.slow
@on_both
def test_a_command_and_a_profile_use_the_device(need, slowed, device):
    need("torch")
    result = slowed.json("profile", "--command", "python run.py", "--device", device)
    assert result.rows["python run.py"]["current"] > 0
    width = 512 if device == "cpu" else 2048
    setup = f"import torch; net = torch.nn.Sequential(torch.nn.Linear({width}, {width}), torch.nn.ReLU()).to({device!r}); x = net[0].weight"
    (row,) = slowed.json(
        "profile", "--setup", setup, "--stmt", "net(x)", "--device", device
    ).rows.values()
    assert row["layers"][0]["name"] == "0" and row["layers"][0]["forward"] > row["current"] / 2


@pytest.mark.slow
@on_both
def test_asv_run_pairs_a_commit(need, project, device):
    need("torch")
    suite = f"from adbench import *\nclass S(Suite):\n    backends, passes, devices = ['torch.eager'], ['forward'], [{device!r}]\n    workloads = [Workload(Dense(8, 8), (8, 8))]\n"
    project.write("suites/s.py", suite).commit()
    project.commit()
    assert project.asv("run").status == 0
    (row,) = project.json("report").rows.values()
    assert (row["paired"], row["answer"], f"/{device}/" in row["name"]) == (True, "same", True)
