"""A workload as a torch module with its data in place: what every torch backend starts from."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...workloads import Case, Custom, data
from ...workloads.case import DTYPES
from ...workloads.chain import Described
from ...workloads.layer import Array, Layer, Shape
from ..step import (
    NO_ARRAY,
    NO_GRADIENT,
    Options,
    Program,
    Skip,
    Step,
    Value,
    Weight,
    arguments,
    build,
    leaves,
)
from . import dropout


class Pure(NamedTuple):
    """A model as a function with no state of its own, for torch.func's transforms."""

    apply: Callable[[Any, Any, Any, Any], Any]  # of parameters, other state, arguments and keywords
    parameters: Any
    state: Any
    named: Callable[[Any], dict[str, Any]]  # anything shaped like `parameters`, by their names


class TorchModel:
    """The module, its inputs and its loss, on the case's device and in its precision."""

    def __init__(self, case: Case, options: Options) -> None:
        self.case, self.options = case, options
        self.device = torch.device(options.device or case.hardware.kind)
        self.dtype = getattr(torch, DTYPES[case.dtype])
        model = case.workload.model
        _seed()
        if isinstance(model, Custom):
            assert callable(model.torch)
            built = build(model.torch, self.device)
            self.module = built if isinstance(built, nn.Module) else _Function(built)
        else:
            with torch.device("meta"):  # skips initialising weights that are replaced anyway
                self.module = _module(model, case.workload.shape)
            state = {name: torch.tensor(w) for name, w in data.weights(case.workload).items()}
            self.module.load_state_dict(state, assign=True)
        self.module.to(self.device, self.dtype).train(case.training)
        for name, array in (options.weights or {}).items():
            self.module.get_parameter(name).data.copy_(self.place(array))
        if not options.dropout:
            dropout.zero_rates(self.module)
        self.inputs = {key: self.place(x) for key, x in data.inputs(case.workload).items()}
        self.float_inputs = {key: x for key, x in self.inputs.items() if x.is_floating_point()}
        self.trained = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        self.loss = _finite_sum_of_squares if options.finite_loss else _sum_of_squares
        if isinstance(model, Custom) and (own := model.loss_for("torch")):
            extra = [self.place(x) for x in data.loss_inputs(case.workload)]
            self.loss = lambda output: own(output, *extra)
        _set_precision(case.dtype)
        _seed()
        self._seeded = self._random_state()

    def arguments(self, changed: Mapping[int | str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        inputs = {**self.inputs, **changed}
        if self.options.copy_inputs:
            inputs = {key: x.clone() for key, x in inputs.items()}
        return arguments(self.case.workload, inputs)

    def run(self, forward: Callable[..., Any]) -> Callable[[], Any]:
        """A call of the module, or of something that stands for it, on the model's inputs."""
        if self.options.copy_inputs:
            return lambda: _called(forward, *self.arguments({}))
        args, keywords = self.arguments({})
        return partial(forward, *args, **keywords)

    def read_output(self, output: Any) -> dict[str, Value]:
        return {name: value(x) for name, x in leaves(output)}

    def read_gradients(
        self, loss: Any, of_parameters: Mapping[str, Any], of_inputs: Mapping[int | str, Any]
    ) -> dict[str, Value]:
        found = _by_gradient_name(of_parameters, of_inputs)
        wanted = _by_gradient_name(self.trained, self.float_inputs)
        return {"loss": value(loss)} | {
            name: value(torch.zeros_like(x) if found[name] is None else found[name])
            for name, x in wanted.items()
        }

    def step(self, program: Program) -> Step:
        call = program.call
        versions = [x._version for x in self.inputs.values()]
        return Step(
            call=_waiting(call, self.device) if self.device.type == "cuda" else call,
            read=program.read,
            mode=lambda: self._mode(program.records_graph),
            is_random=lambda: not torch.equal(self._seeded, self._random_state()),
            loss_at=self._loss_at,
            has_weights=bool(list(self.module.parameters())),
            weights=self._weights,
            wrote_inputs=lambda: versions != [x._version for x in self.inputs.values()],
        )

    def _weights(self) -> dict[str, Weight]:
        groups = [(self.module.named_parameters(), True), (self.module.named_buffers(), False)]
        return {
            name: Weight(value(x).array, is_parameter)
            for named, is_parameter in groups
            for name, x in named
        }

    @contextmanager
    def _mode(self, grad: bool) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(grad))
            if not self.options.dropout:
                stack.enter_context(dropout.bypassed())
            yield

    def _loss_at(self, shifts: Mapping[str, Array]) -> float:
        tensors = _by_gradient_name(self.trained, self.float_inputs)
        before = {name: tensors[name].data for name in shifts}
        try:
            for name, shift in shifts.items():
                tensors[name].data = before[name] + self.place(shift)
            _seed()
            with self._mode(grad=True):
                args, keywords = self.arguments({})
                return float(self.loss(self.module(*args, **keywords)).detach())
        finally:
            for name, values in before.items():
                tensors[name].data = values

    def place(self, array: Array) -> Any:
        # torch.tensor copies into torch's own, 64-byte aligned memory.
        dtype = self.dtype if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self.device)

    def _random_state(self) -> Any:
        return torch.cuda.get_rng_state() if self.device.type == "cuda" else torch.get_rng_state()


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)


class _Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def _module(model: Described, shape: Shape) -> Any:
    if isinstance(model, Layer):
        return model.torch(torch, shape)
    parts = [_module(part, part_shape) for _, part, part_shape in model.parts(shape, "")]
    return _Residual(*parts) if model.residual else nn.Sequential(*parts)


def _sum_of_squares(output: Any) -> Any:
    if isinstance(output, torch.Tensor) and output.is_floating_point():
        return output.square().sum()
    terms = [x.square().sum() for _, x in leaves(output) if x.is_floating_point()]
    if not terms:
        raise Skip(NO_GRADIENT) if any(leaves(output)) else TypeError(NO_ARRAY)
    return sum(terms[1:], terms[0])


def _finite_sum_of_squares(output: Any) -> Any:
    return _sum_of_squares([x.masked_fill(x.isinf(), 0) for _, x in leaves(output)])


def _called(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


def _by_gradient_name(parameters: Mapping[str, Any], inputs: Mapping[int | str, Any]) -> Any:
    named: Sequence[tuple[str, Any]] = [(f"input {key}", x) for key, x in inputs.items()]
    return {f"grad {name}": x for name, x in [*parameters.items(), *named]}


def value(tensor: Any) -> Value:
    host = tensor.detach().to("cpu", copy=tensor.is_cuda)
    array = (host.float() if host.dtype == torch.bfloat16 else host).numpy()
    return Value(array, tensor.device.type, str(tensor.dtype).removeprefix("torch."))


def _waiting(call: Callable[[], Any], device: Any) -> Callable[[], Any]:
    synchronize = torch.cuda.synchronize

    def wait() -> Any:
        result = call()
        synchronize(device)
        return result

    return wait


def _set_precision(dtype: str) -> None:
    # The older switches: once `fp32_precision` is set, reading these raises, and Inductor does.
    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    torch.backends.cudnn.allow_tf32 = dtype == "tf32"
    torch.backends.cudnn.benchmark = True  # XLA autotunes too


def _seed() -> None:
    random.seed(data.SEED)
    np.random.seed(data.SEED)
    torch.manual_seed(data.SEED)
