"""JAX's arrays among a call's arguments."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax._src import core

from adbench.backends import live_objects

from ..arrays import Arrays, Saved, outer_frames, random_source


class _Arrays(Arrays):
    is_mutable, transformed = False, "traced by JAX"

    def holds(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def is_abstract(self, array: Any) -> bool:
        return isinstance(array, core.Tracer)

    def placement(self, array: Any) -> list[str]:
        if self.is_abstract(array) or array.is_deleted():
            return []
        return sorted({device.platform for device in array.devices()} - {jax.default_backend()})

    def grown(self, array: Any, shape: Sequence[int], fill: Callable[[Any], Any]) -> Any:
        """On the host, which spares compiling a kernel for each shape."""
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            return jax.random.split(array.ravel()[0], tuple(shape))
        return jax.device_put(fill(np.asarray(array)), array.sharding if array.committed else None)

    def source(self, array: Any, shape: Sequence[int]) -> tuple[str, str]:
        values = np.asarray(array, np.float32 if array.dtype == jax.numpy.bfloat16 else None)
        made = f"jnp.asarray({random_source(values, shape)}, {str(array.dtype)!r})"
        return "import jax.numpy as jnp, numpy as np", made

    def spare(self, array: Any) -> Callable[[], Any] | None:
        if self.is_abstract(array) or array.is_deleted():
            return None
        with jax.ensure_compile_time_eval():  # as JAX may be tracing
            own = jax.numpy.copy(array)
        return lambda: jax.block_until_ready(jax.numpy.copy(own))

    def is_donated(self, array: Any) -> bool:
        return not self.is_abstract(array) and bool(array.is_deleted())

    def saved(self, value: Any) -> Saved | None:
        return None

    def generators(self) -> list[Any]:
        return []

    def compiled_caller(self, frame: FrameType | None) -> FrameType | None:
        """Every transformation is entered through the function that filters its tracebacks."""
        if core.trace_state_clean():
            return None
        name = "reraise_with_filtered_traceback"
        entries = [each for each in outer_frames(frame) if each.f_code.co_name == name]
        return entries[-1] if entries else None

    def entry_point(self, wrapper: Any) -> Any:
        """A jitted function runs Python only when its cache misses."""
        holders = (each for each in live_objects.referrers(wrapper) if callable(each))
        return next((each for each in holders if type(each).__name__ == "PjitFunction"), wrapper)


ARRAYS = _Arrays()
