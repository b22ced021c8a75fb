"""The exact work of a call: what the dispatcher sees of it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from ..framework import Counts
from . import attention, compiling

COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_UNWRITTEN = ("empty", "new_empty", "_unsafe_view")
_GATHERS = ("embedding", "index", "index_select", "gather")  # they read only what they return
_REDUCTIONS = ("norm", "softmax", "pool", "loss", "cum")
_UNKNOWN_FLOPS = ("rnn", "fft", "linalg", "transformer", "multi_head", "cdist", "trilinear")


def count(call: Callable[[], Any]) -> Counts:
    """Nothing compiles under a dispatch mode, so compiled code is counted as it was written."""
    with compiling.eagerly() as compiled, attention.choices() as kernels, _Counter() as seen:
        call()
    note = "counted before compiling" if compiled else ""
    return seen.tally.counts()._replace(note=note, attention=frozenset(map(str, kernels)))


class Tally:
    def __init__(self) -> None:
        self._operators = self._flops = self._traffic = 0
        self._opaque: set[str] = set()

    def add(self, func: Any, args: Sequence[Any], kwargs: Any, result: Any) -> None:
        self._operators += 1
        name = func.__name__.partition(".")[0]
        if getattr(func, "is_view", False) or name.startswith(_UNWRITTEN):
            return
        read, written = _tensors((args, kwargs)), _tensors(result)
        read = [*read[1:], *written] if name in _GATHERS else read
        self._traffic += sum(_elements(x) * x.element_size() for x in [*read, *written])
        if formula := flop_registry.get(getattr(func, "_overloadpacket", None)):
            self._flops += formula(*args, **kwargs, out_val=result)
        elif func.namespace != "aten" or any(word in name for word in _UNKNOWN_FLOPS):
            self._opaque.add(f"{func.namespace}::{name}")
        else:
            self._flops += _flops(func, name, read, written)

    def counts(self) -> Counts:
        return Counts(self._operators, self._flops, self._traffic, opaque=frozenset(self._opaque))


class _Counter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.tally = Tally()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and that takes a second

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_composite(func, _tensors((args, kwargs))):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        result = func(*args, **kwargs)
        if func.namespace != "profiler":
            self.tally.add(func, args, kwargs, result)
        return result


def is_composite(func: Any, tensors: Sequence[Any]) -> bool:
    """Autograd splits an operator such as `linear` into others, but inference mode skips that."""
    skipped = torch.is_inference_mode_enabled() or all(x.is_inference() for x in tensors)
    has_kernel = getattr(func, "has_kernel_for_dispatch_key", None)
    return bool(skipped and func.namespace == "aten" and has_kernel and has_kernel(COMPOSITE))


def _flops(func: Any, name: str, read: Sequence[Any], written: Sequence[Any]) -> int:
    """Of what torch has no formula for. Arithmetic counts as one operation for each element."""
    if "flash_attention_for_cpu" in name:
        backward = name.endswith("backward")
        query, key, value = read[backward : backward + 3]
        scores, depth = 2 * prod(query.shape[:-1]) * key.shape[-2], query.shape[-1]
        return scores * (3 * depth + 2 * value.shape[-1] if backward else depth + value.shape[-1])
    if name in ("mv", "addmv", "dot", "vdot"):
        return 2 * max(x.numel() for x in read)
    floats = [x.numel() for x in written if x.is_floating_point()]
    if name.startswith(("_foreach", "_fused")) and "copy" not in name:
        return sum(floats) or sum(x.numel() for x in read if x.is_floating_point())
    tags = {tag.name for tag in func.tags}
    if "pointwise" in tags and name != "clone":
        return sum(floats)
    reduces = "reduction" in tags or any(word in name for word in _REDUCTIONS)
    return read[0].numel() if reduces and read and read[0].is_floating_point() else 0


def _tensors(nest: Any) -> list[Any]:
    return [x for x in tree_leaves(nest) if isinstance(x, torch.Tensor)]


def _elements(x: Any) -> int:
    """An expanded dimension is read only once."""
    if x.layout != torch.strided or x.is_nested:
        return x.numel()
    return prod(size for size, stride in zip(x.shape, x.stride(), strict=True) if stride)
