from dataclasses import dataclass
from typing import Any

import numpy as np

from ..layer import Array, FlaxSlot, Layer, Pullback, Shape, Weights, affine_weights, require_sizes

_NAMES = ("weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0")


@dataclass(frozen=True)
class GRU(Layer):
    """A gated recurrent layer that starts from zero, and returns the state after every token."""

    inputs: int
    outputs: int

    flax_slots = {name: FlaxSlot("params", name) for name in _NAMES}

    def __post_init__(self) -> None:
        require_sizes("GRU", self.inputs, self.outputs)

    def __str__(self) -> str:
        return f"GRU({self.inputs} => {self.outputs})"

    def output_shape(self, shape: Shape) -> Shape:
        fits = len(shape) == 3 and shape[2] == self.inputs
        self.require(fits, f"(batch, tokens, {self.inputs})", shape)
        return (*shape[:2], self.outputs)

    def weights(self, rng: np.random.Generator, shape: Shape) -> Weights:
        maps = (affine_weights(rng, (3 * self.outputs, n)) for n in (self.inputs, self.outputs))
        return dict(zip(_NAMES, (x for each in maps for x in each.values()), strict=True))

    def flops(self, shape: Shape) -> int:
        return 6 * shape[0] * shape[1] * self.outputs * (self.inputs + self.outputs)

    def torch(self, torch: Any, shape: Shape) -> Any:
        class States(torch.nn.GRU):
            def forward(self, x: Any) -> Any:
                # Under vmap, the state that torch would make for itself has no batch axis.
                return super().forward(x, x.new_zeros(1, len(x), self.hidden_size))[0]

        return States(self.inputs, self.outputs, batch_first=True)

    def linen(self, nn: Any, name: str, training: bool) -> Any:
        size = self.outputs

        class Scanned(nn.Module):
            @nn.compact
            def __call__(self, x: Any) -> Any:
                w_x, b_x, w_h, b_h = (self.get_variable("params", name) for name in _NAMES)

                def cell(module: Any, state: Any, given: Any) -> Any:
                    own = state @ w_h.T + b_h
                    gates = nn.sigmoid(given[:, : 2 * size] + own[:, : 2 * size])
                    new = nn.tanh(given[:, 2 * size :] + gates[:, :size] * own[:, 2 * size :])
                    return (new + gates[:, size:] * (state - new),) * 2

                start = x.__array_namespace__().zeros((len(x), size), x.dtype)
                return nn.scan(cell, in_axes=1, out_axes=1)(self, start, x @ w_x.T + b_x)[1]

        return Scanned(name=name)

    def reference(self, weights: Weights, x: Array, training: bool) -> tuple[Array, Pullback]:
        w_x, b_x, w_h, b_h = (weights[name] for name in _NAMES)
        size, given = self.outputs, x @ w_x.T + b_x
        states, saved = [np.zeros((len(x), size))], []
        for token in given.swapaxes(0, 1):
            own = states[-1] @ w_h.T + b_h
            reset, keep = np.split(1 / (1 + np.exp(-(token + own)[:, : 2 * size])), 2, axis=1)
            new = np.tanh(token[:, 2 * size :] + reset * own[:, 2 * size :])
            saved.append((reset, keep, new, own[:, 2 * size :]))
            states.append(new + keep * (states[-1] - new))

        def pullback(dy: Array) -> tuple[Array, Weights]:
            dgiven, down, dstate = np.zeros_like(given), np.zeros_like(given), states[0]
            for t, (reset, keep, new, last) in reversed(list(enumerate(saved))):
                dstate = dstate + dy[:, t]
                dnew = dstate * (1 - keep) * (1 - new * new)
                dreset = dnew * last * reset * (1 - reset)
                dkeep = dstate * (states[t] - new) * keep * (1 - keep)
                dgiven[:, t] = np.hstack([dreset, dkeep, dnew])
                down[:, t] = np.hstack([dreset, dkeep, dnew * reset])
                dstate = dstate * keep + down[:, t] @ w_h
            gradients = [
                found
                for d, of in ((dgiven, x), (down, np.stack(states[:-1], 1)))
                for found in (np.tensordot(d, of, ((0, 1), (0, 1))), d.sum((0, 1)))
            ]
            return dgiven @ w_x, dict(zip(_NAMES, gradients, strict=True))

        return np.stack(states[1:], 1), pullback
