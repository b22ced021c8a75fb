"""The frameworks, as values that exist without their framework."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from ..model.devices import Device
from ..model.estimates import Kind
from ..model.profiles import Frame as Frame
from ..model.profiles import Layer
from ..workloads import Case
from .step import Prepare, Step, Value


class Stall(NamedTuple):
    kind: str  # "sync", or "host tensor" for one made on the CPU whatever the model's device
    what: str
    file: str
    line: int


Stack = tuple[Frame, ...]  # innermost first


class Operator(NamedTuple):
    """One run of an operator or kernel. Times are those of `time.time_ns`."""

    name: str
    shapes: str
    form: str  # dtypes and layout
    start: int
    end: int
    stacks: tuple[Stack, ...] = ()  # of what was compiled into it
    forward: tuple[int, int] | None = None  # when its forward ran, and when its backward began
    records: int = 0  # events that the profiler made of it, each at a cost
    on_device: int = 0  # nanoseconds of its kernels on a GPU
    inner: int = 0  # nanoseconds of it that belong to other operators
    is_kernel: bool = False  # its times are those of a GPU, and not of the host
    waiting: int = 0  # nanoseconds of it in which the host waited for a GPU


class Kernel(NamedTuple):
    """What one line of a compiler's generated Python calls."""

    name: str
    stacks: tuple[Stack, ...]
    is_reverse: bool = False


class LayerListener(Protocol):
    """Is told whenever a call enters or leaves a layer."""

    def enter(self, path: str, is_reverse: bool = False) -> None: ...
    def leave(self) -> None: ...


class Counts(NamedTuple):
    operators: int
    flops: int
    traffic: int  # bytes read and written
    note: str = ""  # what the counts are of
    opaque: frozenset[str] = frozenset()  # operators whose inner work could not be counted
    attention: frozenset[str] = frozenset()  # the kernels that CUDA would choose for that


class Held(NamedTuple):
    """One allocation on a GPU."""

    size: int
    kind: Kind
    layer: str | None
    stack: Stack


class Usage(NamedTuple):
    """What one call would do on a GPU."""

    levels: list[int]  # bytes, before the call and after each allocation or release
    held: list[Held]  # at the peak
    classes: dict[str, str]  # of the layers
    counts: Counts
    syncs: list[Stall]
    copies: list[Stall]
    assumptions: list[tuple[str, Stack]]
    counts_everything: bool  # the case never names CUDA


class Estimator(Protocol):
    """Runs a framework's code as on a GPU, without computing or storing its large arrays."""

    def compute_only_small_tensors(self) -> None:
        """A unit test is computed whole, as far as the call that is estimated."""

    def note_host_arguments(self) -> None:
        """A test gives the call no tensor on the GPU. Unless the call uses the GPU itself, all
        tensors then count, even if an import or another part of the test has named CUDA."""

    def forget_values(self, array: Any) -> None: ...

    def ignoring_values(self) -> AbstractContextManager[None]:
        """For adbench's own reading of an array, on whose values nothing depends."""

    def first_call(self, call: Callable[[], Any], names_cuda: bool) -> bool:
        """False if the call has named CUDA, though neither its set-up nor the caller did. The case
        must then be set up again in a new process."""

    def second_call(self, call: Callable[[], Any]) -> Usage: ...

    def doubts(self) -> list[tuple[str, Stack]]:
        """What has depended on values that were not computed, since the process began."""

    def has_run_operators(self) -> bool: ...

    def has_run_compiled_code(self) -> bool: ...


class NoGpu(Exception):
    """The framework cannot use a GPU. The message is the cause."""


class Unavailable(Exception):
    """This release of the framework cannot give a figure. The message says which."""


class Runtime:
    """What a worker asks of its framework, apart from steps. The defaults suit no framework."""

    name_of_compiler = ""
    memory_note = ""
    counts_any_call = False  # `count` needs no step
    lacks_rule = "$^"  # matches the errors by which it says that it cannot differentiate so

    def settle_server(self) -> None:
        """Does once, before forking, what every worker would. It may start no thread."""

    def configure(self, device: Device, code: str, ordinary: bool) -> dict[str, str]:
        """Sets up a new worker, and returns what it should record about that.

        `code` identifies whatever a compile cache could otherwise mistake for another version's.
        An `ordinary` process keeps the framework's own ways. This may be called more than once.
        """
        return {}

    def settings(self) -> dict[str, str]:
        """The switches that bear on time. Each name begins like the word by which code sets it."""
        return {}

    def seed(self) -> None:
        """Seeds the framework's global generator, if it has one."""

    def stop_autotuning(self) -> None:
        """Where its choices last for one process only, and so would differ between two."""

    def has_autotuned(self) -> bool:
        """Whether this process has picked GPU kernels by timing them, and not from a cache."""
        return False

    def allocate(self, size: int) -> Any:
        """So many bytes on the host, where the framework may have an allocator of its own."""

    def caveats(self) -> list[str]:
        """What a reader should know of the calls so far."""
        return []

    def value(self, result: Any) -> Value | None:
        """The result on the host, if it is one of the framework's arrays."""
        return None

    def waiter(self, result: Any) -> Callable[[Any], Any] | None:
        """What waits for results like this one, if they may be returned before they are ready."""
        return None

    def accelerator(self) -> str:
        """The kind of device that it is using, unless NVIDIA's driver runs that."""
        return ""

    def may_use_tf32(self) -> bool:
        """Whether the calls so far may have rounded the factors of float32 products to TF32."""
        return False

    def threads(self) -> int | None:
        """The size of the thread pool, where that can be seen."""
        return None

    def gpu_name(self) -> str:
        raise NoGpu("it runs on the CPU alone")

    def compilations(self) -> int:
        """A running count of what this process has compiled."""
        return 0

    def compile_seconds(self) -> float:
        """A running total of the time spent tracing and compiling."""
        return 0

    def keep_origins(self) -> None:
        """From here on, compiled code must know the lines that it came from."""

    def recording(self) -> AbstractContextManager[list[Operator]]:
        """The list holds the operators that ran, once the block has ended."""
        return nullcontext([])

    def allocations(self, on_gpu: bool = False) -> AbstractContextManager[list[tuple[int, int]]]:
        """Once the block has ended, the list holds when and by how many bytes the framework's own
        allocator changed what it holds on the host, or on the GPU."""
        return nullcontext([])

    def find_layers(self, call: Callable[[], Any], listener: LayerListener) -> dict[str, Layer]:
        """The modules that the call runs, by their paths. From here on the
        listener hears of them, and compiled operators have them in their stacks."""
        return {}

    def generated(self) -> dict[str, dict[int, Kernel]]:
        """The Python files that the compiler has written, with the kernel that each line calls."""
        return {}

    def graph_breaks(self) -> list[Stack]:
        return []

    def count(self, call: Callable[[], Any], step: Step | None) -> Counts | None:
        """The exact work of one call, where the framework can tell."""
        return None

    def kernels(self, call: Callable[[], Any]) -> list[tuple[int, int]] | None:
        """When each kernel and copy of the call ran on the GPU, if the framework is using that."""
        return None

    def gpu_memory(self, call: Callable[[], Any]) -> dict[str, int]:
        """Peak bytes of the call under "memory", and of the allocator under "reserved"."""
        return {}

    def device_bytes(self) -> int:
        """What arrays now hold on a GPU."""
        return 0

    def watch_compiler(self) -> Callable[[], int | None]:
        """Called before a compiling backend's first call. The result is called after it, raises
        NotCompiled if the step ran eagerly, and returns the graph breaks where there can be any."""
        return lambda: None

    def peak_memory(self, step: Step, device: Device) -> dict[str, int]:
        """Bytes, under "memory" for the case's device and "host_memory" beside a GPU. What is left
        out comes from `gpu_memory`."""
        raise NotImplementedError

    def stalls(self, case: Case, prepare: Prepare) -> list[Stall] | None:
        """The calls that would stall a GPU, where they can be found."""
        return None

    def stalls_of_call(self, call: Callable[[], Any]) -> list[Stall] | None:
        """The same for a plain call, whose tensors are all taken to be on the device."""
        return None

    def call_without_transfers(self, step: Step) -> None:
        """Calls the step, and raises if the framework sees it move data between host and device."""
        step()

    def estimator(self, computes_everything: bool) -> Estimator:
        """It is in force for the rest of the process."""
        raise NotImplementedError

    def matrix_product(self, device: Device, dtype: str, size: int) -> Callable[[], Any]:
        """A square product of 2 * size**3 operations, which waits for the device."""
        raise NotImplementedError


class NotCompiled(Exception):
    """A compiling backend ran eagerly."""


@dataclass(frozen=True)
class Framework:
    name: str  # of its folder here
    eager: str  # the backend against which its other backends are checked
    packages: tuple[str, ...]  # without which it cannot run
    modules: tuple[str, ...]  # that a fork server imports
    libraries: tuple[str, ...]  # whose versions are recorded
    variables: tuple[str, ...] = ()  # prefixes of the variables that it may read on import

    @property
    def runtime(self) -> Runtime:
        """Imports the framework."""
        return (
            import_module(f".{self.name}.runtime", __package__).RUNTIME if self.eager else Runtime()
        )


_OF_NATIVE_CODE = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NPY_", "ONEDNN_", "DNNL_")
_OF_CUDA = ("CUDA_", "CUBLAS", "CUDNN_", "NVIDIA_", "TRITON_")
_OF_TORCH = ("TORCH", "PYTORCH", "ATEN_", "THP_", "LRU_CACHE", *_OF_NATIVE_CODE, *_OF_CUDA)
_OF_JAX = ("JAX_", "FLAX_", "XLA_", "TF_", "PJRT_", *_OF_NATIVE_CODE, *_OF_CUDA)
TORCH = Framework("torch", "torch.eager", ("torch",), ("torch",), ("torch",), _OF_TORCH)
JAX = Framework(
    "jax", "jax.jit", ("jax",), ("jax", "flax.linen"), ("jax", "jaxlib", "flax"), _OF_JAX
)
NUMPY = Framework("numpy", "numpy", (), ("numpy",), (), _OF_NATIVE_CODE)
PYTHON = Framework("python", "", (), (), (), (*TORCH.variables, *JAX.variables))  # any, or none
FRAMEWORKS = {framework.name: framework for framework in (TORCH, JAX, NUMPY, PYTHON)}


def imported_runtimes() -> list[Runtime]:
    return [framework.runtime for name, framework in FRAMEWORKS.items() if sys.modules.get(name)]


def keep_origins() -> None:
    """Also for a framework that a plain call has yet to import."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    for runtime in imported_runtimes():
        runtime.keep_origins()
