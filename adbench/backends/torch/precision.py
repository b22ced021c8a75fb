"""Whether a GPU may round the factors of float32 products to TF32."""

import torch

from ...workloads import Case

_OF_THE_PROJECT: dict[str, str] = {}
_HAS_NEWER_SWITCHES = hasattr(torch._C, "_get_fp32_precision_getter")  # from torch 2.9


def settings() -> dict[str, str]:
    backends = torch.backends
    if not _HAS_NEWER_SWITCHES:
        return {"tf32": "on" if uses_tf32() else "off"}
    switches = {
        "tf32 in products": backends.cuda.matmul.fp32_precision == "tf32",
        "tf32 in convolutions": backends.cudnn.conv.fp32_precision == "tf32",
        "benchmark mode of cuDNN": backends.cudnn.benchmark,
    }
    on_cpu = {"precision of products on the CPU": backends.mkldnn.matmul.fp32_precision}
    return on_cpu | {name: "on" if is_on else "off" for name, is_on in switches.items()}


def set_for(case: Case) -> dict[str, str]:
    """Called once the model is built. Returns the switches as the project had set them."""
    if not case.hardware.is_gpu:
        return {}
    _OF_THE_PROJECT.update(settings() | _OF_THE_PROJECT)
    backends, allowed = torch.backends, case.dtype == "tf32"
    # The newer switches outrank the older, and reading the older raises while any two disagree.
    if _HAS_NEWER_SWITCHES:
        for each in (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn):
            each.fp32_precision = "none"
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    backends.cudnn.allow_tf32 = allowed
    backends.cudnn.benchmark = True  # XLA autotunes too
    return _OF_THE_PROJECT


def uses_tf32() -> bool:
    backends = torch.backends
    if not _HAS_NEWER_SWITCHES:
        return backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    return any(each.fp32_precision == "tf32" for each in switches)
