"""What can be shown of the CUDA path on any machine."""

import sys
from unittest import mock

import jax
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from adbench import Conv, Dense, Workload
from adbench.backends import Options, prepare
from adbench.backends.framework import TORCH, NoGpu
from adbench.backends.jax import steps as jax_steps
from adbench.backends.jax.model import JaxModel
from adbench.backends.step import Program, leaves
from adbench.backends.torch import precision
from adbench.backends.torch.model import TorchModel
from adbench.engine import gpus, resources
from adbench.engine.servers import conditions
from adbench.model.api import ProcessSpec, ServerSpec
from adbench.model.devices import CPU, GPU
from adbench.model.failure import OutOfTime
from adbench.worker import timing
from adbench.workloads import Case, models

DENSE = Workload(Dense(2, 2), (128, 2))
CORE = [
    *(Workload(Dense(n, n), (128, n)) for n in (2, 20, 200, 2000)),
    *(Workload(Conv((3, 3), c, c), (128, c, 64, 64)) for c in (1, 3, 16, 64)),
    *(Workload(models.vgg16(), (batch, 3, 32, 32)) for batch in (1, 16, 64)),
]
WIDER = [
    Workload(models.lenet(), (2, 1, 28, 28)),
    Workload(models.transformer_block(8, 2), (2, 3, 8)),
]


def test_torch_waits_for_the_gpu_before_the_clock_stops(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: events.append("wait"))
    model = TorchModel(Case(DENSE, "cpu", "forward", "torch.eager"), Options())
    model.device = torch.device("cuda")
    step = model.step(Program(lambda: events.append("launch"), None))
    timing.elapsed(step.call, 1, clock=lambda: events.append("clock") or 0)
    assert events == ["clock", "launch", "wait", "clock"]


@pytest.mark.parametrize("backend", ["jax.jit", "jax.flat", "jax.nnx"])
@pytest.mark.parametrize("pass_", ["forward", "reverse"])
def test_jax_returns_only_when_every_result_is_ready(backend, pass_):
    step = prepare(Case(Workload(Dense(1000, 1000), (512, 1000)), "cpu", pass_, backend))
    step()
    assert all(array.is_ready() for array in jax.tree.leaves(step()))


@pytest.mark.parametrize("workload", CORE + WIDER, ids=str)
def test_every_jax_case_lowers_for_cuda_without_tf32(workload):
    for pass_ in ("forward", "reverse", *["jvp", "hvp", "per-sample"] * (workload in WIDER)):
        model = JaxModel(Case(workload, "cpu", pass_, "jax.jit"), Options())
        function, _, arguments, *_ = jax_steps.program(model, model.parameters, lambda tree: tree)
        with model.mode():
            text = jax.export.export(jax.jit(function), platforms=["cuda"])(
                *arguments
            ).mlir_module()
        products = [
            line
            for line in text.splitlines()
            if "hlo.dot_general" in line or "hlo.convolution" in line
        ]
        assert products
        assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func", "torch.flat", "functorch"])
@pytest.mark.parametrize("workload", [CORE[0], CORE[4], CORE[8], *WIDER], ids=str)
def test_every_tensor_of_a_torch_case_follows_the_requested_device(workload, backend):
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            seen.update(x.device.type for _, x in leaves((args, kwargs, result)) if x.numel())
            return result

    step = prepare(Case(workload, "cpu", "reverse", backend), Options(device="meta"))
    with Watch():
        step()
    assert seen == {"meta"}


@pytest.fixture
def switches(monkeypatch):
    monkeypatch.setattr(precision, "_OF_THE_PROJECT", {})
    yield lambda dtype, device="cuda": precision.set_for(
        Case(DENSE, device, "forward", "torch.eager", dtype)
    )
    precision.set_for(Case(DENSE, "cuda", "forward", "torch.eager"))


def test_tf32_is_off_unless_asked_for(switches):
    for dtype, allowed in [("tf32", True), ("fp32", False)]:
        switches(dtype)
        assert torch.backends.cuda.matmul.allow_tf32 is torch.backends.cudnn.allow_tf32 is allowed


@pytest.mark.parametrize(("device", "left"), [("cpu", "high"), ("cuda", "highest")])
def test_a_projects_precision_stays_readable_and_is_replaced_only_on_a_gpu(switches, device, left):
    torch.set_float32_matmul_precision("high")
    seen = precision.settings() | switches("fp32", device)
    assert (torch.get_float32_matmul_precision(), seen["tf32 in products"]) == (left, "on")


def test_a_gpu_worker_neither_preallocates_nor_falls_back(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    variables = conditions.of_server(ServerSpec(ProcessSpec(sys.executable, "cuda", True)))
    assert (variables["JAX_PLATFORMS"], variables["XLA_PYTHON_CLIENT_PREALLOCATE"]) == (
        "cuda,cpu",
        "false",
    )


def test_the_newer_tf32_switch_of_a_project_is_turned_off_too(switches):
    torch.backends.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "tf32"
    switches("fp32")
    assert not precision.uses_tf32()
    assert not torch.backends.cuda.matmul.allow_tf32  # Inductor reads it, and that can raise


def test_a_rocm_wheel_is_not_called_cpu_only(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(NoGpu, match="ROCm"):
        TORCH.runtime.gpu_name()


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    fake = tmp_path / "bin" / "nvidia-smi"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\necho 0, GPU-aa, Exclusive_Process\necho 1, GPU-bb, Default\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(fake.parent), prepend=":")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_gpu_is_locked_by_its_identity_however_it_is_named(two_gpus, monkeypatch):
    identities = []
    for visible in ("1,0", "GPU-b", "0"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        identities.append(gpus.visible()[0].identity)
    assert identities == ["GPU-bb", "GPU-bb", "GPU-aa"]
    monkeypatch.setattr(resources, "allowed", lambda: list(range(6)))
    monkeypatch.setattr(resources, "physical", str)

    def lease(visible, device=GPU):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return resources.lease(device, deadline=0)

    with lease("1"), lease("0"):
        with pytest.raises(OutOfTime), lease("GPU-bb"):
            pass
        with lease("0", CPU) as slots:
            assert len(slots) == 1


def test_exclusive_mode_is_no_obstacle_under_mps(two_gpus, tmp_path):
    assert [gpu.is_exclusive for gpu in gpus.visible()] == [True, False]
    (tmp_path / "control").touch()
    assert [gpu.is_exclusive for gpu in gpus.visible()] == [False, False]


def test_each_gpu_gets_a_slot_before_any_gets_another_and_an_exclusive_one_only_one(
    two_gpus, monkeypatch
):
    monkeypatch.setattr(resources, "allowed", lambda: list(range(8)))
    monkeypatch.setattr(resources, "physical", str)
    with resources.lease(GPU, 16) as slots:
        assert [slot.gpu.gpu.identity for slot in slots] == ["GPU-aa", *["GPU-bb"] * 3]
        assert slots[1].gpu is slots[2].gpu


def test_two_versions_share_their_autotuning_on_a_gpu_but_not_their_graphs():
    from torch._inductor import config

    tag, keys = torch.compiler.config.cache_key_tag, []
    for version in "ab":
        with config.patch(unsafe_marked_cacheable_functions={}):
            TORCH.runtime.configure(GPU, version, False)
            keys.append(repr(config.save_config_portable()))
    assert (torch.compiler.config.cache_key_tag, keys[0] == keys[1]) == (tag, False)


def test_a_recording_that_has_lost_a_kernel_gives_no_time():
    from adbench.backends.torch import recording

    def event(name, number):
        told = {"name": name, "correlation_id": number, "start_ns": number, "duration_ns": 5}
        return mock.Mock(**{f"{key}.return_value": value for key, value in told.items()})

    calls = [event("cudaLaunchKernel", 10), event("cuLaunchKernelEx", 20), event("cudaFree", 30)]
    kernels = [event("before the call", 1), event("gemm", 10), event("triton_add", 20)]
    assert recording.launched_by(calls, kernels) == [(10, 15), (20, 25)]
    assert recording.launched_by(calls, kernels[2:]) == []
