"""What is done to the arrays among a call's arguments, whichever framework they belong to."""

import math
import pickle
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

NOT_CONTIGUOUS = "non-contiguous"
_WIDEST_GAP = 4  # elements between those of a slice, which would otherwise multiply its memory


class Saved(NamedTuple):
    """Some state as it was."""

    has_changed: Callable[[], bool]
    restore: Callable[[], Any]


class Arrays:
    """NumPy's. Each framework has a subclass."""

    is_mutable = True
    transformed = ""  # how a row's name says that the framework compiles its call

    def holds(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def is_abstract(self, array: Any) -> bool:
        """Whether it stands for values, as a tracer does, and is of no use outside its call."""
        return False

    def placement(self, array: Any) -> list[str]:
        """Words for its device and its memory layout, where those are not the usual ones."""
        return [] if array.flags.c_contiguous else [NOT_CONTIGUOUS]

    def grown(self, array: Any, shape: Sequence[int], fill: Callable[[Any], Any]) -> Any:
        """An array like it, of this shape. `fill` gives its values from the old, both in NumPy."""
        if array.flags.c_contiguous and type(array) is np.ndarray:
            return fill(array)
        steps = [abs(stride) // array.itemsize for stride in array.strides]
        strides = strides_like(array.shape, steps, shape)
        buffer = np.empty(
            1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)), array.dtype
        )
        made = np.lib.stride_tricks.as_strided(buffer, shape, [s * array.itemsize for s in strides])
        made[...] = fill(np.asarray(array))
        return made if type(array) is np.ndarray else made.view(type(array))

    def source(self, array: Any, shape: Sequence[int]) -> tuple[str, str]:
        """An import, and an expression for random values of this shape in the array's range."""
        return "import numpy as np", f"{random_source(array, shape)}.astype({str(array.dtype)!r})"

    def spare(self, array: Any) -> Callable[[], Any] | None:
        """What makes it again, if a call could donate it."""
        return None

    def is_donated(self, array: Any) -> bool:
        return False

    def wait_for_device(self) -> None:
        """For the work that has been queued on an accelerator."""

    def saved(self, value: Any) -> Saved | None:
        """Of an array or a random generator that a call can change in place."""
        if isinstance(value, np.random.Generator):
            bits = value.bit_generator
            return saved_by(lambda: bits.state, lambda state: setattr(bits, "state", state))
        if isinstance(value, np.random.RandomState):
            return saved_by(value.get_state, value.set_state)
        if not (self.holds(value) and value.flags.writeable):
            return None
        copy = value.copy()
        return Saved(lambda: value.tobytes() != copy.tobytes(), lambda: np.copyto(value, copy))

    def generators(self) -> list[Any]:
        """The framework's global ones."""
        return [np.random.mtrand._rand]

    def on_backward(self, array: Any, note: Callable[[], Any]) -> None:
        """Has `note` called if a reverse pass later comes through this result."""

    def with_reverse_pass(
        self, call: Callable[[], Any], arrays: Sequence[Any], owners: Sequence[Any]
    ) -> Callable[[], Any] | None:
        """The call and then its gradients, for the arrays and the parameters of their owners."""
        return None

    def compiled_caller(self, frame: FrameType | None) -> FrameType | None:
        """If a transformation is tracing this frame: that of the outermost call into one."""
        return None

    def entry_point(self, wrapper: Any) -> Any:
        """What the user called, given the function of such a frame."""
        return wrapper


def kinds() -> list[Arrays]:
    """Of the frameworks that are imported."""
    names = (name for name in ("torch", "jax") if sys.modules.get(name))
    return [_NUMPY, *(import_module(f".{name}.arrays", __package__).ARRAYS for name in names)]


def strides_like(old: Sequence[int], strides: Sequence[int], new: Sequence[int]) -> list[int]:
    """For the new shape, in elements. The axes keep their order in memory, their gaps, and a stride
    of zero."""
    found, dense_before, dense_now = [0] * len(old), 1, 1
    # Axes of one element can have any stride, so among equal strides the last axis is innermost.
    for axis in sorted(range(len(old)), key=lambda axis: (strides[axis], old[axis] > 1, -axis)):
        if strides[axis] or old[axis] == 1:
            gap = min(math.ceil(strides[axis] / dense_before), _WIDEST_GAP) if old[axis] > 1 else 1
            found[axis] = dense_now * gap
            dense_before = strides[axis] * old[axis] if old[axis] > 1 else dense_before
            dense_now = found[axis] * max(new[axis], 1)
    return found


def random_source(values: Any, shape: Sequence[int]) -> str:
    """In NumPy."""
    low, high = (values.min().item(), values.max().item()) if values.size else (0, 1)
    if values.dtype.kind in "biu":
        return f"np.random.randint({int(low)}, {int(high) + 1}, {tuple(shape)})"
    if not (isinstance(low, float) and math.isfinite(high - low)):
        raise ValueError("its values have no range")
    if low == high:
        return f"np.full({tuple(shape)}, {low!r})"
    return f"np.random.uniform({low:.3g}, {high:.3g}, {tuple(shape)})"


def saved_by(get: Callable[[], Any], put: Callable[[Any], Any]) -> Saved:
    state = get()
    return Saved(lambda: pickle.dumps(get()) != pickle.dumps(state), lambda: put(state))


def outer_frames(frame: FrameType | None) -> list[FrameType]:
    """The innermost first."""
    found = []
    while frame:
        found.append(frame)
        frame = frame.f_back
    return found


_NUMPY = Arrays()
