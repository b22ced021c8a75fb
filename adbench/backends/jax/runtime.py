"""What a worker asks of JAX, apart from steps."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

from ...model.devices import Device
from ...model.profiles import Layer
from ...workloads.case import DTYPES
from ..framework import Counts, LayerListener, NoGpu, NotCompiled, Operator, Runtime, Unavailable
from ..step import Step, Value, first_line, leaves
from . import layers, model, recording, steps  # noqa: F401 (so that a fork server has imported it)
from .deferred import Deferred
from .form import enable_x64

_SETTINGS = {
    "x64 mode": "jax_enable_x64",
    "debug_nans": "jax_debug_nans",
    "debug_infs": "jax_debug_infs",
    "disable_jit": "jax_disable_jit",
    "precision of JAX's products": "jax_default_matmul_precision",
}


class _Jax(Runtime):
    name_of_compiler = "JAX"
    lacks_rule = (
        "forward-mode autodiff|(Differentiation|Batching) rule .* not impl|support JVP|vmap"
    )
    memory_note = "estimated by XLA"

    def __init__(self) -> None:
        self._compilations, self._compile_seconds, self._inline = 0, 0.0, False
        jax.monitoring.register_event_duration_secs_listener(self._count)

    def settle_server(self) -> None:
        for name in ("jaxlib.mlir.dialects.mhlo", "jaxlib.mlir.dialects.builtin"):  # for lowering
            with suppress(ImportError):
                import_module(name)

    def configure(self, device: Device, code: str, ordinary: bool) -> dict[str, str]:
        if ordinary or device.threads > 1:
            return {}
        # XLA hands all but the tiniest programs to another thread. On one core that thread must
        # first be switched to, which costs some 20 us that an unpinned loop does not pay.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self._inline = True
        return {"dispatch": "inline"}

    def settings(self) -> dict[str, str]:
        found = {name: str(jax.config.values[key]) for name, key in _SETTINGS.items()}
        donated = recording.donations() if self._compilations else 0
        return found | {"donated buffers, each sparing a copy": str(donated)}

    def value(self, result: Any) -> Value | None:
        is_data = isinstance(result, jax.Array) and not jax.dtypes.issubdtype(
            result.dtype, jax.dtypes.extended
        )
        return model.value(result) if is_data else None

    def waiter(self, result: Any) -> Callable[[Any], Any] | None:
        arrays = [x for _, x in leaves(result, inner=model.children) if isinstance(x, jax.Array)]
        if isinstance(result, jax.Array) or (
            arrays and len(arrays) == len(jax.tree.leaves(result))
        ):
            return jax.block_until_ready
        if not (_has_started() and (self._compilations or jax.live_arrays())):
            return None
        if (
            jax.default_backend() == "gpu" and not self.accelerator()
        ):  # whose driver waits for all that has been queued
            return None
        if self._inline and jax.default_backend() == "cpu":
            return Deferred().wait
        # A benchmark may drop its result, or hide it in an object, while the device works on.
        return lambda result: jax.block_until_ready(jax.live_arrays())

    def accelerator(self) -> str:
        kind = jax.default_backend() if _has_started() else "cpu"
        is_nvidia = kind == "gpu" and "cuda" in jax.devices()[0].client.platform_version.lower()
        return "" if kind == "cpu" or is_nvidia else kind

    def may_use_tf32(self) -> bool:
        is_exact = jax.config.jax_default_matmul_precision in ("highest", "float32")
        return _has_started() and jax.default_backend() != "cpu" and not is_exact

    def threads(self) -> int | None:
        count = 0
        for thread in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # the thread has ended
                count += "XLAEigen" in thread.read_text()
        return count or None

    def gpu_name(self) -> str:
        try:
            return jax.devices("cuda")[0].device_kind
        except (RuntimeError, AssertionError) as error:  # with no plugin, a bare AssertionError
            cause = first_line(error) if find_spec("jax_plugins") else "its CUDA plugin is missing"
            raise NoGpu(f"JAX cannot start CUDA ({cause})") from None

    def compilations(self) -> int:
        return self._compilations

    def compile_seconds(self) -> float:
        return self._compile_seconds

    def keep_origins(self) -> None:
        # The cache's key leaves out files and lines, so it may hold those of another version.
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_traceback_in_locations_limit", -1)

    def recording(self) -> AbstractContextManager[list[Operator]]:
        if not hasattr(jax.profiler, "ProfileData"):
            raise Unavailable(f"JAX {jax.__version__} cannot list the operators of a call")
        return recording.recording()

    def find_layers(self, call: Callable[[], Any], listener: LayerListener) -> dict[str, Layer]:
        self.keep_origins()
        import_module("jax._src.compilation_cache").reset_cache()
        return layers.find(call, listener)

    def count(self, call: Callable[[], Any], step: Step | None) -> Counts | None:
        return recording.count(step.compiled()) if step and step.compiled else None

    def kernels(self, call: Callable[[], Any]) -> list[tuple[int, int]] | None:
        return recording.kernels(call) if self._is_on_gpu() else None

    def _is_on_gpu(self) -> bool:
        return bool(self._compilations) and jax.default_backend() == "gpu"

    def device_bytes(self) -> int:
        if self._inline or not (_has_started() and jax.live_arrays()):
            return 0
        return (jax.devices()[0].memory_stats() or {}).get("bytes_in_use", 0)

    def watch_compiler(self) -> Callable[[], None]:
        def check() -> None:
            if jax.config.jax_disable_jit:
                raise NotCompiled("jit is disabled, so JAX ran eagerly: look for jax_disable_jit")

        return check

    def peak_memory(self, step: Step, device: Device) -> dict[str, int]:
        # JAX's allocator has no peak that can be reset.
        return {"memory": step.memory()} if step.memory else {}

    def call_without_transfers(self, step: Step) -> None:
        with jax.transfer_guard("disallow"):
            step()

    def matrix_product(self, device: Device, dtype: str, size: int) -> Callable[[], Any]:
        precision = "tensorfloat32" if dtype == "tf32" else "highest"
        product = jax.jit(lambda x: jax.numpy.matmul(x, x, precision=precision))
        host = np.random.default_rng(0).random((size, size), np.float32)
        with enable_x64(dtype == "fp64"):
            matrix = jax.numpy.asarray(host, DTYPES[dtype])

        def call() -> Any:
            with enable_x64(dtype == "fp64"):
                return product(matrix).block_until_ready()

        return call

    def _count(self, event: str, seconds: float, **details: Any) -> None:
        self._compilations += event.endswith("/backend_compile_duration")  # cache hits too
        if event.startswith("/jax/core/compile/"):
            self._compile_seconds += seconds


def _has_started() -> bool:
    """Almost any other question would start a backend, which a CUDA case of torch's may lack."""
    return xla_bridge.backends_are_initialized()


RUNTIME = _Jax()
