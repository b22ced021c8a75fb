"""Stand-ins for `torch.cuda`, which describe one A100, and for what loads weights and data."""

import copy
import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch

from .memory import Values, allocated, untouched
from .state import State

_CAPACITY, _CUDA = 80 * 2**30, torch.device("cuda")
_PROPERTIES = SimpleNamespace(
    name="NVIDIA A100 (estimated)",
    major=8,
    minor=0,
    total_memory=_CAPACITY,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=166912,
    shared_memory_per_multiprocessor=167936,
    warp_size=32,
    clock_rate=1410000,
    memory_clock_rate=1593000,
    memory_bus_width=5120,
    L2_cache_size=40 * 2**20,
    is_integrated=0,
)
_DO_NOTHING = (
    *("init", "synchronize", "empty_cache", "set_device", "set_rng_state", "set_rng_state_all"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "manual_seed", "manual_seed_all"),
    *("set_stream", "set_sync_debug_mode", "ipc_collect"),
)


class _Queue:
    """A stream or an event. All work is done at once, so there is nothing to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> "_Queue":
        return self

    def __exit__(self, *details: object) -> None:
        pass

    def record_event(self, event: Any = None) -> "_Queue":
        return event or _Queue()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def elapsed_time(self, other: Any) -> float:
        return 1.0

    wait = wait_stream = wait_event = record = synchronize = __init__


def pretend(state: State) -> None:
    def constant(value: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: value

    def in_use(*args: Any, **kwargs: Any) -> int:
        blocks = list(state.ledger.blocks.values())
        return sum(allocated(block.nbytes) for block in blocks if block.on_gpu)

    answers: dict[str, Any] = {
        **dict.fromkeys(_DO_NOTHING),
        **{"is_available": True, "is_bf16_supported": True, "device_count": 1},
        **{"current_device": 0, "is_current_stream_capturing": False},
        **{"get_device_properties": _PROPERTIES, "get_device_name": _PROPERTIES.name},
        **{"get_device_capability": (8, 0), "mem_get_info": (_CAPACITY, _CAPACITY)},
        **{"get_rng_state": torch.zeros(16, dtype=torch.uint8), "get_rng_state_all": []},
        **{"current_stream": _Queue(), "default_stream": _Queue()},
        **{"current_device_index": 0, "set_device_index": None, "current_accelerator": _CUDA},
        **{"stream": nullcontext(), "device": nullcontext(), "device_of": nullcontext()},
    }
    functions = {name: constant(value) for name, value in answers.items()}
    for name in ("memory_allocated", "memory_reserved"):
        functions |= {name: in_use, f"max_{name}": in_use}
    for name, function in (functions | {"Stream": _Queue, "Event": _Queue}).items():
        for module in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
            if hasattr(module, name):
                setattr(module, name, function)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, constant(None))
    torch.Tensor.record_stream = constant(None)
    _replace_generators()
    _follow_resizing(state)


def _follow_resizing(state: State) -> None:
    """FSDP frees a storage by resizing it. A mapping stays as it is, and only its count changes."""
    resize, size = torch.UntypedStorage.resize_, torch.UntypedStorage.size

    def resize_(storage: Any, nbytes: int) -> Any:
        block = state.ledger.blocks.get(storage._cdata)
        if not block or storage.resizable() or nbytes > storage.nbytes():
            resize(storage, nbytes)
        if block:
            state.ledger.resize(block, nbytes)
        return storage

    def counted_size(storage: Any) -> int:
        block = state.ledger.blocks.get(storage._cdata)
        return block.nbytes if block else size(storage)

    torch.UntypedStorage.resize_, torch.UntypedStorage.size = resize_, counted_size


def _replace_generators() -> None:
    real = torch.Generator

    class AnyGenerator(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

    class Generator(real, metaclass=AnyGenerator):  # type: ignore[misc,valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return real("cpu")

    torch.Generator = Generator


def load_data_in_this_process() -> None:
    """A batch from a worker process would not say which of its values were computed."""
    iterate = torch.utils.data.DataLoader.__iter__

    def without_workers(loader: Any) -> Any:
        twin = copy.copy(loader)
        vars(twin).update(num_workers=0, timeout=0, persistent_workers=False)
        return iterate(twin)

    torch.utils.data.DataLoader.__iter__ = without_workers


def note_compiled_calls(state: State) -> None:
    """A compiler plans memory anew, so a case that calls compiled code has no estimate."""

    def noting(function: Any) -> Any:
        @wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            state.has_compiled = True
            return function(*args, **kwargs)

        return noted

    def compile_(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
        if model is None:
            return lambda own: compile_(own, disable=disable)
        if disable or not isinstance(model, torch.nn.Module):
            return model if disable else noting(model)
        twin = copy.copy(model)
        vars(twin).update(forward=noting(model.forward), _orig_mod=model)
        return twin

    torch.compile = compile_


def map_checkpoints(state: State, names_gpu: Callable[[Any], bool | None]) -> None:
    """`torch.load` and safetensors map their files, whose large tensors are then never read."""
    load = torch.load

    @wraps(load)
    def mapping_load(f: Any, *args: Any, **options: Any) -> Any:
        is_whole_file = hasattr(f, "fileno") and isinstance(getattr(f, "name", 0), str)
        path = f.name if is_whole_file and f.tell() == 0 else f
        if isinstance(path, str | os.PathLike) and zipfile.is_zipfile(path):
            f, options = os.fspath(path), options | {"mmap": True}
        return load(f, *args, **options)

    def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
        if shared:
            return real_from_file(filename, shared, nbytes)
        with open(filename, "rb") as file, torch._C.DisableTorchFunction():
            return untouched(nbytes, file.fileno())

    def onto_gpu(storage: Any, location: str) -> Any:
        if not names_gpu(location):
            return None
        state.note_copy(to_gpu=True)
        known = state.ledger.blocks.get(storage._cdata)
        state.ledger.put_on_gpu(known or state.new_block(storage, Values.COMPUTED, True))
        return storage

    real_from_file = torch.UntypedStorage.from_file
    torch.load, torch.UntypedStorage.from_file = mapping_load, staticmethod(from_file)
    torch.serialization.register_package(15, lambda storage: None, onto_gpu)  # before CUDA's own
