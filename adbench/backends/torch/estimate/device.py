"""Lets code that was written for a GPU run: every tensor is really on the CPU, and says that it is
where the code has put it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils import _device as default_device

from ....model.estimates import MOST_COMPUTED_FLOATS
from .. import syncs
from . import reading
from .memory import Values
from .shapes import A_SIZE, EVEN_ROUTING
from .state import Call, State, plain_tensors, tensors_in

GPU = torch.device("cuda", 0)
_CPU = torch.device("cpu")
_DESCRIBE = {"size", "dim", "stride", "numel", "is_floating_point", "is_contiguous", "__set__"}
_DESCRIBE |= {"untyped_storage", "__hash__", "__len__", "_parse_to", "device", "element_size"}
_MOVES = {"to", "cuda", "cpu", "type_as"}
_FROM_DATA = {"tensor", "as_tensor", "asarray"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


class NamesCuda(BaseException):
    """Every tensor was being counted, and now the case puts one on the GPU itself."""


class Device(syncs.Audit):
    def __init__(self, state: State) -> None:
        super().__init__()
        self.state, self.ignores_naming = state, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _DESCRIBE:
            return func(*args, **kwargs)
        if name == "get_device":
            return 0 if self.on_gpu(args[0]) else -1
        if name in _MOVES:
            return self._move(name, args, kwargs)
        if name == "type" and (legacy := _legacy_type(*args[1:2])):
            return self._move("to", (args[0], "cuda", legacy.dtype), {})
        if name == "pin_memory":
            return args[0]
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        if kwargs.get("device") is None and func in default_device._device_constructors():
            kwargs["device"] = default_device.CURRENT_DEVICE
        given = tensors_in(*args, *kwargs.values())
        call = Call(name, any(map(self.on_gpu, given)), self.destination(kwargs.get("device")))
        if call.destination:
            kwargs["device"] = _CPU
        if name in _FROM_DATA and args and (moved := self._from_data(call, args[0], kwargs)):
            return moved[0]
        if what := self.sync(name, args, kwargs, call.has_gpu_arguments, call.destination):
            self.record("sync", what)
        if self.state.counts_everything and call.destination is False:
            call.destination = None
        self._note_unknown_numbers(call, [*args, *kwargs.values()])
        with self.calling(call):
            if name in _READS and (values := self.state.values(args[0])) != Values.COMPUTED:
                return _READS[name](self.state, values, func, *args, **kwargs)
            with self._like_cudnn() if name in _RECURRENT else nullcontext():
                return func(*args, **kwargs)

    def on_gpu(self, x: Any) -> bool:
        return self.state.is_on_gpu(x)

    @contextmanager
    def calling(self, call: Call | None) -> Iterator[None]:
        thread = self.state.thread
        outer, thread.call = thread.call, call
        try:
            yield
        finally:
            thread.call = outer

    @contextmanager
    def reentered(self) -> Iterator[None]:
        """For the user's code that torch calls back, while this mode is set aside for its call."""
        is_on = self in torch.overrides._get_current_function_mode_stack()
        with self.calling(None), torch._C._EnableTorchFunction(), nullcontext() if is_on else self:
            yield

    def copy(self, x: Any, to_gpu: bool, options: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction(), self.calling(Call("to", destination=to_gpu)):
            return x.to(_CPU, copy=True, **options)

    def _attribute(self, func: Any, x: Any) -> Any:
        attribute = getattr(func.__self__, "__name__", "")
        if attribute in ("device", "is_cuda", "is_cpu") and self.on_gpu(x):
            return GPU if attribute == "device" else attribute == "is_cuda"
        return func(x)

    def destination(self, device: Any) -> bool | None:
        if device is None or device is GPU:
            return None if device is None else True
        if not isinstance(device, int) and torch.device(device).type != "cuda":
            return False if torch.device(device).type == "cpu" else None
        if self.state.counts_everything and not self.ignores_naming:
            raise NamesCuda
        if (device if isinstance(device, int) else torch.device(device).index) not in (None, 0):
            self.state.assume("all tensors are on one GPU")
        self.state.names_cuda = True
        return True

    def _move(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        x, state = args[0], self.state
        options = {key: kwargs.pop(key) for key in ["memory_format"] if key in kwargs}
        must_copy, other = kwargs.pop("copy", False), tensors_in(*args[1:], *kwargs.values())
        if other:
            device = other[0].device if other[0].is_meta or not self.on_gpu(other[0]) else GPU
            options["dtype"] = other[0].dtype
        elif name == "to":
            given = [kwargs.get("device"), *args[1:2]]
            device = next((d for d in given if isinstance(d, str | int | torch.device)), None)
            dtypes = [each for each in (*args[1:], kwargs.get("dtype")) if _is_dtype(each)]
            options |= {"dtype": dtypes[0]} if dtypes else {}
        else:
            device = name
        to_gpu, here = self.destination(device), self.on_gpu(x)
        if to_gpu is None or not plain_tensors(x):
            with self.calling(Call("to", here)):
                return x.to(_CPU if to_gpu else device, copy=must_copy, **options)
        is_left_behind = any(state.block(each).stays_on_host for each in plain_tensors(x))
        crosses = to_gpu != (here and not is_left_behind)
        if crosses and not (kwargs.get("non_blocking") or any(each is True for each in args[1:])):
            self.record("sync", f".{name}() between host and device")
        if crosses and state.counts_everything and here:
            state.note_copy(to_gpu)
            must_copy, crosses = must_copy or to_gpu, False
        if not crosses:
            with self.calling(Call("to", here)):
                return x.to(_CPU, copy=must_copy, **options)
        if x.requires_grad and torch.is_grad_enabled():
            return _Move.apply(x, self, to_gpu, options)
        return self.copy(x, to_gpu, options)

    def _from_data(self, call: Call, data: Any, kwargs: dict[str, Any]) -> list[Any]:
        """The result, if `torch.tensor` or its like would move a tensor or copy a large array."""
        if isinstance(data, np.ndarray) and data.dtype.kind == "f":
            is_copied = call.name == "tensor" or call.destination
            if (
                is_copied
                and data.size > MOST_COMPUTED_FLOATS
                and not self.state.computes_everything
            ):
                dtype = kwargs.get("dtype") or getattr(torch, data.dtype.name)
                if call.destination:
                    self.state.note_copy(to_gpu=True)
                    self.record("sync", f"{call.name}() on the device")
                with self.calling(call):
                    made = torch.empty(data.shape, dtype=dtype, device=kwargs.get("device"))
                return [made.requires_grad_(kwargs.get("requires_grad", False))]
        crosses = call.destination not in (None, call.has_gpu_arguments)
        if isinstance(data, torch.Tensor) and call.name != "tensor" and crosses:
            device = GPU if call.destination else _CPU
            return [self._move("to", (data, device, kwargs.get("dtype")), {})]
        return []

    def _note_unknown_numbers(self, call: Call, values: Any) -> None:
        for value in values:
            if isinstance(value, slice):
                bounds = value.start, value.stop, value.step
                is_unknown = (self.state.values(each) == Values.UNKNOWN for each in bounds)
                if any(is_unknown) or any(isinstance(each, reading.Unknown) for each in bounds):
                    self.state.doubt(A_SIZE)
            elif isinstance(value, list | tuple):
                self._note_unknown_numbers(call, value[:100])
            elif isinstance(value, reading.Unknown):
                call.has_unknown_arguments = True
                if not reading.takes_as_a_value(call.name, value):
                    self.state.doubt(A_SIZE)

    @contextmanager
    def _like_cudnn(self) -> Iterator[None]:
        """oneDNN's layer does not say how much it keeps for the reverse pass."""
        self.state.assume("cuDNN's recurrent layer keeps as much as its cells would one by one")
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            yield


class _Move(torch.autograd.Function):
    """Its gradient goes back to where the tensor came from."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Any, device: Device, to_gpu: bool, options: dict[str, Any]) -> Any:
        return device.copy(x, to_gpu, options)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        x, device, to_gpu, _ = inputs
        context.way_back = device, not to_gpu, {"dtype": x.dtype}

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _Move.apply(gradient, *context.way_back), None, None, None


def _legacy_type(given: Any = None) -> Any:
    """One such as `torch.cuda.FloatTensor`, if that or its name is given."""
    if isinstance(given, str) and given.startswith("torch.cuda."):
        return getattr(torch, given.removeprefix("torch.cuda."))
    return given if isinstance(given, type) and getattr(given, "is_cuda", False) else None


def _is_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype) or any(value is kind for kind in (float, int, bool))


def _numbers(state: State, values: Values, func: Any, x: Any) -> Any:
    if values == Values.ASSUMED:
        state.assume(EVEN_ROUTING)
        return func(x)
    if func.__name__ == "item" and x.numel() != 1:
        return func(x)  # which raises
    return reading.numbers(state, x, () if func.__name__ == "item" else x.shape)


def _array(state: State, values: Values, func: Any, *args: Any, **kwargs: Any) -> Any:
    if values == Values.ASSUMED:
        state.assume(EVEN_ROUTING)
    else:
        reading.note_array(state)
    return func(*args, **kwargs)


def _text(state: State, values: Values, func: Any, x: Any, spec: str = "", **kwargs: Any) -> str:
    if spec and not x.ndim:
        return format(math.nan if x.is_floating_point() else 0, spec)
    return f"tensor(not computed, size={tuple(x.shape)})"


_READS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["item", "tolist"], _numbers),
    **dict.fromkeys(["numpy", "__array__"], _array),
    **dict.fromkeys(["__repr__", "__format__"], _text),
}
