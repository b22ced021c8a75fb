"""A workload as a pure JAX function with its data in place: what the JAX backends start from."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

from ...workloads import Case, Custom, data
from ...workloads.case import DTYPES
from ...workloads.chain import Described
from ...workloads.layer import Array, Layer
from ..step import NO_ARRAY, NO_GRADIENT, Options, Skip, Value, Weight, arguments, build, leaves

Apply = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""From parameters, other state, arguments and keywords to the output."""


class Pure(NamedTuple):
    """A model as a function of arrays alone."""

    output: Callable[[Any, Any, Any], Any]  # of parameters, floating-point inputs and the rest
    loss: Callable[[Any, Any, Any], Any]  # of the same
    parameters: Any
    rest: Any  # other inputs, state and the inputs of the loss
    named: Callable[[Any], Any]  # gives anything shaped like `parameters` the model's own structure


_TRAINING_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}
"""Arguments by which flax models are conventionally told their mode, and their training values."""


class JaxModel:
    """`apply`, `parameters`, `state`, `inputs` and `loss_inputs`, on the case's device."""

    def __init__(self, case: Case, options: Options) -> None:
        self.case, self.options = case, options
        self.device = jax.devices(case.hardware.kind)[0]
        self.has_dropout = False
        self.graph: Any = None  # of an NNX module
        workload, model = case.workload, case.workload.model
        self.described = not isinstance(model, Custom)
        self._own_loss = model.loss_for("jax") if isinstance(model, Custom) else None
        self._gradient_layouts: dict[str, tuple[str, tuple[int, ...] | None]] = {}
        inputs = {key: self._native(x) for key, x in data.inputs(workload).items()}
        # Built without 64-bit mode, so that every precision starts from the same weights.
        with jax.enable_x64(False), jax.default_device(self.device):
            if isinstance(model, Custom):
                assert callable(model.jax)
                built = self._custom(build(model.jax, self.device), inputs)
            else:
                built = self._from_description(model)
        self.apply, parameters, state = built
        if given := options.weights:
            parameters = jax.tree.map_with_path(
                lambda path, x: given.get(path_name(path), x), parameters
            )
        with self.mode():
            self.parameters, self.state = self.place(parameters), self.place(state)
            self.loss_inputs = self.place(data.loss_inputs(workload))
            # Keys are text, since JAX sorts them and cannot compare positions with keywords.
            placed = {str(key): self.place(x) for key, x in inputs.items()}
        self.float_inputs = {key: x for key, x in placed.items() if _is_float(x)}
        self.other_inputs = {key: x for key, x in placed.items() if not _is_float(x)}

    @contextmanager
    def mode(self) -> Iterator[None]:
        precision = "tensorfloat32" if self.case.dtype == "tf32" else "highest"
        with (
            jax.enable_x64(self.case.dtype == "fp64"),
            jax.default_matmul_precision(precision),  # "highest" turns TF32 off
            nullcontext() if self.options.compile else jax.disable_jit(),
        ):
            yield

    def place(self, tree: Any) -> Any:
        dtype = jnp.dtype(DTYPES[self.case.dtype])
        cast = jax.tree.map(lambda x: x.astype(dtype, copy=False) if _is_float(x) else x, tree)
        return jax.block_until_ready(jax.device_put(cast, self.device))

    def arguments(self, inputs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        workload = self.case.workload
        return arguments(workload, {key: inputs[str(key)] for key in workload.arrays})

    def loss(self, output: Any, loss_inputs: Any) -> Any:
        if self._own_loss:
            return self._own_loss(output, *loss_inputs)
        floats = [x for _, x in leaves(output) if _is_float(x)]
        if not floats:
            raise Skip(NO_GRADIENT) if any(leaves(output)) else TypeError(NO_ARRAY)
        if self.options.finite_loss:
            floats = [jnp.where(jnp.isinf(x), 0, x) for x in floats]
        terms = [jnp.square(x).sum() for x in floats]
        return sum(terms[1:], terms[0])

    def weights(self) -> dict[str, Weight]:
        groups = [("", self.parameters, True), ("state.", self.state, False)]
        return {
            prefix + path_name(path): Weight(_value(x).array, is_parameter)
            for prefix, tree, is_parameter in groups
            for path, x in jax.tree.leaves_with_path(tree)
            if _is_float(x)
        }

    def memory(self, jitted: Any, args: Any) -> int:
        with self.mode():
            analysis = jitted.lower(*args).compile().memory_analysis()
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes

    def jittable(self, output: Any) -> Any:
        """A plain dataclass cannot leave jit, but its arrays can."""
        return output if isinstance(output, jax.Array) else dict(leaves(output))

    def read_output(self, output: Any) -> dict[str, Value]:
        """Names what `jittable` returned."""
        named = output if isinstance(output, dict) else {"output": output}
        return {name: self._shared(x) for name, x in named.items()}

    def read_gradients(self, loss: Any, of_parameters: Any, of_inputs: Any) -> dict[str, Value]:
        values = {"loss": _value(loss)}
        for path, gradient in jax.tree.leaves_with_path(of_parameters):
            name, axes = self._gradient_layouts.get(path_name(path), (path_name(path), None))
            values[f"grad {name}"] = _value(gradient, tuple(np.argsort(axes)) if axes else None)
        return values | {f"grad input {key}": self._shared(x) for key, x in of_inputs.items()}

    def _native(self, x: Array) -> Array:
        is_image = self.described and x.ndim == 4
        return np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if is_image else x

    def _shared(self, x: Any) -> Value:
        return _value(x, (0, 3, 1, 2) if self.described and x.ndim == 4 else None)

    def _from_description(self, model: Described) -> tuple[Apply, Any, Any]:
        workload, training = self.case.workload, self.case.training
        weights = data.weights(workload)
        variables: dict[str, Any] = {"params": {}}
        for path, layer, _ in workload.layers:
            for name, slot in layer.flax_slots.items():
                weight = weights[path + name]
                scope = variables.setdefault(slot.collection, {}).setdefault(scope_name(path), {})
                scope[slot.name] = weight.transpose(slot.axes) if slot.axes else weight
                self._gradient_layouts[f"{scope_name(path)}.{slot.name}"] = path + name, slot.axes

        class Network(linen.Module):
            @linen.compact
            def __call__(self, x: Any) -> Any:
                return run(model, x, lambda p, layer: layer.linen(linen, scope_name(p), training))

        def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
            mutable = ["batch_stats"] if training else []
            return Network().apply({"params": parameters, **state}, *args, mutable=mutable)[0]

        return apply, variables.pop("params"), variables

    def _custom(self, built: Any, inputs: Mapping[int | str, Array]) -> tuple[Apply, Any, Any]:
        if isinstance(built, linen.Module):
            return self._from_linen(built, inputs)
        if any(kind.__module__.startswith("flax.nnx") for kind in type(built).__mro__):
            return self._from_nnx(built)
        return lambda parameters, state, args, keywords: built(*args, **keywords), {}, {}

    def _from_linen(self, module: Any, inputs: Mapping[int | str, Array]) -> tuple[Apply, Any, Any]:
        def dropout(proceed: Any, args: Any, keywords: Any, context: Any) -> Any:
            if isinstance(context.module, linen.Dropout) and context.method_name == "__call__":
                self.has_dropout = self.case.training
                if not self.options.dropout:
                    return args[0]
            return proceed(*args, **keywords)

        flags = self.flags(module)

        def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
            variables, key = state
            with linen.intercept_methods(dropout):
                return module.apply(
                    {"params": parameters, **variables},
                    *args,
                    rngs={"dropout": key, "params": key},  # other streams fall back on "params"
                    mutable=list(variables),
                    **flags | keywords,
                )[0]

        def initialise(key: Any, arrays: list[Any]) -> Any:
            args, keywords = arguments(self.case.workload, dict(zip(inputs, arrays, strict=True)))
            return module.init({"params": key, "dropout": key}, *args, **flags | keywords)

        key = jax.random.key(data.SEED)
        variables = dict(jax.jit(initialise)(key, list(inputs.values())))
        return apply, variables.pop("params", {}), (variables, key)

    def _from_nnx(self, module: Any) -> tuple[Apply, Any, Any]:
        from flax import nnx

        (module.train if self.case.training else module.eval)()
        for _, part in nnx.iter_graph(module):
            if isinstance(part, nnx.Dropout):
                self.has_dropout = self.case.training
                part.rate = part.rate if self.options.dropout else 0.0
        self.graph, parameters, state = nnx.split(module, nnx.Param, ...)
        flags = self.flags(module)

        def apply(parameters: Any, state: Any, args: Any, keywords: Any) -> Any:
            return nnx.merge(self.graph, parameters, state, copy=True)(*args, **flags | keywords)

        return apply, parameters, state

    def flags(self, module: Any) -> dict[str, bool]:
        """The keywords that put a module in the case's mode."""
        names = list(inspect.signature(module.__call__).parameters)
        return {
            name: value == self.case.training
            for name, value in _TRAINING_FLAGS.items()
            if name in names[len(self.case.workload.inputs) :]
        }


def run(model: Described, x: Any, find: Callable[[str, Layer], Any], path: str = "") -> Any:
    """Applies a described model, with `find` giving the callable for the layer at each path."""
    if isinstance(model, Layer):
        return find(path, model)(x)
    y = x
    for index, part in enumerate(model.layers):
        y = run(part, y, find, f"{path}{index}.")
    return x + y if model.residual else y


def scope_name(path: str) -> str:
    return "layer_" + path.replace(".", "_")


path_name = partial(jax.tree_util.keystr, simple=True, separator=".")


def _is_float(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)


def _value(x: Any, axes: tuple[int, ...] | None = None) -> Value:
    array = np.asarray(x)
    array = array.astype(np.float32) if x.dtype == jnp.bfloat16 else array
    device = {"gpu": "cuda"}.get(x.device.platform, x.device.platform)
    return Value(array.transpose(axes) if axes else array, device, str(x.dtype))
