"""Runs each operator: small ones really, and large ones only as far as their results' shapes."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ....model.estimates import MOST_COMPUTED_FLOATS, MOST_COMPUTED_INTEGER_BYTES
from .. import counts
from . import reading, shapes, temporaries
from .memory import Values, untouched
from .shapes import NoShapeRule, Result
from .state import State, tensors_in

aten = torch.ops.aten

_FEW_ELEMENTS = 2**14  # past the limits on what is stored, only tensors so small are computed
_MOST_STORED_FOR_FLOATS, _MOST_STORED = 2**28, 2**30
_MOST_FLOPS = 2**27
_MOST_EXPERTS = 1024

_ONLY_DESCRIBE = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift_fresh"}
_TAKE_HOST_TENSORS = {"copy_", "_foreach_copy_", "index", "index_put", "index_put_"}
_TAKE_HOST_TENSORS |= {"_index_put_impl_", "_pack_padded_sequence", "_ctc_loss"}
_OVERWRITE = {"zero_", "fill_", "copy_", "normal_", "uniform_", "random_"}
_TAKE_ONLY_A_SHAPE = {"empty_like", "zeros_like", "ones_like", "full_like", "rand_like"}
_TAKE_ONLY_A_SHAPE |= {"randn_like", "new_empty", "new_zeros", "new_ones", "new_full"}
# torch's own C++ does these in place, except under a dispatch mode such as this one.
_USUALLY_IN_PLACE = {"add", "scatter", "scatter_add", "index_add", "index_put", "masked_scatter"}
_OUTSIDE_THE_REVERSE_PASS = ("linear", "scaled_dot_product_attention")
_CHOICES = {aten.topk.default: 1, aten.max.dim: 1, aten.argmax.default: 0}  # the indices' place


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and that takes a second

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if any(kind.__torch_dispatch__ != torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # the subclass runs operators on the tensors that it wraps
        if not hasattr(func, "_schema"):
            raise NoShapeRule(func.name())
        tracer = sys.gettrace()
        sys.settrace(None)  # an observer of the project's lines would slow all this threefold
        try:
            with torch._C.DisableTorchFunction():
                return self._dispatch(func, args, kwargs or {})
        finally:
            sys.settrace(tracer)

    def _dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs, device = tensors_in(*args, *kwargs.values()), kwargs.get("device")
        is_on_meta = device.type == "meta" if device else any(x.is_meta for x in inputs)
        if is_on_meta or func.namespace == "profiler":
            return func(*args, **kwargs)
        if counts.is_composite(func, inputs):
            with self:
                return func._op_dk(counts.COMPOSITE, *args, **kwargs)
        state, name = self.state, func.overloadpacket.__name__
        is_sparse = "sparse_co" in name or name.startswith("_to_sparse")
        if is_sparse or any(x.layout != torch.strided or x.is_nested for x in inputs):
            if state.computes_everything:
                return func(*args, **kwargs)
            raise NoShapeRule(f"{func.name()} on sparse or nested tensors")
        state.operators += 1
        if _only_describes(func):
            result = self._view(func, name, args, kwargs)
        elif not _writes(func) and not _returns_tensors(func):
            result = self._read(func, args, kwargs, inputs)
        else:
            result = self._run(func, name, args, kwargs, inputs)
        state.tally.add(func, args, kwargs, result)
        return result

    def _view(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        state, x = self.state, args[0]
        if name in ("resize_", "resize_as_"):
            shape = args[1] if name == "resize_" else args[1].shape
            self._make_room(x, (x.storage_offset() + prod(shape)) * x.element_size())
        result = func(*args, **kwargs)
        call = state.thread.call
        for each in tensors_in(result):
            block = state.block(each)
            if name == "lift_fresh" and call:  # as by `torch.tensor`
                if call.has_unknown_arguments:
                    block.values = Values.UNKNOWN
                follows = call.name == "new_tensor" and call.has_gpu_arguments
                if follows if call.destination is None else call.destination:
                    state.ledger.put_on_gpu(block)
                    state.note_copy(to_gpu=True)
        return result

    def _read(self, func: Any, args: Sequence[Any], kwargs: Any, inputs: Sequence[Any]) -> Any:
        values = max(map(self.state.values, inputs), default=Values.COMPUTED)
        if values == Values.UNKNOWN and not func._schema.returns:
            return None  # it only checks its arguments
        if torch.Tag.data_dependent_output not in func.tags or values == Values.COMPUTED:
            return func(*args, **kwargs)
        if values == Values.ASSUMED:
            self.state.assume(shapes.EVEN_ROUTING)
            return func(*args, **kwargs)
        is_a_number = func is aten._local_scalar_dense.default
        return reading.scalar(self.state, inputs[0].dtype if is_a_number else torch.bool)

    def _run(
        self, func: Any, name: str, args: Sequence[Any], kwargs: Any, inputs: Sequence[Any]
    ) -> Any:
        state, call = self.state, self.state.thread.call
        real = [x for x in inputs if not x.is_meta]
        on_gpu, written = self._place(name, real), _written(func, args, kwargs)
        state.has_used_gpu |= on_gpu
        read = [] if name in _TAKE_ONLY_A_SHAPE else real[1:] if name in _OVERWRITE else real
        values = max((state.block(x).values for x in read), default=Values.COMPUTED)
        if (
            func is aten.isin.Tensor_Tensor
            and not kwargs.get("invert")
            and _looks_for_tokens(state, *args[:2])
        ):
            state.assume("torch.isin finds no match, so generation runs to its length limit")
            func, args, values = aten.zeros_like.default, args[:1], Values.COMPUTED
            kwargs = {"dtype": torch.bool}
        if call and call.has_unknown_arguments:
            values = Values.UNKNOWN
        described = None
        if not (state.computes_everything and values == Values.COMPUTED):
            described = self._shapes(func, args, kwargs, real, values, written)
        is_computed = values != Values.UNKNOWN and (
            described is None or self._is_small(func, args, kwargs, [*read, *written], described)
        )
        if is_computed:
            try:
                result = func(*args, **kwargs)
            except NotImplementedError:  # only CUDA has this kernel
                described = described or shapes.results(state, func, args, kwargs)
                is_computed = False
        if not is_computed:
            values = Values.UNKNOWN
            result = shapes.each_result(described, lambda each: self._make(each, inputs))
            result = result if func._schema.returns else None
        self._account(name, result, written, values, on_gpu)
        if on_gpu or state.counts_everything:
            self._add_temporaries(func, name, args, kwargs, result)
        if func in _CHOICES and not is_computed:
            self._spread_evenly(args[0], tensors_in(result)[_CHOICES[func]])
        return result

    def _shapes(
        self,
        func: Any,
        args: Sequence[Any],
        kwargs: Any,
        inputs: Sequence[Any],
        values: Values,
        written: Sequence[Any],
    ) -> Any:
        """None if the operator has to be computed to find them."""
        try:
            return shapes.results(self.state, func, args, kwargs) or ()
        except Exception as error:
            if values != Values.UNKNOWN and all(self._fits(x.numel(), x.dtype) for x in inputs):
                return None  # which also raises an error as torch words it
            if not (isinstance(error, NoShapeRule) and written and "out" not in kwargs):
                raise
            if not _returns_tensors(func):
                return ()
            if func.overloadpacket.__name__.endswith("_"):
                x = written[0]
                return Result(tuple(x.shape), x.stride(), 0, x.dtype, 0, argument=0)
            raise

    def _is_small(
        self, func: Any, args: Any, kwargs: Any, inputs: Sequence[Any], described: Any
    ) -> bool:
        made: list[Result] = []
        shapes.each_result(described, made.append)
        sizes = [(x.numel(), x.dtype) for x in inputs] + [(prod(r.shape), r.dtype) for r in made]
        if not all(self._fits(*size) for size in sizes):
            return False
        formula, flops = flop_registry.get(func.overloadpacket), 0
        with suppress(Exception):
            shape = shapes.each_result(described, lambda each: torch.Size(each.shape))
            flops = formula(*args, **kwargs, out_val=shape) if formula else 0
        return flops <= _MOST_FLOPS

    def _fits(self, elements: int, dtype: Any) -> bool:
        stored = self.state.ledger.stored
        if elements <= _FEW_ELEMENTS:
            return True
        if dtype.is_floating_point or dtype.is_complex:
            return elements <= MOST_COMPUTED_FLOATS and stored < _MOST_STORED_FOR_FLOATS
        return elements * dtype.itemsize <= MOST_COMPUTED_INTEGER_BYTES and stored < _MOST_STORED

    def _make(self, wanted: Result, inputs: Sequence[Any]) -> Any:
        if wanted.argument is None:
            made = torch.empty(0, dtype=wanted.dtype, device="cpu")
            return made.set_(untouched(wanted.nbytes), wanted.offset, wanted.shape, wanted.strides)
        x = inputs[wanted.argument]
        if x.shape != wanted.shape:  # as an empty `out` is
            self._make_room(x, wanted.nbytes)
            x.as_strided_(wanted.shape, wanted.strides)
        return x

    def _make_room(self, x: Any, nbytes: int) -> None:
        """A mapping cannot grow, and a storage that did would really be allocated."""
        storage, old = x.untyped_storage(), self.state.block(x)
        is_large = not self._fits(nbytes // x.element_size(), x.dtype)
        if nbytes > storage.nbytes() and (is_large or not storage.resizable()):
            x.set_(larger := untouched(nbytes), x.storage_offset(), x.shape, x.stride())
            self.state.new_block(larger, Values.UNKNOWN, old.on_gpu)
        elif nbytes > storage.nbytes():
            storage.resize_(nbytes)
            self.state.ledger.resize(old, nbytes)

    def _place(self, name: str, inputs: Sequence[Any]) -> bool:
        """Whether the results are on the GPU. Counts the copies that this takes."""
        state, thread = self.state, self.state.thread
        blocks, call = [state.block(x) for x in inputs], thread.call
        on_gpu = any(block.on_gpu for block in blocks)
        if call and call.destination is not None:
            if name in ("_to_copy", "clone") and blocks and on_gpu != call.destination:
                state.note_copy(call.destination)
            return call.destination
        if not blocks:  # torch's C++ asks for the device of a tensor that it has at hand
            return call.has_gpu_arguments if call else thread.was_on_gpu
        on_host = [own for x, own in zip(inputs, blocks, strict=True) if x.ndim and not own.on_gpu]
        if on_gpu and on_host and name in _TAKE_HOST_TENSORS:
            state.note_copy(to_gpu=blocks[0].on_gpu)
        elif on_gpu:  # CUDA would refuse this, so whoever runs it has moved these too
            for block in on_host:
                state.ledger.put_on_gpu(block)
        thread.was_on_gpu = on_gpu
        return on_gpu

    def _account(
        self, name: str, result: Any, written: Sequence[Any], values: Values, on_gpu: bool
    ) -> None:
        state = self.state
        for x in written:
            block, storage = state.block(x), x.untyped_storage()
            is_whole = name in _OVERWRITE and x.is_contiguous() and x.nbytes == storage.nbytes()
            block.values = values if is_whole else max(block.values, values)
            if storage.nbytes() != block.nbytes:
                state.ledger.resize(block, storage.nbytes())
        for x in tensors_in(result):
            if not x.is_meta and state.ledger.find(x) is None:
                state.new_block(x.untyped_storage(), values, on_gpu, values != Values.UNKNOWN)
        node = torch._C._autograd._get_sequence_nr() - 1
        if node not in state.forwards and torch._C._current_autograd_node() is None:
            state.forwards[node] = state.origin()

    def _add_temporaries(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> None:
        state, call = self.state, self.state.thread.call
        if "out" not in kwargs and (sizes := temporaries.of(func, args, kwargs, result)):
            state.ledger.hold_briefly(sizes, state.origin())
        elif name in _USUALLY_IN_PLACE and (not call or call.name in _OUTSIDE_THE_REVERSE_PASS):
            first = state.block(args[0])
            state.ledger.allow_reuse(first if first.nbytes == state.block(result).nbytes else None)
        if func.namespace != "aten":
            state.assume(f"{func.name()} allocates nothing but its results")

    def _spread_evenly(self, scores: Any, indices: Any) -> None:
        """Gives values to the indices that choose among a few experts for each of many tokens."""
        experts = scores.shape[-1] if scores.ndim > 1 else 0
        is_last_axis = indices.shape[: scores.ndim - 1] == scores.shape[:-1]
        is_routing = 1 < experts <= _MOST_EXPERTS and is_last_axis and indices.shape != scores.shape
        if is_routing and self._fits(indices.numel(), indices.dtype):
            turns = torch.arange(indices.numel(), device="cpu") % experts
            indices.copy_(turns.view(indices.shape))
            self.state.block(indices).values = Values.ASSUMED


def _looks_for_tokens(state: State, tokens: Any, wanted: Any) -> bool:
    """Generation looks for its end token in this way. With no answer, it would never stop."""
    return (state.values(tokens), state.values(wanted)) == (Values.UNKNOWN, Values.COMPUTED)


@cache
def _only_describes(func: Any) -> bool:
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return is_view or func.overloadpacket.__name__ in _ONLY_DESCRIBE


@cache
def _returns_tensors(func: Any) -> bool:
    return any("Tensor" in str(each.type) for each in func._schema.returns)


@cache
def _writes(func: Any) -> list[tuple[int, str]]:
    arguments = enumerate(func._schema.arguments)
    return [(i, each.name) for i, each in arguments if each.alias_info and each.alias_info.is_write]


def _written(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return tensors_in(*(args[i] if i < len(args) else kwargs.get(n) for i, n in _writes(func)))
