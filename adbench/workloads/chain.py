"""Layers in sequence."""

from collections.abc import Iterator
from dataclasses import dataclass

from .layer import Layer, Shape


@dataclass(frozen=True)
class Chain:
    """Layers or chains applied in order. A `residual` chain adds its input to its output."""

    name: str
    layers: tuple["Layer | Chain", ...]
    residual: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        if not self.layers or not all(isinstance(part, Layer | Chain) for part in self.layers):
            raise ValueError(f"Chain {self.name!r} needs a list of layers, such as [Dense(2, 2)]")

    def __str__(self) -> str:
        return self.name

    def output_shape(self, shape: Shape) -> Shape:
        output = shape
        for part in self.layers:
            output = part.output_shape(output)
        if self.residual and output != shape:
            raise ValueError(f"the residual chain {self} turns {shape} into {output}")
        return output

    def parts(self, shape: Shape, path: str) -> Iterator[tuple[str, "Layer | Chain", Shape]]:
        """Each part with its path, which prefixes the names of its weights, and its input shape."""
        for index, part in enumerate(self.layers):
            yield f"{path}{index}.", part, shape
            shape = part.output_shape(shape)


BuiltInModel = Layer | Chain


def walk(model: BuiltInModel, shape: Shape, path: str = "") -> Iterator[tuple[str, Layer, Shape]]:
    """Every layer of a model with its path (such as "3.0.") and its input shape."""
    if isinstance(model, Layer):
        yield path, model, shape
    else:
        for inner, part, part_shape in model.parts(shape, path):
            yield from walk(part, part_shape, inner)
