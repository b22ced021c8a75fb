"""Continuous benchmarks for torch and JAX models.

The names below declare benchmarks. They load on first use, so that reading and reporting results
never imports the measuring side.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .asv_bridge.suite import Suite
    from .workloads import Chain, Conv, Custom, Dense, Input, Workload

__all__ = ["Chain", "Conv", "Custom", "Dense", "Input", "Suite", "Workload"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'adbench' has no attribute {name!r}")
    home = ".asv_bridge.suite" if name == "Suite" else ".workloads"
    return getattr(import_module(home, __name__), name)
