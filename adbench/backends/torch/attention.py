"""Which kernel CUDA would choose for `scaled_dot_product_attention`, on an A100.

The conditions are those of torch's sdp_utils.cpp. A newer GPU may prefer cuDNN's kernel, whose
memory is about that of the other fused ones.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import torch

KEY = "TESTING_ONLY_GenericMode"
"""A dispatch key above autograd that torch itself does not use. A kernel for it sees an operator
whole, before that is split into others, whoever calls it."""
KEYS = torch.DispatchKeySet(torch._C._dispatch_key_parse(KEY))
OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
_HALVES = (torch.float16, torch.bfloat16)


class Kernel(StrEnum):
    FLASH = "the flash kernel"
    EFFICIENT = "the memory-efficient kernel"
    MATH = "the math kernel, which holds the whole matrix of scores"


def kernel(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Kernel:
    tensors, switches = (query, key, value), torch.backends.cuda
    if not all(x.ndim == 4 and x.numel() and x.dtype == query.dtype for x in tensors):
        return Kernel.MATH
    if len({x.shape[0] for x in tensors}) > 1 or any(x.stride(-1) != 1 for x in tensors):
        return Kernel.MATH
    heads, widths = [x.shape[1] for x in tensors], [x.shape[-1] for x in tensors]
    has_all_heads = len(set(heads)) == 1
    is_grouped = enable_gqa and heads[1] == heads[2] and heads[0] % heads[1] == 0
    suits_flash = (
        query.dtype in _HALVES
        and attn_mask is None
        and len(set(widths)) == 1
        and widths[0] <= 256
        and (has_all_heads or is_grouped)
        and not (is_causal and query.shape[2] != key.shape[2])
    )
    if suits_flash and switches.flash_sdp_enabled():
        return Kernel.FLASH
    suits_efficient = (
        query.dtype in (*_HALVES, torch.float32)
        and has_all_heads
        and widths[0] == widths[1]
        and all(width * query.element_size() % 16 == 0 for width in widths)
        and (attn_mask is None or attn_mask.stride(-1) == 1)
    )
    only_cudnn = switches.cudnn_sdp_enabled() and not switches.math_sdp_enabled()
    if (suits_efficient and switches.mem_efficient_sdp_enabled()) or only_cudnn:
        return Kernel.EFFICIENT
    return Kernel.MATH


@contextmanager
def intercepting(kernels: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Meanwhile these operators go to these functions, in threads that include `KEYS`."""
    with (
        torch.library._scoped_library("_", "IMPL") as others,
        torch.library._scoped_library("aten", "IMPL") as library,
    ):
        others.fallback(torch.library.fallthrough_kernel, KEY)
        for operator, function in kernels.items():
            library.impl(operator, function, KEY)
        yield


def included() -> Any:
    return torch._C._IncludeDispatchKeyGuard(KEYS.highestPriorityTypeId())


@contextmanager
def choices() -> Iterator[list[Kernel]]:
    """The list gets the kernel of each attention that runs meanwhile."""
    found: list[Kernel] = []

    def note(*args: Any, **kwargs: Any) -> Any:
        found.append(kernel(*args, **kwargs))
        with torch._C._ExcludeDispatchKeyGuard(KEYS):
            return OPERATOR(*args, **kwargs)

    with intercepting({OPERATOR: note}), included():
        yield found
