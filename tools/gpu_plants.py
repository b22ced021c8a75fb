"""The project that gpu.py measures. Its copy for the head has WORSE set."""

from collections.abc import Callable
from typing import Any

import torch

WORSE = False
Step = Callable[[], Any]


def matrix(device: str, width: int) -> torch.Tensor:
    """A rehearsal on the CPU gets a small one."""
    width = width if device == "cuda" else width // 16
    return torch.ones(width, width, device=device) / width


def unchanged(device: str) -> Step:
    a = matrix(device, 2048)
    return lambda: a @ a


def compiled(device: str) -> Step:
    """The versions differ, and Inductor must still give both the same autotuned kernels."""
    x = matrix(device, 4096)
    step = torch.compile(lambda x: (x.softmax(1) * x).sum(0))
    return lambda: step(x)


def three_percent(device: str) -> Step:
    """One kernel, over 3% more elements."""
    x = matrix(device, 8192).flatten()
    part = x[: len(x) if WORSE else round(len(x) / 1.03)]
    return lambda: part.sin().ndim


def more_launches(device: str) -> Step:
    x = matrix(device, 256)
    return lambda: torch.stack([row + 1 for row in x]) if WORSE else x + 1


def a_new_wait(device: str) -> Step:
    a = matrix(device, 512)

    def step() -> None:
        for _ in range(30):
            product = a @ a
            if WORSE:
                float(product.sum())

    return step


def long_product(device: str) -> Step:
    a = matrix(device, 4096)
    return lambda: a @ a


def long_copy(device: str) -> Step:
    return matrix(device, 8192).clone


def long_softmax(device: str) -> Step:
    x = matrix(device, 8192)
    return lambda: x.softmax(1)
