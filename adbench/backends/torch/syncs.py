"""Finds, on a CPU, the torch calls that would stall a GPU.

The model is built and run eagerly on `cpu:0`, which stands for the GPU: it works as `cpu` does but
compares unequal to it. Each tensor is followed, to know whether it would be on the host.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from adbench.backends import live_objects

from ...workloads import Case
from ..framework import Stall
from ..step import Prepare, leaves
from . import compiling, layers

_GPU = torch.device("cpu", 0)
_READS = {
    *("item", "tolist", "numpy", "cpu", "is_nonzero", "equal", "allclose"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__", "__contains__"),
    *("__array__", "__repr__", "__format__"),
    # The size of these results depends on the values.
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def audit(case: Case, prepare: Prepare) -> list[Stall]:
    """The stalls in one call, in order. One that happens twice is listed twice."""
    case = replace(case, backend="torch.eager", workload=case.workload.smallest())
    if case.hardware.is_gpu:
        return _on_gpu(prepare(case))
    follower = _Follower()
    for item in live_objects.instances(torch.Tensor):  # constants made on import stay on the host
        follower.host[item] = True
    # `autograd.grad` would hand itself to the mode, which then sees nothing of the backward pass.
    with follower, mock.patch.object(torch.autograd, "has_torch_function", lambda tensors: False):
        step = prepare(case, device=str(_GPU))
        step()  # a first call may fill caches
        follower.stalls.clear()
        step()
    return follower.stalls


def of_call(call: Callable[[], Any]) -> list[Stall]:
    """A plain call does not say which of its tensors would be on a device."""
    if torch.cuda.is_initialized():
        return _on_gpu(call)
    with compiling.eagerly(), _AllOnTheDevice() as follower, follower.on_module:
        call()
    return follower.stalls


class Audit(TorchFunctionMode):
    """Which calls wait for the GPU. A subclass says which tensors are on it."""

    def __init__(self) -> None:
        super().__init__()
        self.stalls: list[Stall] = []

    def on_gpu(self, x: Any) -> bool:
        raise NotImplementedError

    def sync(
        self, name: str, args: Any, kwargs: Any, from_gpu: bool, to_gpu: bool | None
    ) -> str | None:
        first = args[0] if args else None
        if name in ("__getitem__", "__setitem__"):
            return self._indexing(*args) if self.on_gpu(first) else None
        if name in _FROM_DATA:
            source = args[1] if name == "new_tensor" else first
            arrives = from_gpu if to_gpu is None else to_gpu
            return f"{name}() on the device" if arrives and not self.on_gpu(source) else None
        if name in ("to", "type_as", "copy_") and not kwargs.get("non_blocking"):
            here = self.on_gpu(first)
            there = self.on_gpu(args[1]) if name == "copy_" else to_gpu
            return f".{name}() between host and device" if there not in (None, here) else None
        sized_by_values = (name == "where" and len(args) + len(kwargs) == 1) or (
            name == "repeat_interleave"
            and isinstance(kwargs.get("repeats", args[:2][-1]), torch.Tensor)
            and "output_size" not in kwargs
        )
        if from_gpu and (name in _READS or sized_by_values):
            return "a tensor used as a condition" if name == "__bool__" else f"{name.strip('_')}()"
        return None

    def _indexing(self, tensor: Any, index: Any, *assigned: Any) -> str | None:
        number = bool(assigned) and not self.on_gpu(assigned[0]) and np.ndim(assigned[0]) == 0
        items = index if isinstance(index, tuple) else (index,)
        arrays = [
            x for x in items if isinstance(x, torch.Tensor | np.ndarray | list | range | tuple)
        ]
        for item in items:
            if isinstance(item, slice) and any(
                map(self.on_gpu, (item.start, item.stop, item.step))
            ):
                return "a slice bounded by a tensor"
        for item in arrays:
            if not isinstance(item, torch.Tensor):
                return "indexing by a Python list" if isinstance(item, list) else "a host index"
            if item.dtype in (torch.bool, torch.uint8):
                if not (number and len(arrays) == 1 and self.on_gpu(item)):  # else masked_fill
                    return "indexing by a mask"
            elif self.on_gpu(item) != bool(item.ndim):
                return "indexing by a CPU tensor" if item.ndim else "indexing by a 0-d tensor"
            elif number and item.ndim:
                return "assigning a number at tensor indices"
        if assigned and isinstance(assigned[0], torch.Tensor) and assigned[0].ndim:
            return None if self.on_gpu(assigned[0]) else "assigning a CPU tensor"
        return None

    def record(self, kind: str, what: str) -> None:
        if place := _caller():
            self.stalls.append(Stall(kind, what, *place))


class _Follower(Audit):
    def __init__(self) -> None:
        super().__init__()
        self.host = WeakIdKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(func, args)
        result = func(*args, **kwargs)
        tensors = [x for _, x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        from_gpu = any(map(self.on_gpu, tensors))
        to_gpu = self._destination(name, args, kwargs)
        if what := self.sync(name, args, kwargs, from_gpu, to_gpu):
            self.record("sync", what)

        if name == "new_tensor" or name in ("to", "cpu", "type_as"):
            result = result.view_as(result) if result is args[0] and to_gpu != from_gpu else result
        on_gpu = from_gpu if to_gpu is None else to_gpu
        for _, x in leaves(result):
            if isinstance(x, torch.Tensor) and not any(x is given for given in tensors):
                if not on_gpu:
                    self.host[x] = True
                # One number on the host is passed to a kernel by value, which costs nothing.
                if (
                    not on_gpu
                    and x.ndim
                    and (not tensors or (from_gpu and name not in ("to", "cpu")))
                ):
                    self.record("host tensor", f"torch.{name}")
        return result

    def _attribute(self, func: Any, args: Any) -> Any:
        attribute, result = getattr(func.__self__, "__name__", ""), func(*args)
        if attribute == "device" and result.type == "cpu":
            return _GPU if self.on_gpu(args[0]) else torch.device("cpu")
        if attribute == "data" and len(args) == 2 and self.on_gpu(args[1]):
            self.host.pop(args[0], None)  # how Module.to moves a parameter
        elif isinstance(result, torch.Tensor) and not self.on_gpu(args[0]):
            self.host[result] = True
        return result

    def on_gpu(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x not in self.host

    def _destination(self, name: str, args: Any, kwargs: Any) -> bool | None:
        """Whether the call asks for the GPU, or None if it names no device."""
        if name == "cpu":
            return False
        asked = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
        for target in asked:
            if isinstance(target, torch.Tensor):
                return self.on_gpu(target)
            if isinstance(target, str | torch.device):
                return torch.device(target) == _GPU
        return None


class _AllOnTheDevice(Audit):
    """Except the plain attributes of modules, which `Module.to` leaves on the host. It changes
    nothing that the call sees, since a test may go on to check its results."""

    def __init__(self) -> None:
        super().__init__()
        self._left_behind: dict[int, Any] = {}
        self.on_module = modules.register_module_forward_pre_hook(self._note_attributes)

    def _note_attributes(self, module: Any, arguments: Any) -> None:
        self._left_behind |= {id(x): x for x in layers.plain_attributes(module)}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("to", "type_as") and id(args[0]) in self._left_behind:
            given = [*args[1:], (kwargs or {}).get("device")]
            if any(isinstance(each, str | torch.device | torch.Tensor) for each in given):
                self.record("sync", f".{name}() between host and device")
        elif name not in _FROM_DATA and (what := self.sync(name, args, kwargs or {}, True, None)):
            self.record("sync", what)
        return func(*args, **(kwargs or {}))

    def on_gpu(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor)


def _on_gpu(step: Callable[[], Any]) -> list[Stall]:
    """On a real GPU, torch itself warns of most syncs."""
    stalls = []

    def record(message: Warning | str, *details: Any) -> None:
        if "synchronizing CUDA operation" in str(message) and (place := _caller()):
            stalls.append(Stall("sync", "a synchronizing call", *place))

    step()
    with warnings.catch_warnings(action="always"), _sync_warnings():
        warnings.showwarning = record  # type: ignore[assignment]
        step()
    return stalls


@contextmanager
def _sync_warnings() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("warn")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _caller() -> tuple[str, int] | None:
    """The innermost line that belongs to neither torch nor the harness, within the step."""
    frame: Any = sys._getframe()
    while frame and frame.f_code not in (audit.__code__, of_call.__code__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        ours = package in ("adbench", "adbench_under_test")
        if not ours and package != "torch" and package not in sys.stdlib_module_names:
            return str(Path(frame.f_code.co_filename)), frame.f_lineno
        frame = frame.f_back
    return None
