"""What every kind of JAX model is brought to: arrays, and a pure function of them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp

from ...workloads import Case
from ...workloads.chain import BuiltInModel
from ...workloads.layer import Layer

_TRAINING_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""Arguments by which models are conventionally told their mode, and their training values."""

# Before JAX 0.8 it was experimental.
enable_x64 = (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64


@dataclass(frozen=True)
class Form:
    apply: Callable[[Any, Any, Any, Any], Any]  # of parameters, state, arguments and keywords
    parameters: Any
    state: Any
    is_random: Callable[[], bool] = lambda: False  # known once the model has been called
    graph: Any = None  # of an NNX module
    # For a built-in model's parameters: torch's name for each, and the order of its axes here.
    layouts: Mapping[str, tuple[str, tuple[int, ...] | None]] = field(default_factory=dict)
    context: Mapping[str, str] = field(default_factory=dict)


def unfilled(module: Any, args: Sequence[Any]) -> list[str]:
    """The arguments of a module's `__call__` that these leave open."""
    return list(inspect.signature(module.__call__).parameters)[len(args) :]


def training_flags(module: Any, case: Case, args: Sequence[Any]) -> dict[str, bool]:
    """The keywords that put a module in the case's mode."""
    names = unfilled(module, args)
    return {name: on == case.training for name, on in _TRAINING_FLAGS.items() if name in names}


def run(model: BuiltInModel, x: Any, find: Callable[[str, Layer], Any], path: str = "") -> Any:
    """Applies a built-in model, with `find` giving the callable for the layer at each path."""
    if isinstance(model, Layer):
        return find(path, model)(x)
    y = x
    for index, part in enumerate(model.layers):
        y = run(part, y, find, f"{path}{index}.")
    return x + y if model.residual else y


def is_float(x: Any) -> bool:
    return hasattr(x, "dtype") and hasattr(x, "shape") and jnp.issubdtype(x.dtype, jnp.floating)


def path_name(path: Sequence[Any]) -> str:
    """Such as "layers.0.weight". Each kind of key has one of these attributes."""
    keys = ([getattr(key, n) for n in ("key", "name", "idx") if hasattr(key, n)] for key in path)
    return ".".join(str([*own, key][0]) for own, key in zip(keys, path, strict=True))
