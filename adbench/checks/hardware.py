"""What each framework can see of the hardware. Each function starts its framework's driver."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from adbench.checks import CheckFailed
from adbench.workloads.case import DTYPES


def gpu_name(framework: str) -> str:
    """Raises CheckFailed with the cause if the framework cannot use a GPU."""
    if framework == "torch":
        import torch

        if not torch.version.cuda:
            raise CheckFailed(f"torch {torch.__version__} is a CPU-only wheel")
        try:
            return torch.cuda.get_device_name()
        except RuntimeError as error:
            raise CheckFailed(f"torch cannot start CUDA ({_first_line(error)})") from None
    import jax

    try:
        return jax.devices("cuda")[0].device_kind
    except (RuntimeError, AssertionError) as error:  # with no plugin, a bare AssertionError
        cause = _first_line(error) if find_spec("jax_plugins") else "its CUDA plugin is missing"
        raise CheckFailed(f"JAX cannot start CUDA ({cause})") from None


def matrix_product(framework: str, device: str, dtype: str, size: int) -> Callable[[], Any]:
    """A square product of 2 * size**3 operations, which returns when the device has finished."""
    host = np.random.default_rng(0).random((size, size), np.float32)
    if framework == "numpy":
        matrix: Any = host.astype(DTYPES[dtype])
        other = matrix.copy()
        return lambda: matrix @ other
    if framework == "torch":
        import torch

        torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
        where = "cuda" if device == "cuda" else "cpu"
        matrix = torch.tensor(host, device=where, dtype=getattr(torch, DTYPES[dtype]))
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        return lambda: (matrix @ matrix, wait())
    import jax

    precision = "tensorfloat32" if dtype == "tf32" else "highest"
    product = jax.jit(lambda x: jax.numpy.matmul(x, x, precision=precision))

    def call() -> Any:
        with jax.enable_x64(dtype == "fp64"):
            return product(matrix).block_until_ready()

    with jax.enable_x64(dtype == "fp64"):
        matrix = jax.numpy.asarray(host, DTYPES[dtype])
    return call


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
