"""A workload as a torch module with its data in place: what every torch backend starts from."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import attention
from torch.utils import _pytree as pytree

from ...model.passes import PASSES
from ...workloads import Case, Custom, data
from ...workloads.case import DTYPES
from ...workloads.chain import BuiltInModel
from ...workloads.layer import Array, Layer, Shape
from .. import nests, seeds
from ..step import (
    UNREACHED,
    Options,
    Program,
    Skip,
    Step,
    Value,
    Weight,
    build,
    leaves,
)
from . import dropout, function, precision
from .loss import finite_sum_of_squares, sum_of_squares

_MOST_DENSE, _BUCKETS = 2**24, 1_000_003  # elements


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
            self.module = built if isinstance(built, nn.Module) else function.Function(built)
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
        self._given = nests.Arguments(case.workload, _flatten, _seed, options.estimated)
        self.inputs = {key: self.place(x) for key, x in self._given.arrays.items()}
        self.float_inputs = {key: x for key, x in self.inputs.items() if x.is_floating_point()}
        self._copies: dict[int | str, Any] = {}
        self.binds_late = options.copy_inputs or options.renewable  # the inputs, in each call
        self.trained = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        self.loss_inputs = {key: self.place(x) for key, x in self._given.loss_arrays.items()}
        self._own_loss = model.loss_for("torch") if isinstance(model, Custom) else None
        self.loss = self.in_precision(self._loss)
        self._overridden = precision.set_for(case)
        _seed()
        self._seeded = self._random_state()

    def arguments(self, changed: Mapping[int | str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        inputs = {**self.inputs, **self._copies, **changed}
        if self.options.copy_inputs:
            inputs = {key: x.clone() for key, x in inputs.items()}
        return self._given.of_model(inputs)

    def loss_of(self, pure: Pure) -> Callable[[Any], Any]:
        """The loss as a function of the parameters alone."""

        def loss(parameters: Any) -> Any:
            # A transform lets a function write only to tensors that were made inside it.
            state = {name: x.clone() for name, x in pure.state.items()}
            return self.loss(pure.apply(parameters, state, *self.arguments({})))

        return loss

    def direction(self) -> dict[str, Any]:
        if not self.trained:
            raise Skip("the model has no parameters")
        return {n: self.place(data.direction(p.shape)).to(p.dtype) for n, p in self.trained.items()}

    def output_with(self, changed: Mapping[int | str, Any]) -> dict[str, Value]:
        """With some inputs replaced, and with the same random numbers each time."""
        with self._mode(grad=False):
            _seed()
            output = self.read_output(_called(self.module, *self.arguments(changed)))
        _seed()
        return output

    def in_precision(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Under autocast if the case asks for it, which backward passes must stay outside of."""
        if self.case.dtype != "amp":
            return function
        autocast = torch.autocast(self.device.type, torch.bfloat16)

        def cast(*args: Any, **keywords: Any) -> Any:
            with autocast:
                return function(*args, **keywords)

        return cast

    def run(self, forward: Callable[..., Any]) -> Callable[[], Any]:
        """A call of the module, or of something that stands for it, on the model's inputs."""
        if self.binds_late:
            return lambda: _called(forward, *self.arguments({}))
        args, keywords = self.arguments({})
        return partial(forward, *args, **keywords)

    def value(self, tensor: Any) -> Value:
        return value(tensor)

    def read_output(self, output: Any) -> dict[str, Value]:
        return {name: value(x) for name, x in leaves(output)}

    def read_gradients(
        self, loss: Any, of_parameters: Mapping[str, Any], of_inputs: Mapping[int | str, Any]
    ) -> dict[str, Value]:
        found = _by_gradient_name(of_parameters, of_inputs)
        wanted = _by_gradient_name(self.trained, {k: self.float_inputs[k] for k in of_inputs})
        return {"loss": value(loss)} | {
            name: value(torch.zeros_like(x) if found[name] is None else found[name])
            for name, x in wanted.items()
        }

    def step(self, program: Program) -> Step:
        call = program.call
        versions = [x._version for x in self.inputs.values()]
        return Step(
            call=_waiting(call, self.device) if self.device.type == "cuda" else call,
            launch=call,
            read=program.read,
            mode=lambda: self._mode(program.records_graph),
            is_random=lambda: not torch.equal(self._seeded, self._random_state()),
            loss_at=self._loss_at,
            weights=self._weights,
            wrote_inputs=lambda: versions != [x._version for x in self.inputs.values()],
            before=program.before,
            renew=self._renew,
            overridden=self._overridden,
            caveats=self._caveats,
            context={"weights": "closed over"} if self._closes_over() else {},
        )

    def _loss(self, output: Any, changed: Mapping[int | str, Any] | None = None) -> Any:
        if self._own_loss is None:
            return (finite_sum_of_squares if self.options.finite_loss else sum_of_squares)(output)
        extra, named = self._given.of_loss({**self.loss_inputs, **(changed or {})})
        return self._own_loss(output, *extra, **named)

    def _renew(self) -> None:
        self._copies = {key: x.clone() for key, x in self.inputs.items()}

    def _closes_over(self) -> bool:
        return isinstance(self.module, function.Function) and any(
            True for _ in self.module.parameters()
        )

    def _caveats(self) -> list[str]:
        found = []
        if self.device.type == "cuda" and precision.uses_tf32() != (self.case.dtype == "tf32"):
            found.append("the model changes the TF32 setting as it runs, against its row's label")
        if not (self.case.training and isinstance(self.module, function.Function)):
            return found
        known = {id(x) for x in [*self.module.parameters(), *self.inputs.values()]}
        with self._mode(grad=True):
            missed = function.unreached(self.loss(self.run(self.module)()), known)
        return [*found, f"{missed} {UNREACHED} get no gradient"] if missed else found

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
            if PASSES[self.case.pass_].advanced:  # the fused kernels have no rules for these passes
                stack.enter_context(attention.sdpa_kernel(attention.SDPBackend.MATH))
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

    def place(self, array: Any) -> Any:
        """A copy in torch's own, 64-byte aligned memory, and in the case's precision.

        A tensor that the user made in another precision than the default keeps it.
        """
        if not isinstance(array, torch.Tensor):
            array = np.asarray(array)
            dtype = self.dtype if array.dtype.kind == "f" else None
            return torch.tensor(array, dtype=dtype, device=self.device)
        follows = array.dtype == torch.float32 or (
            array.is_floating_point() and self.case.dtype == "fp64"
        )
        return array.detach().to(self.device, self.dtype if follows else None, copy=True)

    def _random_state(self) -> Any:
        return torch.cuda.get_rng_state() if self.device.type == "cuda" else torch.get_rng_state()


class _Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def _module(model: BuiltInModel, shape: Shape) -> Any:
    if isinstance(model, Layer):
        return model.torch(torch, shape)
    parts = [_module(part, part_shape) for _, part, part_shape in model.parts(shape, "")]
    return _Residual(*parts) if model.residual else nn.Sequential(*parts)


def _flatten(nest: Any) -> Any:
    leaves, spec = pytree.tree_flatten(nest)
    try:
        paths = [pytree.keystr(path) for path, _ in pytree.tree_flatten_with_path(nest)[0]]
    except (ValueError, NotImplementedError):  # a container was registered without its keys
        paths = list(map(str, range(len(leaves))))
    names = [".".join(re.findall(r"\w+", path)) for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, range(len(leaves))))
    return list(zip(names, leaves, strict=True)), partial(pytree.tree_unflatten, treespec=spec)


def _called(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


def _by_gradient_name(parameters: Mapping[str, Any], inputs: Mapping[int | str, Any]) -> Any:
    named: Sequence[tuple[str, Any]] = [(f"input {key}", x) for key, x in inputs.items()]
    return {f"grad {name}": x for name, x in [*parameters.items(), *named]}


def value(tensor: Any, copy: bool = True) -> Value:
    own = torch.as_tensor(tensor).detach()
    own = own.to_local() if hasattr(own, "to_local") else own  # of a DTensor
    is_too_large = own.layout != torch.strided and own.numel() > _MOST_DENSE
    host = (_folded(own) if is_too_large else own.resolve_conj().to_dense()).to("cpu", copy=copy)
    array = (host.float() if host.dtype == torch.bfloat16 else host).numpy()
    return Value(
        array, torch.as_tensor(tensor).device.type, str(tensor.dtype).removeprefix("torch.")
    )


def _folded(sparse: Any) -> Any:
    """A sparse tensor that is too large to be made dense. Each entry is added at its place in the
    flattened tensor, modulo a prime, so a wrong value or a wrong index still shows."""
    entries, places = sparse.to_sparse_coo().coalesce(), 0
    for size, indices in zip(entries.shape, entries.indices(), strict=False):
        places = (places * size + indices) % _BUCKETS
    values = entries.values()
    rows = max(1, _BUCKETS // values.shape[1:].numel())
    return values.new_zeros((rows, *values.shape[1:])).index_add_(0, places % rows, values)


def _waiting(call: Callable[[], Any], device: Any) -> Callable[[], Any]:
    synchronize = torch.cuda.synchronize

    def wait() -> Any:
        result = call()
        synchronize(device)
        return result

    return wait


def _seed() -> None:
    seeds.reset()
    torch.manual_seed(data.SEED)
