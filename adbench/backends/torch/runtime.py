"""What a worker asks of torch, apart from steps."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import torch
from torch.autograd import DeviceType, profiler

from ...model.devices import Device
from ...model.profiles import Layer
from ...workloads import Case, data
from ...workloads.case import DTYPES
from ..framework import (
    Counts,
    Estimator,
    Kernel,
    LayerListener,
    NoGpu,
    NotCompiled,
    Operator,
    Runtime,
    Stack,
    Stall,
)
from ..step import Prepare, Step, Value, first_line
from . import accelerators, model, precision, steps  # noqa: F401 (so that a fork server has imported them)

_PROBES = ("counts", "recording", "syncs")  # they use private parts of torch, which may have gone
_UNSEEDED = torch.initial_seed()  # any other is the project's


class _Torch(Runtime):
    name_of_compiler = "torch.compile"
    counts_any_call = True
    lacks_rule = (
        "forward.(mode )?AD|derivative for .* is not implemented|once_differentiable|vmap"
        "|[Bb]atching rule|setup_context|[Dd]ouble backward|(functorch|torch.func) transforms"
    )

    def settle_server(self) -> None:
        for name in _PROBES:
            with suppress(ImportError, AttributeError):
                _probe(name)
        if "torch._inductor.compile_fx" in sys.modules:
            # Inductor hashes torch's source and tries out the C++ compiler, once in each process.
            with suppress(Exception):  # a worker meets the same fault, and reports it
                from torch._inductor import codecache, cpu_vec_isa

                codecache.torch_key()
                cpu_vec_isa.pick_vec_isa()

    def configure(self, device: Device, code: str, ordinary: bool) -> dict[str, str]:
        # The graph caches are keyed on the forward graph, in which a custom operator is only a
        # name. Compiled kernels are keyed on their source, so versions still share those.
        if device.is_gpu and _can_key_graphs_alone():
            # Inductor keys its autotuning on the tag as well, so each version would tune the same
            # kernels apart and could keep another choice for good. This keys the graphs alone.
            from torch._inductor import config

            config.unsafe_marked_cacheable_functions["adbench.version"] = code
            return {}
        if not find_spec("torch.compiler.config"):  # before torch 2.6, which caches no backward
            return {}
        import torch.compiler.config as settings

        if hasattr(settings, "cache_key_tag") and not settings.cache_key_tag.endswith(code):
            settings.cache_key_tag += code
        return {}

    def settings(self) -> dict[str, str]:
        switches = {
            "anomaly mode": torch.is_anomaly_enabled(),
            "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
            "deterministic cuDNN": torch.backends.cudnn.deterministic,
            "mkldnn": torch.backends.mkldnn.enabled,
        }
        return precision.settings() | {
            "threads of torch": str(torch.get_num_threads()),
            "dtype by default": str(torch.get_default_dtype()),
            **{name: "on" if is_on else "off" for name, is_on in switches.items()},
        }

    def seed(self) -> None:
        own = torch.initial_seed()
        torch.manual_seed(data.SEED if own == _UNSEEDED else own)

    def value(self, result: Any) -> Value | None:
        return model.value(result, copy=False) if isinstance(result, torch.Tensor) else None

    def waiter(self, result: Any) -> Callable[[Any], Any] | None:
        return accelerators.waiter()

    def accelerator(self) -> str:
        return accelerators.in_use()

    def may_use_tf32(self) -> bool:
        return torch.cuda.is_initialized() and precision.uses_tf32()

    def stop_autotuning(self) -> None:
        torch.backends.cudnn.benchmark = False

    def has_autotuned(self) -> bool:
        dynamo = sys.modules.get("torch._dynamo.utils")
        counts = dynamo.counters["inductor"] if dynamo else {}
        has_timed_kernels = any(n and key.startswith("benchmarking.") for key, n in counts.items())
        return has_timed_kernels or torch.backends.cudnn.benchmark

    def allocate(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def caveats(self) -> list[str]:
        dynamo = sys.modules.get("torch._dynamo.utils")
        skips = dynamo.counters["inductor"]["cudagraph_skips"] if dynamo else 0
        return ["torch.compile skipped a CUDA graph that was asked for"] if skips else []

    def threads(self) -> int:
        return torch.get_num_threads()

    def gpu_name(self) -> str:
        if torch.version.hip:
            raise NoGpu(f"torch {torch.__version__} is built for ROCm, which is not supported")
        if not torch.version.cuda:
            raise NoGpu(f"torch {torch.__version__} is a CPU-only wheel")
        try:
            return torch.cuda.get_device_name()
        except RuntimeError as error:
            raise NoGpu(f"torch cannot start CUDA ({first_line(error)})") from None

    def compilations(self) -> int:
        counts = _dynamo_counts()
        return counts["frames"] + counts["graphs"]

    def compile_seconds(self) -> float:
        dynamo = sys.modules.get("torch._dynamo.utils")
        spent = dynamo.compilation_time_metrics.items() if dynamo else ()
        return sum(sum(own) for name, own in spent if name.endswith(".compile_inner"))

    def recording(self) -> AbstractContextManager[list[Operator]]:
        return _probe("recording").recording()

    def generated(self) -> dict[str, dict[int, Kernel]]:
        return _probe("recording").generated()

    def graph_breaks(self) -> list[Stack]:
        return _probe("recording").graph_breaks()

    def count(self, call: Callable[[], Any], step: Step | None) -> Counts:
        return _probe("counts").count(call)

    def device_bytes(self) -> int:
        return torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0

    def watch_compiler(self) -> Callable[[], int]:
        before = _dynamo_counts()

        def graph_breaks() -> int:
            new = {key: count - before[key] for key, count in _dynamo_counts().items()}
            if not new["graphs"]:
                raise NotCompiled(
                    "torch.compile fell back to eager and compiled no graph: look for "
                    "torch.compiler.disable, set_stance or TORCHDYNAMO_DISABLE"
                )
            # Dynamo meets one break once for each function around it, so places are counted.
            reasons = torch._dynamo.utils.graph_break_reasons[before["breaks"] :]
            places = {(f.filename, f.lineno) for reason in reasons for f in reason.user_stack[-1:]}
            return len(places) + new["frames"] - new["compiled"]

        return graph_breaks

    def peak_memory(self, step: Step, device: Device) -> dict[str, int]:
        with self.allocations() as changes:
            step()
        peak = max(accumulate((size for _, size in changes), initial=0))
        return {"host_memory" if device.is_gpu else "memory": peak}

    @contextmanager
    def allocations(self, on_gpu: bool = False) -> Iterator[list[tuple[int, int]]]:
        device = DeviceType.CUDA if on_gpu else DeviceType.CPU
        found: list[tuple[int, int]] = []
        with profiler.profile(profile_memory=True, use_kineto=True) as profile:
            yield found
        found += _probe("recording").allocations(profile.kineto_results.events(), device)

    def find_layers(self, call: Callable[[], Any], listener: LayerListener) -> dict[str, Layer]:
        allocations = partial(self.allocations, torch.cuda.is_initialized())
        return _probe("layers").find(call, listener, allocations)

    def kernels(self, call: Callable[[], Any]) -> list[tuple[int, int]] | None:
        return _probe("recording").kernels(call) if torch.cuda.is_initialized() else None

    def gpu_memory(self, call: Callable[[], Any]) -> dict[str, int]:
        if not torch.cuda.is_initialized():
            return {}
        torch.cuda.empty_cache()  # of what set-up and autotuning have left
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        # A CUDA graph's pool was allocated when it was recorded.
        pools = (s["total_size"] for s in torch.cuda.memory_snapshot() if any(s["segment_pool_id"]))
        peak = torch.cuda.max_memory_allocated() - before + sum(pools)
        return {"memory": peak, "reserved": torch.cuda.max_memory_reserved()}

    def stalls(self, case: Case, prepare: Prepare) -> list[Stall]:
        return _probe("syncs").audit(case, prepare)

    def stalls_of_call(self, call: Callable[[], Any]) -> list[Stall]:
        return _probe("syncs").of_call(call)

    def estimator(self, computes_everything: bool) -> Estimator:
        return _probe("estimate").TorchEstimator(computes_everything)

    def matrix_product(self, device: Device, dtype: str, size: int) -> Callable[[], Any]:
        matrix = torch.rand(size, size, device=device.kind, dtype=getattr(torch, DTYPES[dtype]))
        wait = torch.cuda.synchronize if device.is_gpu else lambda: None
        return lambda: (matrix @ matrix, wait())


def _can_key_graphs_alone() -> bool:
    """From torch 2.8 on."""
    return hasattr(import_module("torch._inductor.config"), "unsafe_marked_cacheable_functions")


def _probe(name: str) -> Any:
    return import_module(f".{name}", __package__)


def _dynamo_counts() -> dict[str, int]:
    dynamo = sys.modules.get("torch._dynamo.utils")
    if dynamo is None:
        return dict.fromkeys(["graphs", "frames", "compiled", "breaks"], 0)
    return {
        "graphs": dynamo.counters["stats"]["unique_graphs"],
        "frames": dynamo.counters["frames"]["total"],
        "compiled": dynamo.counters["frames"]["ok"],
        "breaks": len(dynamo.graph_break_reasons),
    }


RUNTIME = _Torch()
