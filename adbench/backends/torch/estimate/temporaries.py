"""The larger buffers that CUDA's kernels allocate for themselves, and release before they return.

Each rule takes an operator's arguments, and gives the bytes of each buffer.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch

from .state import tensors_in

_NO_REDUCTION = 0
_LONGEST_SORT_IN_PLACE, _MOST_UNSORTED_INDICES = 4096, 3072


def of(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[int]:
    name = func.overloadpacket.__name__ if func.namespace == "aten" else ""
    sizes = _RULES[name](result, *args, **kwargs) if name in _RULES else []
    if name in _NEEDS_DENSE_ARGUMENTS:
        sizes = [*sizes, *(x.nbytes for x in tensors_in(*args) if not _is_dense(name, x))]
    return [size for size in sizes if size]


def _is_dense(name: str, x: Any) -> bool:
    takes_channels_last = "convolution" in name and x.ndim == 4
    return x.is_contiguous() or (
        takes_channels_last and x.is_contiguous(memory_format=torch.channels_last)
    )


def _product(result: Any, *args: Any, **kwargs: Any) -> list[int]:
    """cuBLAS needs one of a matrix's axes to be dense, which the gradient of a sum is not."""

    def suits(x: Any) -> bool:
        (rows, columns), (down, across) = x.shape[-2:], x.stride()[-2:]
        by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
        return by_rows or ((down == 1 or rows == 1) and (across >= rows or columns == 1))

    return [x.nbytes for x in tensors_in(*args)[-2:] if not suits(x)]


def _elementwise_loss(result: Any, x: Any, *args: Any, **kwargs: Any) -> list[int]:
    return [] if result.ndim else [x.numel() * result.element_size()]


def _loss_with_logits(result: Any, x: Any, *args: Any, **kwargs: Any) -> list[int]:
    return [x.nbytes] * (1 if result.ndim else 2)


def _reduction(result: Any, x: Any, *args: Any, **kwargs: Any) -> list[int]:
    """Its input is converted first, unless that is from half precision to single."""
    is_fused = x.element_size() == 2 and x.is_floating_point() and result.dtype == torch.float32
    return [] if x.dtype == result.dtype or is_fused else [x.numel() * result.element_size()]


def _sort(result: Any, x: Any, dim: int = -1, *args: Any, **kwargs: Any) -> list[int]:
    """A long axis takes a radix sort, with a second buffer of keys and two of indices."""
    is_long = x.ndim and x.shape[dim] > _LONGEST_SORT_IN_PLACE
    return [x.nbytes, 8 * x.numel(), 8 * x.numel()] if is_long else []


def _index(result: Any, x: Any, indices: Sequence[Any]) -> list[int]:
    masks = [each for each in indices if each is not None and each.dtype == torch.bool]
    if len(masks) != 1 or not masks[0].numel() or not x.numel():
        return []
    return [8 * masks[0].ndim * (result.numel() * masks[0].numel() // x.numel())]


def _index_put(
    result: Any, x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False, *args: Any
) -> list[int]:
    """To accumulate, the indices are made linear and sorted, and the values are made dense."""
    given = [each for each in indices if each is not None]
    if not accumulate or any(each.dtype == torch.bool for each in given):
        return []
    count = prod(torch.broadcast_shapes(*(each.shape for each in given)))
    return [8 * count] * 6 + ([] if values.is_contiguous() else [values.nbytes])


def _embedding_backward(result: Any, grad: Any, indices: Any, rows: int, *args: Any) -> list[int]:
    """Many indices are sorted, and their gradients are summed ten at a time, in float32."""
    count = indices.numel()
    if count <= _MOST_UNSORTED_INDICES:
        return []
    return [8 * count] * 4 + [(count // 10 + min(count, rows)) * grad.shape[-1] * 4]


def _flash_backward(
    result: Any, grad: Any, query: Any, key: Any, *args: Any, **_: Any
) -> list[int]:
    """The query's gradient is summed in float32. Grouped heads first get a gradient each."""
    batch, heads, length, width = query.shape
    rows = batch * heads * -(-length // 128) * 128
    grouped = [key.nbytes * heads // key.shape[1]] * 2 if key.shape[1] != heads else []
    return [4 * rows * -(-width // 32) * 32, 4 * rows, *grouped, *_by_position(grad)]


def _efficient_backward(result: Any, grad: Any, query: Any, *args: Any, **_: Any) -> list[int]:
    return [4 * query.numel(), *_by_position(grad)]


def _by_position(grad: Any) -> list[int]:
    """The fused kernels need the heads of one position to lie together."""
    return [] if grad.transpose(1, 2).is_contiguous() else [grad.nbytes]


_RULES: dict[str, Callable[..., list[int]]] = {
    **dict.fromkeys(["mm", "bmm", "addmm", "baddbmm"], _product),
    **dict.fromkeys(
        ["mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy"], _elementwise_loss
    ),
    "binary_cross_entropy_with_logits": _loss_with_logits,
    **dict.fromkeys(["sum", "mean", "prod"], _reduction),
    "logsumexp": lambda result, x, *args, **kwargs: [x.nbytes],
    "_safe_softmax": lambda result, x, *args: [x.numel()],
    "_softmax_backward_data": lambda result, grad, *args: [grad.nbytes],
    "sort": _sort,
    "index": _index,
    **dict.fromkeys(["index_put", "index_put_", "_index_put_impl_"], _index_put),
    "embedding_dense_backward": _embedding_backward,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
}
_NEEDS_DENSE_ARGUMENTS = {
    *("_softmax", "_log_softmax", "_log_softmax_backward_data"),
    *("native_layer_norm", "native_layer_norm_backward"),
    *("convolution", "convolution_backward", "embedding_dense_backward"),
    *("nll_loss_forward", "nll_loss2d_forward"),
}
