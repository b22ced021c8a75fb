"""Dense and Conv by hand, with no framework: the floor under the frameworks' overhead.

This shares no code with the float64 reference that checks it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...workloads import Case, Conv, data
from ...workloads.case import DTYPES
from ...workloads.layer import Array
from ..step import Options, Step, Value

Passes = tuple[Callable[[], Array], Callable[[], tuple[Any, ...]]]
_REVERSE = ("loss", "grad weight", "grad bias", "grad input 0")


def by_hand(case: Case, options: Options) -> Step:
    dtype, model = DTYPES[case.dtype], case.workload.model
    weights = data.weights(case.workload)
    arrays = (weights["weight"], weights["bias"], data.inputs(case.workload)[0])
    weight, bias, x = (array.astype(dtype) for array in arrays)
    if isinstance(model, Conv):
        forward, reverse = _conv(weight, bias, x, model.padding)
    else:
        forward, reverse = _dense(weight, bias, x)

    def read(result: Any) -> dict[str, Value]:
        named = zip(_REVERSE, result, strict=True) if case.training else [("output", result)]
        return {name: Value(np.asarray(x), "cpu", str(x.dtype)) for name, x in named}

    return Step(reverse if case.training else forward, read)


def _dense(weight: Array, bias: Array, x: Array) -> Passes:
    def forward() -> Array:
        y = x @ weight.T
        y += bias
        return y

    def reverse() -> tuple[Any, ...]:
        y = forward()
        dy = (2 * y).reshape(-1, len(weight))
        dx = (dy @ weight).reshape(x.shape)
        return np.vdot(y, y), dy.T @ x.reshape(len(dy), -1), dy.sum(0), dx

    return forward, reverse


def _conv(weight: Array, bias: Array, x: Array, pad: int) -> Passes:
    """One image at a time, so that its matrix of patches stays in the cache."""
    kernel, matrix = weight.shape[2:], weight.reshape(len(weight), -1)
    height, width = (n + 2 * pad - k + 1 for n, k in zip(x.shape[2:], kernel, strict=True))

    def patches(image: Array) -> Array:
        """(channels * kernel height * kernel width, output positions)"""
        padded = np.pad(image, [(0, 0), (pad, pad), (pad, pad)]) if pad else image
        return sliding_window_view(padded, (height, width), (1, 2)).reshape(-1, height * width)

    def forward() -> Array:
        y = np.empty((len(x), len(weight), height * width), x.dtype)
        for image, out in zip(x, y, strict=True):
            np.matmul(matrix, patches(image), out=out)
            out += bias[:, None]
        return y.reshape(len(x), -1, height, width)

    def reverse() -> tuple[Any, ...]:
        loss, dmatrix, dbias = x.dtype.type(0), np.zeros_like(matrix), np.zeros_like(bias)
        dx = np.zeros((*x.shape[:2], x.shape[2] + 2 * pad, x.shape[3] + 2 * pad), x.dtype)
        for image, dimage in zip(x, dx, strict=True):
            columns = patches(image)
            y = matrix @ columns + bias[:, None]
            loss += np.vdot(y, y)
            y *= 2
            dmatrix += y @ columns.T
            dbias += y.sum(1)
            spread = (matrix.T @ y).reshape(-1, *kernel, height, width)
            for i, j in np.ndindex(*kernel):
                dimage[:, i : i + height, j : j + width] += spread[:, i, j]
        inside = dx[:, :, pad : pad + x.shape[2], pad : pad + x.shape[3]]
        return loss, dmatrix.reshape(weight.shape), dbias, inside

    return forward, reverse
