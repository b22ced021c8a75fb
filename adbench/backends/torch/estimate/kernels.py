"""The paths that torch takes only on CUDA: autocast, attention, dropout, softmax and RMS norm."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ....model.estimates import MOST_COMPUTED_FLOATS
from .. import attention
from ..attention import Kernel
from .memory import Values
from .state import State, tensors_in

aten = torch.ops.aten

# CUDA's autocast runs the other operators that it has a kernel for in float32.
_IN_LOWER_PRECISION = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc", "prelu"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("addmm", "addmv", "addr", "matmul", "einsum", "mm", "mv", "linear", "linalg_vecdot"),
    *("addbmm", "baddbmm", "bmm", "chain_matmul", "linalg_multi_dot"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    "scaled_dot_product_attention",
}
_IN_THE_WIDEST = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot"}
_IN_THE_WIDEST |= {"grid_sampler", "index_put", "tensordot", "scatter_add"}
_WITH_A_DTYPE = {"prod", "softmax", "log_softmax", "cumprod", "cumsum", "sum"}
_WITH_A_DTYPE |= {"linalg_vector_norm", "linalg_matrix_norm"}
_AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)


class Kernels:
    def __init__(self, state: State) -> None:
        self._state = state
        self._weights: dict[tuple[int, Any], tuple[Any, Any]] = {}  # autocast's cache of casts
        self._own: dict[Any, Callable[..., Any]] = {
            attention.OPERATOR: self._attention,
            aten.dropout.default: _dropout,
            aten.one_hot.default: _one_hot,
            aten.rms_norm.default: _rms_norm,
            aten.softmax.int: partial(_softmax, aten.softmax.int, aten._softmax),
            aten.log_softmax.int: partial(_softmax, aten.log_softmax.int, aten._log_softmax),
        }

        clear = torch.clear_autocast_cache

        def clear_both() -> None:
            clear()
            self._weights.clear()

        torch.clear_autocast_cache = clear_both

    def all(self) -> dict[Any, Callable[..., Any]]:
        names = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
        parts = (n.removeprefix("aten::").partition(".") for n in names if n.startswith("aten::"))
        cast = {
            getattr(getattr(aten, name), overload or "default")
            for name, _, overload in parts
            if name in _IN_LOWER_PRECISION or not name.startswith(("_thnn", "_scaled", "_cudnn"))
        }
        return {func: partial(self._run, func, func in cast) for func in {*cast, *self._own}}

    def _run(self, func: Any, is_cast: bool, *args: Any, **kwargs: Any) -> Any:
        state = self._state
        with torch._C.DisableTorchFunction():
            given = tensors_in(*args)
            on_gpu = any(map(state.is_on_gpu, given))
            on_gpu |= not state.names_cuda and not any(x.is_meta for x in given)
            dtype = self._autocast_dtype() if on_gpu and is_cast else None
            with torch._C._ExcludeDispatchKeyGuard(
                attention.KEYS | _AUTOCAST if dtype else attention.KEYS
            ):
                if dtype:
                    args, kwargs = self._autocast(func, dtype, args, kwargs)
                is_own = on_gpu and func in self._own and not state.computes_everything
                return (self._own[func] if is_own else func)(*args, **kwargs)

    def _autocast_dtype(self) -> Any:
        """A case that never names CUDA has all its tensors there, so its CPU is CUDA too."""
        for device in ("cuda",) if self._state.names_cuda else ("cuda", "cpu"):
            if torch.is_autocast_enabled(device):
                return torch.get_autocast_dtype(device)
        return None

    def _autocast(self, func: Any, lower: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        name = func.overloadpacket.__name__
        if name in _WITH_A_DTYPE:
            place = [each.name for each in func._schema.arguments].index("dtype")
            is_given = kwargs.get("dtype") or (args[place:] and args[place])
            if is_given or not _is_eligible(args[0]):
                return args, kwargs
            return args[:place], kwargs | {"dtype": torch.float32}
        dtype = lower if name in _IN_LOWER_PRECISION else torch.float32
        if name in _IN_THE_WIDEST and all(x.dtype != torch.float32 for x in tensors_in(*args)):
            dtype = lower

        def cast(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(cast, value))
            if not _is_eligible(value) or value.dtype == dtype:
                return value
            is_weight = value.requires_grad and value.is_leaf and not value._is_view()
            if not (is_weight and dtype == lower and torch.is_autocast_cache_enabled()):
                return value.to(dtype)
            if (key := (id(value), dtype)) not in self._weights:
                self._weights[key] = value, value.to(dtype)
            return self._weights[key][1]

        return tuple(map(cast, args)), {key: cast(value) for key, value in kwargs.items()}

    def _attention(self, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = attention.kernel(query, key, value, *args, **kwargs)
        mask, dropout, is_causal = args + (None, 0.0, False)[len(args) :]
        scale = kwargs.get("scale")
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, query.new_zeros(()), query.new_full((), -torch.inf))
        if chosen == Kernel.MATH:
            with (
                torch._C._SetExcludeDispatchKeyGuard(attention.KEYS.highestPriorityTypeId(), False),
                torch.autocast("cuda", enabled=False),
                torch.autocast("cpu", enabled=False),
            ):
                math = aten._scaled_dot_product_attention_math
                return math(query, key, value, mask, dropout, is_causal, **kwargs)[0]
        if chosen == Kernel.FLASH:
            width = query.shape[-1]
            padded = [_padded(x) for x in (query, key, value)]
            flash = aten._scaled_dot_product_flash_attention
            output = flash(*padded, dropout, is_causal, scale=scale)[0]
            output = output[..., :width] if width % 8 else output
        else:
            bias = None
            if mask is not None:
                bias = _padded(mask)[..., : mask.shape[-1]]
                bias = bias.expand(*query.shape[:-1], key.shape[-2])
            is_trained = any(x.requires_grad for x in (query, key, value))
            output = aten._scaled_dot_product_efficient_attention(
                *(query, key, value, bias, is_trained and torch.is_grad_enabled()),
                *(dropout, is_causal),
                scale=scale,
            )[0]
        self._compute_if_small(output, (query, key, value, mask, 0.0, is_causal), kwargs)
        return output

    def _compute_if_small(self, output: Any, args: Any, kwargs: Any) -> None:
        """A CPU has no such kernel, so the values come from its own."""
        state, scores = self._state, output.numel() // output.shape[-1] * args[1].shape[-2]
        given = tensors_in(*args)
        is_transformed = any(map(torch._C._functorch.is_functorch_wrapped_tensor, given))
        is_known = all(state.values(x) == Values.COMPUTED for x in given)
        if scores <= MOST_COMPUTED_FLOATS and is_known and not is_transformed:
            with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
                output.data.copy_(attention.OPERATOR(*args, **kwargs))
            state.block(output).values = Values.COMPUTED


def _is_eligible(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and value.dtype != torch.float64


def _padded(x: Any) -> Any:
    return functional.pad(x, (0, -x.shape[-1] % 8)) if x.shape[-1] % 8 else x


def _dropout(x: Any, rate: float, train: bool) -> Any:
    """CUDA keeps a mask of bytes, and a CPU one of floats."""
    is_fused = train and 0 < rate < 1 and x.numel()
    return aten.native_dropout(x, rate, True)[0] if is_fused else aten.dropout(x, rate, train)


def _one_hot(indices: Any, classes: int = -1) -> Any:
    """Only a CPU reads the indices to check them."""
    if classes < 0:
        return aten.one_hot(indices, classes)
    return indices.new_zeros((*indices.shape, classes)).scatter_(-1, indices.unsqueeze(-1), 1)


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    """From torch 2.9 on CUDA has one kernel for it, where a CPU keeps several float32 copies."""
    is_fused = hasattr(aten, "_fused_rms_norm") and (weight is None or weight.dtype == x.dtype)
    if is_fused and x.numel() > MOST_COMPUTED_FLOATS:
        return _FusedNorm.apply(x, weight)
    return aten.rms_norm(x, shape, weight, eps)


class _FusedNorm(torch.autograd.Function):
    """Stands in for that kernel, apart from its small statistics. Only the sizes are right."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Any, weight: Any) -> Any:
        return x * 1

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        x, weight = context.saved_tensors
        dense = gradient.contiguous()
        return dense * x, None if weight is None else dense.sum_to_size(weight.shape)


def _softmax(usual: Any, fused: Any, x: Any, dim: int, dtype: Any = None) -> Any:
    """From float16 to float32, CUDA makes no converted copy of the input."""
    if x.dtype == torch.float16 and dtype == torch.float32 and x.numel() > MOST_COMPUTED_FLOATS:
        return fused(x, dim, True)
    return usual(x, dim, dtype)
