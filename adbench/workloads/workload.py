"""A model and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .call import assignment, require_label
from .chain import BuiltInModel, Chain, walk
from .custom import Custom
from .inputs import Data, Input
from .layer import Layer, Shape

Constant = bool | int | float | str | None


@dataclass(frozen=True, init=False)
class Workload:
    """A model and its inputs: `Workload(model, (8, 16), mask=Input((8,), "bool"))`.

    Each input is a shape, an `Input` or `Data`. A keyword may also be a constant, which is passed
    as it stands. `loss_inputs` go to a `Custom` model's loss, and not to the model.
    """

    model: BuiltInModel | Custom
    inputs: tuple[Input | Data, ...]
    keywords: tuple[tuple[str, Input | Data | Constant], ...] = ()
    loss_inputs: tuple[Input | Data, ...] = ()

    def __init__(
        self,
        model: BuiltInModel | Custom,
        /,
        *inputs: Shape | Input | Data,
        loss_inputs: Sequence[Shape | Input | Data] = (),
        **keywords: Shape | Input | Data | Constant,
    ) -> None:
        named = [(k, v if isinstance(v, Constant) else _input(v)) for k, v in keywords.items()]
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "inputs", tuple(map(_input, inputs)))
        object.__setattr__(self, "keywords", tuple(named))
        object.__setattr__(self, "loss_inputs", tuple(map(_input, loss_inputs)))
        self._validate()

    def _validate(self) -> None:
        model = self.model
        if not isinstance(model, Layer | Chain | Custom):
            raise ValueError(
                f"a Workload's model is a built-in layer or a Custom, not a {type(model).__name__}"
                ': write Custom("name", torch=build)'
            )
        name = str(model)
        require_label("the model name", name)
        if not isinstance(model, Custom):
            first = next(iter(self.inputs), None)
            extra = self.inputs[1:] or self.keywords or self.loss_inputs
            if extra or not isinstance(first, Input) or first.dtype != "float":
                raise ValueError(f"{name} takes exactly one floating-point input, given as a shape")
            model.output_shape(self.shape)

    def __str__(self) -> str:
        return f"{self.model} {self.shapes}"

    @property
    def arrays(self) -> dict[int | str, Input]:
        """The model's inputs that are drawn at random, by position or by keyword."""
        return {key: value for key, value in self.arguments if isinstance(value, Input)}

    @property
    def arguments(self) -> list[tuple[int | str, Input | Data | Constant]]:
        return [*enumerate(self.inputs), *self.keywords]

    @property
    def has_data(self) -> bool:
        return any(isinstance(x, Data) for _, x in self.arguments)

    @property
    def shape(self) -> Shape:
        """The shape of a built-in model's one input."""
        return self.arrays[0].shape

    @property
    def shapes(self) -> str:
        given = [x for _, x in self.arguments if isinstance(x, Input | Data)]
        return ", ".join(map(str, given)) or "()"

    @property
    def layers(self) -> list[tuple[str, Layer, Shape]]:
        """A built-in model's layers, with their paths and input shapes."""
        return [] if isinstance(self.model, Custom) else list(walk(self.model, self.shape))

    def with_model(self, model: BuiltInModel | Custom) -> "Workload":
        if model is self.model:
            return self
        return Workload(model, *self.inputs, loss_inputs=self.loss_inputs, **dict(self.keywords))

    def smallest(self) -> "Workload":
        """A built-in model at batch 4, for checks of structure. Custom inputs stay as they are."""
        if isinstance(self.model, Custom):
            return self
        return Workload(self.model, (4, *self.shape[1:]))


def telling_constants(workloads: Sequence[Workload]) -> list[tuple[str, ...]]:
    """For each workload, the constant keywords that tell it from those with the same name."""
    names = list(map(str, workloads))
    firsts: dict[str, dict[str, object]] = {}
    varying = set()
    for name, workload in zip(names, workloads, strict=True):
        own: dict[str, object] = dict(workload.keywords)
        first = firsts.setdefault(name, own)
        varying |= {(name, key) for key in first | own if first.get(key, ...) != own.get(key, ...)}
    return [
        tuple(
            assignment(key, value)
            for key, value in workload.keywords
            if isinstance(value, Constant) and (name, key) in varying
        )
        for name, workload in zip(names, workloads, strict=True)
    ]


def _input(value: Any) -> Input | Data:
    return value if isinstance(value, Input | Data) else Input(value)
