"""The shapes of an operator's results, from its meta kernel or from a bound."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .memory import Values
from .state import State, tensors_in

aten = torch.ops.aten
A_SIZE = "the size of a result"
EVEN_ROUTING = "choices that were not computed, such as a router's, are spread evenly"


class NoShapeRule(Exception):
    def __str__(self) -> str:
        return (
            f"the operator {self.args[0]} has no rule for its shapes, so it cannot be estimated "
            "(torch.library.register_fake gives a custom operator one)"
        )


class Result(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any
    nbytes: int  # of its storage
    argument: int | None  # its place among the operator's tensors, if it is one of them


_known: dict[Any, Any] = {}  # a model repeats its layers, and meta kernels are written in Python


def results(state: State, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What the operator returns, with a `Result` in place of each tensor."""
    if rule := _SIZED_BY_VALUES.get(func):
        return _mapped(lambda x: _result(x, []), rule(state, *args, **kwargs))
    if func.name() == "aten::_grouped_mm" and args[0].dtype != torch.bfloat16:
        # Its meta kernel takes only bfloat16, though the real one takes more.
        halves = [_meta(x).bfloat16() for x in args[:2]]
        made = results(state, func, [*halves, *args[2:]], kwargs)
        return made._replace(dtype=args[0].dtype, nbytes=made.nbytes * args[0].itemsize // 2)
    key = func, torch.get_default_dtype(), _signature([args, list(kwargs.items())])
    if key not in _known:
        on_meta, named = _mapped(_meta, args), {k: _mapped(_meta, v) for k, v in kwargs.items()}
        if any(each.name == "device" and each.kwarg_only for each in func._schema.arguments):
            named["device"] = torch.device("meta")
        if named.get("generator") is not None:
            named["generator"] = None
        try:
            returned = func(*on_meta, **named)
        except RuntimeError as error:
            lacks_rule = isinstance(error, NotImplementedError) or "fake impl" in str(error)
            if lacks_rule or torch.Tag.dynamic_output_shape in func.tags:
                raise NoShapeRule(func.name()) from None
            raise
        given = tensors_in(*on_meta, *named.values())
        _known[key] = _mapped(lambda x: _result(x, given), returned)
    return _known[key]


def each_result(nest: Any, function: Callable[[Result], Any]) -> Any:
    if isinstance(nest, Result):
        return function(nest)
    if isinstance(nest, list | tuple):
        return type(nest)(each_result(each, function) for each in nest)
    return nest


def _mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, torch.Tensor):
        return function(nest)
    if isinstance(nest, list | tuple):
        return (list if isinstance(nest, list) else tuple)(_mapped(function, x) for x in nest)
    return nest


def _signature(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value), value


def _meta(x: Any) -> Any:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _empty(shape: Sequence[int], dtype: Any = torch.int64) -> Any:
    return torch.empty(tuple(shape), dtype=dtype, device="meta")


def _result(x: Any, given: Sequence[Any]) -> Result:
    argument = next((place for place, each in enumerate(given) if each is x), None)
    size = x.untyped_storage().nbytes()
    return Result(tuple(x.shape), x.stride(), x.storage_offset(), x.dtype, size, argument)


def _is_known(state: State, x: Any) -> bool:
    """Says so, if a size rests on less than computed values."""
    if (values := state.values(x)) == Values.UNKNOWN:
        state.doubt(A_SIZE)
    elif values == Values.ASSUMED:
        state.assume(EVEN_ROUTING)
    return values != Values.UNKNOWN


def _selected(state: State, mask: Any) -> int:
    """All the elements, if it is not known how many."""
    return int(torch.count_nonzero(mask)) if _is_known(state, mask) else mask.numel()


def _nonzero(state: State, x: Any) -> Any:
    return _empty([x.ndim, _selected(state, x)]).t()


def _masked_select(state: State, x: Any, mask: Any) -> Any:
    return _empty([_selected(state, torch.broadcast_tensors(x, mask)[1])], x.dtype)


def _index(state: State, x: Any, indices: Sequence[Any]) -> Any:
    expanded = []
    for index in indices:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            expanded += [_empty([_selected(state, index)])] * index.ndim
        else:
            expanded.append(index if index is None else _meta(index))
    return aten.index.Tensor(_meta(x), expanded)


def _computed_or(func: Any, bound: Callable[..., Any]) -> Callable[..., Any]:
    def rule(state: State, x: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("output_size") is not None:
            return _empty([kwargs["output_size"]], x.dtype)
        return func(x, *args, **kwargs) if _is_known(state, x) else bound(x, *args, **kwargs)

    return rule


def _all_distinct(x: Any, *args: Any, **kwargs: Any) -> Any:
    return _empty([x.numel()], x.dtype), _empty(x.shape), _empty([x.numel()])


def _all_rows_distinct(x: Any, *args: Any, **kwargs: Any) -> Any:
    dim = args[0]
    return _empty(x.shape, x.dtype), _empty([x.shape[dim]]), _empty([x.shape[dim]])


def _once_each(x: Any, *args: Any, **kwargs: Any) -> Any:
    return _meta(x)


def _bincount(state: State, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    dtype = torch.int64 if weights is None else weights.dtype
    if minlength and state.values(x) == Values.UNKNOWN:
        state.assume("bincount has no more bins than its minlength")
        return _empty([minlength], dtype)
    largest = int(x.max()) if _is_known(state, x) and x.numel() else 0
    return _empty([max(minlength, largest + 1)], dtype)


_SIZED_BY_VALUES: dict[Any, Callable[..., Any]] = {
    aten.nonzero.default: _nonzero,
    aten.masked_select.default: _masked_select,
    aten.index.Tensor: _index,
    aten.bincount.default: _bincount,
    **{
        func: _computed_or(func, bound)
        for func, bound in {
            aten._unique2.default: _all_distinct,
            aten.unique_consecutive.default: _all_distinct,
            aten.unique_dim.default: _all_rows_distinct,
            aten.repeat_interleave.Tensor: _once_each,
        }.items()
    },
}
