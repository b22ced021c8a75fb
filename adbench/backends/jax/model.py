"""A workload as a pure JAX function with its data in place: what the JAX backends start from."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...workloads import Case, Custom, data
from ...workloads.case import DTYPES
from ...workloads.layer import Array
from .. import nests, seeds
from ..step import NO_ARRAY, NO_GRADIENT, NotInstalled, Options, Skip, Value, Weight, build, leaves
from . import pytrees
from .form import Form, enable_x64, is_float, path_name


class Pure(NamedTuple):
    """A model as a function of arrays alone."""

    output: Callable[[Any, Any, Any], Any]  # of parameters, floating-point inputs and the rest
    loss: Callable[[Any, Any, Any], Any]  # of the same
    parameters: Any
    rest: Any  # other inputs, state and the inputs of the loss
    named: Callable[[Any], Any]  # gives anything shaped like `parameters` the model's own structure


class JaxModel:
    """`apply`, `parameters`, `state`, `inputs` and `loss_inputs`, on the case's device."""

    def __init__(self, case: Case, options: Options, jitted: bool = True) -> None:
        self.case, self.options = case, options
        self.device = jax.devices(case.hardware.kind)[0]
        model = case.workload.model
        self.is_built_in = not isinstance(model, Custom)
        self._is_equinox = case.backend == "jax.equinox"
        self._channels_last = self.is_built_in and not self._is_equinox
        self._own_loss = model.loss_for("jax") if isinstance(model, Custom) else None
        # Built without 64-bit mode, so that every precision starts from the same weights.
        with enable_x64(False), jax.default_device(self.device):
            self._given = nests.Arguments(case.workload, _flatten, seeds.reset)
            # Keys are text, since JAX sorts them and cannot compare positions with keywords.
            inputs = {str(key): self._native(x) for key, x in self._given.arrays.items()}
            self.form = self._form(inputs, jitted)
        parameters = self.form.parameters
        if given := options.weights:
            parameters = jax.tree_util.tree_map_with_path(
                lambda at, x: given.get(path_name(at), x), parameters
            )
        with self.mode():
            self.parameters, self.state = self.place(parameters), self.place(self.form.state)
            self.loss_inputs = self.place({str(k): x for k, x in self._given.loss_arrays.items()})
            placed = self.place(inputs)
        self.inputs = placed
        self._own = {
            path_name(at): x for at, x in jax.tree_util.tree_leaves_with_path(self.parameters)
        }
        self.float_inputs = {key: placed[key] for key in inputs if is_float(placed[key])}
        self.other_inputs = {key: placed[key] for key in inputs if not is_float(placed[key])}

    def apply(self, parameters: Any, state: Any, inputs: Mapping[str, Any]) -> Any:
        parameters, inputs = self.in_precision(parameters), self.in_precision(inputs)
        return self.form.apply(parameters, state, *self.arguments(inputs))

    def in_precision(self, tree: Any) -> Any:
        """JAX has no autocast, so mixed precision is a cast of what goes into the model."""
        if self.case.dtype != "amp":
            return tree
        return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if is_float(x) else x, tree)

    @contextmanager
    def mode(self) -> Iterator[None]:
        precision = "tensorfloat32" if self.case.dtype == "tf32" else "highest"
        with (
            enable_x64(self.case.dtype == "fp64"),
            jax.default_matmul_precision(precision),  # "highest" turns TF32 off
            nullcontext() if self.options.compile else jax.disable_jit(),
        ):
            yield

    def place(self, tree: Any) -> Any:
        dtype = jnp.dtype(DTYPES[self.case.dtype])
        # An array that the user made in a narrower precision keeps it.
        wide = 0 if self.case.dtype == "fp64" else 4
        cast = jax.tree.map(
            lambda x: (
                x.astype(dtype, copy=False) if is_float(x) and x.dtype.itemsize >= wide else x
            ),
            tree,
        )
        return jax.block_until_ready(jax.device_put(cast, self.device))

    def arguments(self, inputs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._given.of_model({key: inputs[str(key)] for key in self._given.arrays})

    def loss(self, output: Any, loss_inputs: Any) -> Any:
        if self._own_loss:
            extra, named = self._given.of_loss(
                {k: loss_inputs[str(k)] for k in self._given.loss_arrays}
            )
            return self._own_loss(output, *extra, **named)
        arrays = [x for _, x in leaves(output, inner=children)]
        floats = [x for x in arrays if is_float(x)]
        floats += [part for x in arrays if jnp.iscomplexobj(x) for part in (x.real, x.imag)]
        if not floats:
            raise Skip(NO_GRADIENT) if arrays else TypeError(NO_ARRAY)
        if self.options.finite_loss:
            floats = [jnp.where(jnp.isinf(x), 0, x) for x in floats]
        terms = [jnp.square(x).sum() for x in floats]
        return sum(terms[1:], terms[0])

    def weights(self) -> dict[str, Weight]:
        groups = [("", self.parameters, True), ("state.", self.state, False)]
        return {
            prefix + path_name(path): Weight(value(x).array, is_parameter)
            for prefix, tree, is_parameter in groups
            for path, x in jax.tree_util.tree_leaves_with_path(tree)
            if is_float(x)
        }

    def compiled(self, jitted: Any, args: Any) -> Any:
        with self.mode():
            return jitted.lower(*args).compile()

    def jittable(self, output: Any) -> Any:
        """A plain dataclass cannot leave jit, but its arrays can."""
        return output if isinstance(output, jax.Array) else dict(leaves(output, inner=children))

    def read_output(self, output: Any) -> dict[str, Value]:
        """Names what `jittable` returned."""
        named = output if isinstance(output, dict) else {"output": output}
        return {name: self._shared(jnp.asarray(x)) for name, x in named.items()}

    def read_gradients(self, loss: Any, of_parameters: Any, of_inputs: Any) -> dict[str, Value]:
        values = {"loss": value(loss)}
        for path, gradient in jax.tree_util.tree_leaves_with_path(of_parameters):
            name, axes, shape = self._layout(path)
            found, rank = value(gradient), self._own[path_name(path)].ndim
            batch = gradient.ndim - rank  # per-sample gradients have one more axis
            order = [*range(batch), *(batch + np.argsort(axes or range(rank)))]
            array = found.array.transpose(order).reshape(gradient.shape[:batch] + shape)
            values[f"grad {name}"] = found._replace(array=array)
        return values | {f"grad input {key}": self._shared(x) for key, x in of_inputs.items()}

    def value(self, x: Any) -> Value:
        return value(x)

    def direction(self) -> Any:
        def part(path: Any, x: Any) -> Any:
            _, axes, shape = self._layout(path)
            own = data.direction(shape).transpose(axes or range(len(shape)))
            return jnp.asarray(own.reshape(x.shape), x.dtype)

        if not self._own:
            raise Skip("the model has no parameters")
        with self.mode():
            return jax.device_put(
                jax.tree_util.tree_map_with_path(part, self.parameters), self.device
            )

    def _layout(self, path: Any) -> tuple[str, tuple[int, ...] | None, tuple[int, ...]]:
        """A parameter's name, the order of its axes here, and its shape in torch's layout."""
        if not self.is_built_in:
            return path_name(path), None, self._own[path_name(path)].shape
        name, axes = self.form.layouts[path_name(path)]
        return name, axes, data.weights(self.case.workload)[name].shape

    def _native(self, x: Array) -> Array:
        is_image = self._channels_last and x.ndim == 4
        return np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if is_image else x

    def _shared(self, x: Any) -> Value:
        return value(x, (0, 3, 1, 2) if self._channels_last and x.ndim == 4 else None)

    def _form(self, inputs: Mapping[str, Any], jitted: bool) -> Form:
        model = self.case.workload.model
        if not isinstance(model, Custom):
            return _forms("equinox" if self._is_equinox else "flax").built_in(self.case, model)
        assert callable(model.jax)
        seeds.reset()
        built = build(model.jax, self.device)
        homes = {".".join(kind.__module__.split(".")[:2]) for kind in type(built).__mro__}
        if "flax.linen" in homes:
            return _forms("flax").from_linen(built, self.case, self.options, self.arguments, inputs)
        if "flax.nnx" in homes:
            return _forms("flax").from_nnx(
                built, self.case, self.options, self.arguments(inputs)[0]
            )
        return pytrees.from_callable(
            built, self.case, self.options, self.arguments(inputs)[0], jitted
        )


def _forms(library: str) -> Any:
    try:
        return import_module(f".{library}_modules", __package__)
    except ModuleNotFoundError:
        raise NotInstalled(
            f"these layers run on JAX through {library}, which is not installed"
        ) from None


def _flatten(nest: Any) -> Any:
    found, structure = jax.tree_util.tree_flatten_with_path(nest)
    return [(path_name(path), x) for path, x in found], structure.unflatten


def memory_of(compiled: Any) -> int:
    analysis = compiled.memory_analysis()
    return analysis.temp_size_in_bytes + analysis.output_size_in_bytes


def children(other: Any) -> list[Any]:
    """What a registered pytree holds."""
    return [x for x in jax.tree.leaves(other) if x is not other]


def value(x: Any, axes: tuple[int, ...] | None = None) -> Value:
    array = np.asarray(x)
    array = array.astype(np.float32) if x.dtype == jnp.bfloat16 else array
    device = {"gpu": "cuda"}.get(platform := next(iter(x.devices())).platform, platform)
    return Value(array.transpose(axes) if axes else array, device, str(x.dtype))
