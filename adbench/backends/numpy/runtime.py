"""What a worker asks of NumPy, apart from steps."""

import ctypes
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...model.devices import Device
from ...workloads.case import DTYPES
from ..framework import Runtime
from ..step import Step


class _NumPy(Runtime):
    def threads(self) -> int | None:
        """Of the OpenBLAS inside NumPy's own wheels."""
        for path in Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*"):
            if ask := getattr(ctypes.CDLL(str(path)), "scipy_openblas_get_num_threads64_", None):
                return ask()
        return None

    def peak_memory(self, step: Step, device: Device) -> dict[str, int]:
        tracemalloc.start()
        try:
            step()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return {"memory": -(-peak // 4096) * 4096}  # whole pages hide the few Python objects

    def matrix_product(self, device: Device, dtype: str, size: int) -> Callable[[], Any]:
        matrix = np.random.default_rng(0).random((size, size)).astype(DTYPES[dtype])
        other = matrix.copy()
        return lambda: matrix @ other


RUNTIME = _NumPy()
