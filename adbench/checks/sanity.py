"""The cheap checks that every measured case gets: finite values, device, dtype and threads."""

import ctypes
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from adbench.backends.step import Value
from adbench.checks import CheckFailed
from adbench.workloads import Case, Custom
from adbench.workloads.case import DTYPES


def check_values(case: Case, values: Mapping[str, Value]) -> None:
    if not values:
        raise CheckFailed("the model returned no array, so nothing shows that it did any work")
    device = "cuda" if case.device == "cuda" else "cpu"
    for name, value in values.items():
        if value.device != device:
            raise CheckFailed(f"{name} is on {value.device}, in a case labelled {case.device}")
        if value.array.dtype.kind in "fc" and not np.isfinite(value.array).all():
            raise CheckFailed(f"{name} holds NaN or infinity")

    dtype = DTYPES[case.dtype]
    floats = {name: value.dtype for name, value in values.items() if "float" in value.dtype}
    wrong = [name for name, found in floats.items() if found != dtype]
    if isinstance(case.workload.model, Custom):
        # Models keep a loss or a statistic in another dtype, or widen bfloat16 logits, on purpose.
        widened = dtype == "bfloat16" and "float32" in floats.values()
        wrong = wrong if len(wrong) == len(floats) and not widened else []
    if wrong:
        raise CheckFailed(f"{wrong[0]} is {floats[wrong[0]]}, in a case labelled {dtype}")


def check_threads(framework: str, wanted: int) -> None:
    found = threads(framework)
    if found not in (None, wanted):
        raise CheckFailed(f"{framework} computes on {found} threads, in a case labelled {wanted}")


def threads(framework: str) -> int | None:
    """The size of the framework's thread pool, where that can be seen."""
    if framework == "torch":
        return sys.modules["torch"].get_num_threads()
    if framework == "numpy":
        return _openblas_threads()
    count = 0
    for thread in Path("/proc/self/task").glob("*/comm"):
        try:
            count += "XLAEigen" in thread.read_text()
        except OSError:  # the thread has ended
            continue
    return count or None


def _openblas_threads() -> int | None:
    """Of the OpenBLAS inside NumPy's own wheels."""
    for path in Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*"):
        if ask := getattr(ctypes.CDLL(str(path)), "scipy_openblas_get_num_threads64_", None):
            return ask()
    return None
