"""The JAX backends that run a pure function. Every array is an argument, so none is folded in."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

from ...workloads import Case
from ...workloads.layer import Array
from .. import passes
from ..step import UNREACHED, Options, Program, Skip, Step
from . import pytrees
from .form import path_name
from .model import JaxModel, Pure, memory_of


def jit(case: Case, options: Options) -> Step:
    model = JaxModel(case, options)
    return _step(model, model.parameters, lambda tree: tree)


def eager(case: Case, options: Options) -> Step:
    """No jit is put around the model, so its own jit, dispatch and retracing are timed."""
    model = JaxModel(case, options, jitted=False)
    function, read, args, *_ = program(model, model.parameters, lambda tree: tree)

    def renew() -> None:
        model.float_inputs.update(jax.tree.map(jax.numpy.copy, model.float_inputs))

    step = _common(model, lambda: jax.block_until_ready(function(*args)), read)
    return replace(step, renew=renew, launch=partial(function, *args))


def equinox(case: Case, options: Options) -> Step:
    model = JaxModel(case, options)
    step = _step(model, model.parameters, lambda tree: tree)
    plain, _, args, *_ = program(model, model.parameters, lambda tree: tree)
    function = import_module("equinox").filter_jit(plain)
    return replace(
        step, call=lambda: jax.block_until_ready(function(*args)), launch=partial(function, *args)
    )


def flat(case: Case, options: Options) -> Step:
    """All parameters are slices of one vector, and so are their gradients."""
    model = JaxModel(case, options)
    if not jax.tree.leaves(model.parameters):
        raise Skip("the model has no parameters to flatten")
    with model.mode():
        return _step(model, *ravel_pytree(model.parameters))


def program(model: JaxModel, parameters: Any, unravel: Callable[[Any], Any]) -> Program:
    def output(parameters: Any, floats: Any, rest: Any) -> Any:
        others, state, _ = rest
        return model.apply(unravel(parameters), state, floats | others)

    def loss(parameters: Any, floats: Any, rest: Any) -> Any:
        return model.loss(output(parameters, floats, rest), rest[-1])

    rest = model.other_inputs, model.state, model.loss_inputs if model.case.training else {}
    pure = Pure(output, loss, parameters, rest, unravel)
    return passes.way(model.case, "with_jax")(jax, model, pure)


def _step(model: JaxModel, parameters: Any, unravel: Callable[[Any], Any]) -> Step:
    plain, read, args, *_ = program(model, parameters, unravel)
    function = jax.jit(plain)
    run, wait = partial(function, *args), jax.block_until_ready
    compiled = cache(partial(model.compiled, function, args))

    def call() -> Any:
        result = run()
        # The method saves the microseconds that `wait` spends walking a tree.
        return wait(result) if type(result) in (tuple, dict) else result.block_until_ready()

    def caveats() -> list[str]:
        with model.mode():
            count = 0 if model.is_built_in else pytrees.constants_in(function.trace(*args).jaxpr)
        text = f"{count} {UNREACHED} get no gradient, and work on them alone may be folded away"
        return [text] if count else []

    return replace(
        _common(model, call, read),
        launch=run,
        memory=lambda: memory_of(compiled()),
        compiled=compiled,
        close=function.clear_cache,
        caveats=caveats,
    )


def _common(model: JaxModel, call: Callable[[], Any], read: Callable[[Any], Any]) -> Step:
    return Step(
        call=call,
        read=read,
        mode=model.mode,
        is_random=model.form.is_random,
        loss_at=partial(_loss_at, model),
        weights=model.weights,
        context=model.form.context,
    )


def _loss_at(model: JaxModel, shifts: Mapping[str, Array]) -> float:
    with model.mode():
        parameters = jax.tree_util.tree_map_with_path(
            lambda path, x: x + shifts.get(f"grad {path_name(path)}", 0), model.parameters
        )
        inputs = {k: x + shifts.get(f"grad input {k}", 0) for k, x in model.float_inputs.items()}
        output = model.apply(parameters, model.state, inputs | model.other_inputs)
        return float(model.loss(output, model.loss_inputs))
