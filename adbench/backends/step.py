"""What a backend makes of a case.

When adbench benchmarks itself it times steps that earlier commits prepare. Adding a field to `Step`
makes those commits too old to be measured.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..workloads.custom import Factory
from ..workloads.layer import Array


class Skip(Exception):
    """The case cannot run here, and that is nobody's fault."""


class NotInstalled(Exception):
    """The case needs a library that this environment lacks."""


class Value(NamedTuple):
    """One result, copied to the host in torch's layout, with where and how it was held."""

    array: Array
    device: str
    dtype: str


class Weight(NamedTuple):
    """One of a model's own arrays, copied to the host."""

    array: Array
    is_parameter: bool  # trained or frozen, as opposed to a buffer or other state


@dataclass(frozen=True)
class Options:
    """Departures from the usual step, for checks and for models that need them."""

    dropout: bool = True
    compile: bool = True  # False runs JAX operation by operation
    device: str | None = None  # a torch device, in place of the case's
    weights: Mapping[str, Array] | None = None  # parameters, in place of those the factory drew
    copy_inputs: bool = False  # before each call, for a model that writes to them
    finite_loss: bool = False  # the default loss passes over infinite outputs
    renewable: bool = False  # the step's `renew` takes effect
    estimated: bool = False  # its large arrays need no values, and it is called only twice


@dataclass(frozen=True)
class Step:
    """A prepared call that returns when the device has finished.

    Attributes:
        call: The call itself, with nothing around it. It runs inside `mode`.
        read: Names the arrays in what `call` returned: "output...", or "loss" and "grad ...".
        mode: Thread state such as `no_grad`. Timing enters it once, outside the loop.
        is_random: Whether the calls so far have used dropout or other random numbers.
        loss_at: The loss once the arrays behind the named gradients have been moved by so much.
        memory: The compiler's estimate of the bytes that one call needs.
        close: Forgets compiled code, which would otherwise leak into the next step.
        weights: The model's parameters and buffers, by the names that their gradients have.
        wrote_inputs: Whether the calls so far have written to the model's inputs.
        before: Runs untimed before every call, to undo what the last one did.
        caveats: What a reader of the figure should know, a sentence each.
        context: What sets its figures apart from those of earlier releases.
        compiled: The whole call as XLA has compiled it.
        renew: Has later calls use new copies of the inputs.
        overridden: The project's settings that the case's precision has replaced, as they were.
        launch: The call without its wait for a GPU.
    """

    call: Callable[[], Any]
    read: Callable[[Any], dict[str, Value]]
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    is_random: Callable[[], bool] = lambda: False
    loss_at: Callable[[Mapping[str, Array]], float] | None = None
    memory: Callable[[], int] | None = None
    close: Callable[[], None] = lambda: None
    weights: Callable[[], dict[str, Weight]] = dict
    wrote_inputs: Callable[[], bool] = lambda: False
    before: Callable[[], None] | None = None
    caveats: Callable[[], list[str]] = list
    context: Mapping[str, str] = dataclasses.field(default_factory=dict)
    compiled: Callable[[], Any] | None = None
    renew: Callable[[], None] | None = None
    overridden: Mapping[str, str] = dataclasses.field(default_factory=dict)
    launch: Callable[[], Any] | None = None

    def __call__(self) -> Any:
        if self.before:
            self.before()
        with self.mode():
            return self.call()

    def answer(self) -> dict[str, Value]:
        result = self()
        with self.mode():
            return self.read(result)


class Program(NamedTuple):
    """What a pass makes of a model, and a backend makes a step of."""

    call: Callable[..., Any]
    read: Callable[[Any], dict[str, Value]]
    arguments: tuple[Any, ...] = ()  # of a JAX call, which the backend has yet to jit
    records_graph: bool = False  # a torch call runs with gradients enabled
    before: Callable[[], None] | None = None


Prepare = Callable[..., Step]
"""`prepare(case, **options)`, for the commit under test."""

UNREACHED = "weights that its function closes over could not be reached, so they"
NO_ARRAY = "the model returned no array: give Custom a loss="
NO_GRADIENT = "the output holds no floating-point array, so it has no gradient"


def wants_device(factory: Factory) -> bool:
    wanted = inspect.signature(factory).parameters.get("device")
    return wanted is not None and wanted.default is wanted.empty


class NotCallable(TypeError):
    def __init__(self, returned: str) -> None:
        super().__init__(f"the factory returned {returned}, not a module or a function")
        self.returned = returned


def build(factory: Factory, device: Any, /, **parameters: Any) -> Any:
    """Calls a user's factory, with the device if it asks for one."""
    try:
        model = factory(**({"device": device} if wants_device(factory) else {}) | parameters)
    except NotImplementedError as error:  # asv's way to skip
        raise Skip(str(error) or "the factory raised NotImplementedError") from error
    if not callable(model):
        raise NotCallable(type(model).__name__)
    return model


def leaves(
    output: Any, path: str = "output", inner: Callable[[Any], Sequence[Any]] = lambda other: ()
) -> Iterator[tuple[str, Any]]:
    """The arrays in nested tuples, lists, mappings and dataclasses.

    Anything else is passed over, unless `inner` knows what it holds.
    """
    if isinstance(output, Mapping):  # a TensorDict has a dtype and a shape too
        for key in sorted(output.keys(), key=str):
            yield from leaves(output[key], f"{path}.{key}", inner)
    elif dataclasses.is_dataclass(output):
        for field in dataclasses.fields(output):
            yield from leaves(getattr(output, field.name, None), f"{path}.{field.name}", inner)
    elif hasattr(output, "dtype") and hasattr(output, "shape"):
        yield path, output
    else:
        for index, item in enumerate(output if isinstance(output, tuple | list) else inner(output)):
            yield from leaves(item, f"{path}.{index}", inner)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
