"""What is done to the arrays among a call's arguments, whichever framework they belong to."""

import pickle
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import FrameType
from typing import Any, NamedTuple

import numpy as np


class Saved(NamedTuple):
    """Some state as it was."""

    has_changed: Callable[[], bool]
    restore: Callable[[], Any]


class Arrays:
    """NumPy's. Each framework has a subclass."""

    def holds(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def is_abstract(self, array: Any) -> bool:
        """Whether it stands for values, as a tracer does, and is of no use outside its call."""
        return False

    def tiled(self, array: Any, shape: Sequence[int]) -> Any:
        """Repeats its values, which keeps indices, probabilities and rotations valid."""
        return np.tile(array, repeats(array, shape))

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


def repeats(array: Any, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(new // (old or 1) or 1 for old, new in zip(array.shape, shape, strict=True))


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
