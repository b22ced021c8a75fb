"""The cheap checks that every measured case gets: sound values, device and dtype."""

from collections.abc import Mapping

import numpy as np

from adbench.backends.step import Value
from adbench.model.failure import Failure
from adbench.workloads import Case, Custom
from adbench.workloads.case import DTYPES


def check_values(case: Case, values: Mapping[str, Value]) -> None:
    if not values:
        raise Failure("the model returned no array, so nothing shows that it did any work")
    for name, value in values.items():
        if value.device != case.hardware.kind:
            raise Failure(f"{name} is on {value.device}, in a case labelled {case.device}")
    if name := unsound(values):
        raise Failure(f"{name} holds NaN or infinity")

    if case.dtype == "amp" or case.workload.has_data:  # these mix precisions on purpose
        return
    dtype = DTYPES[case.dtype]
    floats = {name: value.dtype for name, value in values.items() if "float" in value.dtype}
    wrong = [name for name, found in floats.items() if found != dtype]
    if isinstance(case.workload.model, Custom):
        # Models keep a loss or a statistic in another dtype, or widen bfloat16 logits, on purpose.
        widened = dtype == "bfloat16" and "float32" in floats.values()
        wrong = wrong if len(wrong) == len(floats) and not widened else []
    if wrong:
        raise Failure(f"{wrong[0]} is {floats[wrong[0]]}, in a case labelled {dtype}")


def unsound(values: Mapping[str, Value]) -> str:
    """The first array that no working model gives, or "" for none.

    An output may be infinite in places, as masked logits are. A loss or a gradient may not.
    """
    for name in not_finite(values):
        array = values[name].array
        masked = name.startswith("output") and not np.isnan(array).any()
        if not (masked and np.isfinite(array).any()):
            return name
    return ""


def not_finite(values: Mapping[str, Value]) -> list[str]:
    return [
        name
        for name, value in values.items()
        if value.array.dtype.kind in "fc" and not np.isfinite(value.array).all()
    ]
