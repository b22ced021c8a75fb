"""Whether a GPU may round the factors of float32 products to TF32."""

import torch

from ...workloads import Case


def set_for(case: Case) -> None:
    """Called once the model is built, since the project may have set the switches itself."""
    backends, allowed = torch.backends, case.dtype == "tf32"
    # The newer switches outrank the older, and reading the older raises while the two disagree.
    for each in (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn):
        each.fp32_precision = "none"
    backends.cuda.matmul.allow_tf32 = allowed
    backends.cudnn.allow_tf32 = allowed
    backends.cudnn.benchmark = True  # XLA autotunes too


def uses_tf32() -> bool:
    backends = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    return any(each.fp32_precision == "tf32" for each in switches)
