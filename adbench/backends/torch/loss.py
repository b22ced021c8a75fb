"""The loss of a model that brings none of its own."""

from typing import Any

import torch

from ..step import NO_ARRAY, NO_GRADIENT, Skip, leaves


def sum_of_squares(output: Any) -> Any:
    if isinstance(output, torch.Tensor) and output.is_floating_point():
        return output.square().sum()
    arrays = [
        torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
        for _, x in leaves(output)
        if isinstance(x, torch.Tensor)
    ]
    terms = [x.square().sum() for x in arrays if x.is_floating_point()]
    if not terms:
        raise Skip(NO_GRADIENT) if any(leaves(output)) else TypeError(NO_ARRAY)
    return sum(terms[1:], terms[0])


def finite_sum_of_squares(output: Any) -> Any:
    return sum_of_squares([x.masked_fill(x.isinf(), 0) for _, x in leaves(output)])
