"""Well-known networks, made of built-in layers."""

from itertools import pairwise

from .chain import BuiltInModel, Chain
from .layers import (
    GELU,
    Attention,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Flatten,
    LayerNorm,
    MaxPool,
    ReLU,
)


def activated(layer: Dense | Conv, activation: ReLU | GELU) -> Chain:
    """A layer and its activation, named as in Lux.jl: `Dense(2 => 2, relu)`."""
    return Chain(f"{str(layer)[:-1]}, {activation})", (layer, activation))


def vgg16() -> Chain:
    """VGG16 with BatchNorm for (3, 32, 32) images and ten classes: 33,646,666 parameters."""
    layers: list[BuiltInModel] = []
    channels = 3
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            layers += [Conv((3, 3), channels, width, padding=1), ReLU(), BatchNorm(width)]
            channels = width
        layers.append(MaxPool())
    layers += [Flatten(), Dense(512, 4096), ReLU(), Dropout(0.5)]
    layers += [Dense(4096, 4096), ReLU(), Dropout(0.5), Dense(4096, 10)]
    return Chain("vgg16", tuple(layers))


def lenet() -> Chain:
    """LeNet-5 for (1, 28, 28) images."""
    features = (Conv((5, 5), 1, 6), ReLU(), MaxPool(), Conv((5, 5), 6, 16), ReLU(), MaxPool())
    head = (Flatten(), Dense(256, 120), ReLU(), Dense(120, 84), ReLU(), Dense(84, 10))
    return Chain("lenet", features + head)


def mlp(*widths: int) -> Chain:
    """Dense, BatchNorm and ReLU for each hidden width, then a last Dense."""
    layers: list[BuiltInModel] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [Dense(inputs, outputs), BatchNorm(outputs), ReLU()]
    return Chain(f"mlp({' => '.join(map(str, widths))})", (*layers, Dense(*widths[-2:])))


def transformer_block(width: int, heads: int) -> Chain:
    """A pre-norm block for (batch, tokens, width) inputs."""
    attend = (LayerNorm(width), Dense(width, 3 * width), Attention(heads), Dense(width, width))
    mix = (LayerNorm(width), Dense(width, 4 * width), GELU(), Dense(4 * width, width))
    halves = (Chain("attend", attend, residual=True), Chain("mix", mix, residual=True))
    return Chain(f"transformer({width}, heads={heads})", halves)
