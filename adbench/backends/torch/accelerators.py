"""The devices of torch that NVIDIA's driver does not run: Apple's MPS, ROCm, XPU and others."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch


def waiter() -> Callable[[Any], None] | None:
    """MPS cannot say whether it has been started, so it is always waited for."""
    if not (kind := _kind()) or not getattr(_module(kind), "is_initialized", lambda: True)():
        return None
    wait = getattr(torch, "accelerator", _module(kind)).synchronize
    return lambda result: wait()


def in_use() -> str:
    if not waiter():
        return ""
    with suppress(RuntimeError, AttributeError):
        if _kind() == "mps" and not torch.mps.current_allocated_memory():
            return ""
    return "rocm" if _kind() == "cuda" else _kind()


def _kind() -> str:
    if hasattr(torch, "accelerator"):
        device = torch.accelerator.current_accelerator()  # the one that torch was built for
        kind = device.type if device else ""
    else:  # before torch 2.6
        kind = "mps" if torch.backends.mps.is_available() else "cuda"
    if not kind or (kind == "cuda" and not torch.version.hip):
        return ""
    return kind if getattr(torch, "accelerator", _module(kind)).is_available() else ""


def _module(kind: str) -> Any:
    return getattr(torch, kind, None)
