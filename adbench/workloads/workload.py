"""A model and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .chain import Chain, Described, walk
from .custom import Custom
from .inputs import Input
from .layer import Layer, Shape

Constant = bool | int | float | str | None


@dataclass(frozen=True, init=False)
class Workload:
    """A model and its inputs: `Workload(model, (8, 16), mask=Input((8,), "bool"))`.

    Each input is a shape or an `Input`. A keyword may also be a constant, which is passed as it
    stands. `loss_inputs` go to a `Custom` model's loss, and not to the model.
    """

    model: Described | Custom
    inputs: tuple[Input, ...]
    keywords: tuple[tuple[str, Input | Constant], ...] = ()
    loss_inputs: tuple[Input, ...] = ()

    def __init__(
        self,
        model: Described | Custom,
        /,
        *inputs: Shape | Input,
        loss_inputs: Sequence[Shape | Input] = (),
        **keywords: Shape | Input | Constant,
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
                f"a Workload's model is a described layer or a Custom, not a {type(model).__name__}"
                ': write Custom("name", torch=build)'
            )
        name = str(model)
        if not name or "/" in name or not name.isprintable():
            raise ValueError(f"the model name {name!r} must be printable text without '/'")
        if not self.arrays:
            raise ValueError(f"the workload {name} has no input: give a shape such as (32, 64)")
        if not isinstance(model, Custom):
            extra = self.inputs[1:] or self.keywords or self.loss_inputs
            if extra or self.inputs[0].dtype != "float":
                raise ValueError(f"{name} takes exactly one floating-point input")
            model.output_shape(self.shape)

    def __str__(self) -> str:
        return f"{self.model} {self.shapes}"

    @property
    def arrays(self) -> dict[int | str, Input]:
        """The model's array inputs, by position or by keyword."""
        named = [(key, value) for key, value in self.keywords if isinstance(value, Input)]
        return dict([*enumerate(self.inputs), *named])

    @property
    def shape(self) -> Shape:
        """The shape of a described model's one input."""
        return self.inputs[0].shape

    @property
    def shapes(self) -> str:
        return ", ".join(str(array.shape) for array in self.arrays.values())

    @property
    def layers(self) -> list[tuple[str, Layer, Shape]]:
        """A described model's layers, with their paths and input shapes."""
        return [] if isinstance(self.model, Custom) else list(walk(self.model, self.shape))

    def with_model(self, model: Described | Custom) -> "Workload":
        return Workload(model, *self.inputs, loss_inputs=self.loss_inputs, **dict(self.keywords))

    def smallest(self) -> "Workload":
        """A described model at batch 4, for checks of structure. Custom inputs stay as they are."""
        if isinstance(self.model, Custom):
            return self
        return Workload(self.model, (4, *self.shape[1:]))


def _input(value: Any) -> Input:
    return value if isinstance(value, Input) else Input(value)
