"""The torch backends."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ...model.passes import PASSES
from ...workloads import Case, Custom
from .. import passes
from ..step import Options, Skip, Step
from .function import Function
from .model import Pure, TorchModel


def eager(case: Case, options: Options) -> Step:
    model = TorchModel(case, options)
    return by_autograd(model, model.module, model.loss)


def compiled(case: Case, options: Options, mode: str | None = None) -> Step:
    model = TorchModel(case, options)
    # Both would otherwise turn a failure to compile into eager code and a line in a log.
    torch._dynamo.config.suppress_errors = False
    with suppress(AttributeError):  # a recompilation is noticed anyway
        torch._dynamo.config.fail_on_recompile_limit_hit = True
    compile_ = partial(torch.compile, dynamic=False, mode=mode)
    module, loss = model.module, model.loss
    if not isinstance(case.workload.model, Custom):
        torch._dynamo.config.allow_rnn = True
    if PASSES[case.pass_].advanced:
        # A compiled module has neither dual numbers nor a second backward.
        step = by_transform(model, _functional(model), compile_)
    elif isinstance(case.workload.model, Custom):
        # The loss stays outside, so that any compiled graph proves that the model compiled.
        step = by_autograd(model, compile_(module), loss)
    elif case.training:
        step = by_autograd(model, compile_(lambda x: loss(module(x)), fullgraph=True), lambda x: x)
    else:
        step = by_autograd(model, compile_(module, fullgraph=True), loss)
    return replace(step, close=torch.compiler.reset)


def graphed(case: Case, options: Options) -> Step:
    from torch._inductor import config

    config.triton.cudagraph_or_error = True  # graphs are otherwise skipped in silence
    step = compiled(case, options, mode="reduce-overhead")
    begin = torch.compiler.cudagraph_mark_step_begin

    def marked(replay: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (begin(), replay())[1]

    call, launch = marked(step.call), marked(step.launch or step.call)
    return replace(step, call=call, launch=launch, context={**step.context, "graphs": "CUDA"})


def func(case: Case, options: Options) -> Step:
    model = TorchModel(case, options)
    return by_transform(model, _functional(model))


def flat(case: Case, options: Options) -> Step:
    """All parameters are views of one vector, and so are their gradients."""
    model = TorchModel(case, options)
    if not model.trained:
        raise Skip("the model has no parameters to flatten")
    shapes = {name: p.shape for name, p in model.trained.items()}
    sizes = [shape.numel() for shape in shapes.values()]

    def views(vector: Any) -> dict[str, Any]:
        pieces = zip(shapes.items(), vector.split(sizes), strict=True)
        return {name: piece.view(shape) for (name, shape), piece in pieces}

    apply = partial(torch.func.functional_call, model.module)
    pure = Pure(
        lambda vector, state, args, keywords: apply((views(vector), state), args, keywords),
        torch.nn.utils.parameters_to_vector(model.trained.values()).detach(),
        _untrained(model),
        named=views,
    )
    return by_transform(model, pure)


def functorch(case: Case, options: Options) -> Step:
    try:
        from functorch import make_functional_with_buffers
    except ImportError:
        raise Skip(f"torch {torch.__version__} no longer ships functorch") from None
    model = TorchModel(case, options)
    if isinstance(model.module, Function) and model.trained:
        raise Skip("functorch copies its module, which the weights in a closure would not follow")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        apply, parameters, buffers = make_functional_with_buffers(model.module)
    names = [name for name, _ in model.module.named_parameters()]
    pure = Pure(
        lambda parameters, state, args, keywords: apply(parameters, state, *args, **keywords),
        tuple(p.detach() for p in parameters),
        buffers,
        named=lambda gradients: dict(zip(names, gradients, strict=True)),
    )
    return by_transform(model, pure)


def by_autograd(model: TorchModel, forward: Callable[..., Any], loss: Callable[[Any], Any]) -> Step:
    """The step for a callable that holds its own parameters."""
    way = passes.way(model.case, "with_autograd")
    return model.step(way(torch, model, model.in_precision(forward), loss))


def by_transform(
    model: TorchModel, pure: Pure, wrap: Callable[[Any], Any] = lambda call: call
) -> Step:
    recurrent = any(isinstance(part, torch.nn.RNNBase) for part in model.module.modules())
    if recurrent and model.case.hardware.is_gpu and model.case.training:
        raise Skip("cuDNN's recurrent layers do not run under torch.func")
    pure = pure._replace(apply=model.in_precision(pure.apply))
    program = passes.way(model.case, "with_torch_func")(torch, model, pure)
    return model.step(program._replace(call=wrap(program.call)))


def _functional(model: TorchModel) -> Pure:
    apply = partial(torch.func.functional_call, model.module)
    return Pure(
        lambda parameters, state, args, keywords: apply((parameters, state), args, keywords),
        {name: p.detach() for name, p in model.trained.items()},
        _untrained(model),
        named=dict,
    )


def _untrained(model: TorchModel) -> dict[str, Any]:
    frozen = {name: p for name, p in model.module.named_parameters() if not p.requires_grad}
    return frozen | dict(model.module.named_buffers())
