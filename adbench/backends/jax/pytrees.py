"""Any other callable: a pytree such as an equinox module, or a function that closes over arrays.

Its arrays become arguments. Left where they are, jit would take them for constants, give them no
gradient, and do any work on them alone while compiling.
"""

import sys
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from ...workloads import Case, data
from .. import closures
from ..step import Options
from .form import Form, is_float, path_name, training_flags, unfilled

_JITTED = type(jax.jit(abs))


def from_callable(
    built: Any, case: Case, options: Options, args: Sequence[Any], jitted: bool
) -> Form:
    built, has_dropout = _in_mode(_with_weights_on_device(built), case, options)
    flags: dict[str, Any] = {}
    if _holds_arrays(built):
        holder = SimpleNamespace(model=built)
        slots = [closures.Slot("", built, lambda model: setattr(holder, "model", model))]
        flags = training_flags(built, case, args)
    else:
        if jitted and isinstance(built, _JITTED) and _slots(built.__wrapped__):
            built = built.__wrapped__  # its own jit would keep the arrays that it first saw
        holder = SimpleNamespace(model=closures.opened(built))
        slots = _slots(holder.model)
    flat = [jax.tree_util.tree_flatten_with_path(slot.value) for slot in slots]
    names = [
        [".".join(filter(None, [s.name, path_name(at)])) for at, _ in f[0]]
        for s, f in zip(slots, flat, strict=True)
    ]
    arrays = {
        name: x
        for own, (found, _) in zip(names, flat, strict=True)
        for name, (_, x) in zip(own, found, strict=True)
        if _is_array(x)
    }
    wants_key = slots and not slots[0].name and "key" in unfilled(built, args)
    last: list[Any] = [None, None]  # the arguments of the last call, and the values made of them

    def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
        others, key = state
        if jitted or last[0] is not parameters:  # an eager call must not pay for this each time
            given = parameters | others
            last[:] = (
                parameters,
                [
                    structure.unflatten(
                        [given.get(n, x) for n, (_, x) in zip(own, found, strict=True)]
                    )
                    for own, (found, structure) in zip(names, flat, strict=True)
                ],
            )
        try:
            for slot, value in zip(slots, last[1], strict=True):
                slot.put(value)
            return holder.model(*args, **flags | ({"key": key} if wants_key else {}) | keywords)
        finally:
            for slot in slots:
                slot.put(slot.value)

    parameters = {name: x for name, x in arrays.items() if is_float(x)}
    others = {name: x for name, x in arrays.items() if name not in parameters}
    key = jax.random.key(data.SEED) if wants_key else None
    context = {"weights": "closed over"} if arrays else {}
    return Form(apply, parameters, (others, key), lambda: has_dropout, context=context)


def constants_in(program: Any) -> int:
    """How many floating-point arrays a traced program holds as constants, at any depth."""
    return len(
        {
            id(x)
            for x in _constants(program)
            if isinstance(x, jax.Array) and is_float(x) and x.size > 1
        }
    )


def _constants(program: Any) -> Iterator[Any]:
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _with_weights_on_device(built: Any) -> Any:
    """The weights of a pytree that was loaded from a checkpoint are often NumPy's arrays."""

    def is_on_host(x: Any) -> bool:
        return isinstance(x, np.ndarray) and is_float(x)

    if not any(map(is_on_host, jax.tree.leaves(built))):
        return built
    return jax.tree.map(lambda x: jax.numpy.asarray(x) if is_on_host(x) else x, built)


def _in_mode(built: Any, case: Case, options: Options) -> tuple[Any, bool]:
    """An equinox module in the case's mode, and whether it then drops out."""
    equinox = sys.modules.get("equinox")
    if not (equinox and isinstance(built, equinox.Module)):
        return built, False

    def is_dropout(part: Any) -> bool:
        return isinstance(part, equinox.nn.Dropout)

    def without(part: Any) -> Any:
        return equinox.nn.inference_mode(part) if is_dropout(part) else part

    built = equinox.nn.inference_mode(built, not case.training)
    dropouts = [part for part in jax.tree.leaves(built, is_dropout) if is_dropout(part) and part.p]
    if not options.dropout:
        built = jax.tree.map(without, built, is_leaf=is_dropout)
    return built, case.training and bool(dropouts)


def _slots(function: Any) -> list[closures.Slot]:
    """NumPy arrays stay where they are, since code may index or branch by their values."""
    return closures.slots(function, _holds_arrays)


def _holds_arrays(value: Any) -> bool:
    try:
        return any(map(_is_array, jax.tree.leaves(value)))
    except (TypeError, ValueError):  # a dict whose keys cannot be sorted
        return False


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array) and bool(np.ndim(value) or is_float(value))
