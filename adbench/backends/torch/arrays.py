"""torch's tensors among a call's arguments."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import FrameType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..arrays import NOT_CONTIGUOUS, Arrays, Saved, outer_frames, strides_like
from . import accelerators


@lru_cache(maxsize=256)
def _weights(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """The gradient of an output. Ones, or the output itself, would leave nothing but rounding
    errors in the gradients of a softmax or of a unit vector."""
    seeded = torch.Generator().manual_seed(0)
    return torch.rand(shape, generator=seeded, device="cpu").to(device, dtype)


class _Tensors(Arrays):
    transformed = "compiled"

    def holds(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and not value.is_nested

    def is_abstract(self, array: Any) -> bool:
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(array)
        is_fake = type(array).__name__ in ("FakeTensor", "FunctionalTensor")
        return is_wrapped or is_fake or array.is_meta or torch.jit.is_tracing()

    def placement(self, array: Any) -> list[str]:
        device = [] if array.device.type == "cpu" else [array.device.type]
        if array.layout != torch.strided:
            return [*device, str(array.layout).removeprefix("torch.")]
        if array.is_contiguous():
            return device
        is_channels_last = array.is_contiguous(memory_format=torch.channels_last)
        return [*device, "channels_last" if is_channels_last else NOT_CONTIGUOUS]

    def grown(self, array: Any, shape: Sequence[int], fill: Callable[[Any], Any]) -> Any:
        host = array.detach().cpu()
        host = host.float() if host.dtype == torch.bfloat16 else host.resolve_conj()
        values = torch.from_numpy(fill(host.numpy())).to(array.device, array.dtype)
        made = values.contiguous()
        if not array.is_contiguous():
            strides = strides_like(array.shape, array.stride(), shape)
            sizes = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
            made = torch.empty_strided(sizes, strides, dtype=array.dtype, device=array.device)
            made = made.copy_(values[tuple(map(slice, sizes))]).expand(tuple(shape))
        if isinstance(array, torch.nn.Parameter):
            made = torch.nn.Parameter(made, array.requires_grad)
        if array.is_leaf and array.grad is not None and array.grad.layout == torch.strided:
            made.grad = self.grown(array.grad, shape, fill)
        return made.requires_grad_(array.requires_grad)

    def source(self, array: Any, shape: Sequence[int]) -> tuple[str, str]:
        low, high = array.min().item(), array.max().item()
        dtype = "" if array.dtype in (torch.float32, torch.int64) else f", dtype={array.dtype}"
        if not array.is_floating_point():
            return "import torch", f"torch.randint({low:d}, {high + 1}, {tuple(shape)}{dtype})"
        made = f"torch.{'randn' if low < 0 else 'rand'}({tuple(shape)}{dtype}"
        return "import torch", made + (", requires_grad=True)" if array.requires_grad else ")")

    def wait_for_device(self) -> None:
        if wait := accelerators.waiter():
            wait(None)
        elif torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def saved(self, value: Any) -> Saved | None:
        if isinstance(value, torch.Generator):
            state = value.get_state()
            return Saved(lambda: not value.get_state().equal(state), lambda: value.set_state(state))
        if not self.holds(value) or self.is_abstract(value):
            return None
        if hasattr(value, "to_local"):  # a DTensor, which compares only with the help of its peers
            with torch.no_grad():
                return self.saved(value.to_local())
        if value.layout != torch.strided:
            return _saved_sparse(value)
        # Writes through `data` leave the version as it is, and so do batch norm's kernels.
        copy, grad = value.detach().clone(), value.grad if value.is_leaf else None
        kept = None if grad is None else grad.clone()

        def has_changed() -> bool:
            is_same = value.shape == copy.shape and bool((value == copy)[copy == copy].all())
            return not is_same or (value.is_leaf and (value.grad is not None or grad is not None))

        def restore() -> None:
            if value.shape != copy.shape:
                value.data = copy.clone()
            value.data.copy_(copy)
            if value.is_leaf:
                value.grad = None if grad is None else grad.copy_(kept)

        return Saved(has_changed, restore)

    def generators(self) -> list[Any]:
        return [torch.default_generator, *torch.cuda.default_generators]

    def on_backward(self, array: Any, note: Callable[[], Any]) -> None:
        if array.grad_fn is not None:
            array.register_hook(lambda gradient: note() and None)

    def with_reverse_pass(
        self, call: Callable[[], Any], arrays: Sequence[Any], owners: Sequence[Any]
    ) -> Callable[[], Any] | None:
        modules = (each for each in owners if isinstance(each, torch.nn.Module))
        given = [*filter(self.holds, arrays), *(p for each in modules for p in each.parameters())]
        inputs = list({id(each): each for each in given if each.requires_grad}.values())

        def both() -> Any:
            outputs = [y for y in tree_leaves(call()) if self.holds(y) and y.requires_grad]
            weights = [
                _weights(y.shape, y.dtype, y.device) if y.layout == torch.strided else y.detach()
                for y in outputs
            ]
            found = torch.autograd.grad(
                outputs, inputs, weights, allow_unused=True, retain_graph=True
            )
            return [each for each in found if each is not None]

        return both if inputs else None

    def compiled_caller(self, frame: FrameType | None) -> FrameType | None:
        wrappers = [
            each
            for each in outer_frames(frame)
            if each.f_code.co_name in ("compile_wrapper", "_fn")
            if each.f_code.co_filename.endswith("/torch/_dynamo/eval_frame.py")
            if not each.f_code.co_qualname.startswith("DisableContext")
        ]
        return wrappers[-1] if wrappers else None


def _saved_sparse(value: Any) -> Saved:
    def parts(x: Any) -> list[Any]:
        entries = x.detach().to_sparse_coo().coalesce()
        return [entries.indices(), entries.values().nan_to_num()]

    copy = value.detach().clone()

    def restore() -> None:
        with torch.no_grad():
            value.copy_(copy) if value.is_sparse else value.resize_as_sparse_(copy).copy_(copy)

    return Saved(lambda: not all(map(torch.equal, parts(value), parts(copy))), restore)


ARRAYS = _Tensors()
