"""Continuous benchmarks for torch and JAX models.

The names below declare benchmarks. They load on first use, so that reading and reporting results
never imports the measuring side.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .asv_bridge.suite import Suite
    from .notebook import bench
    from .workloads import Call, Chain, Conv, Custom, Data, Dense, Input, Workload

__all__ = [
    "Call",
    "Chain",
    "Conv",
    "Custom",
    "Data",
    "Dense",
    "Input",
    "Suite",
    "Workload",
    "bench",
]
_HOMES = {"Suite": ".asv_bridge.suite", "bench": ".notebook"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'adbench' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, ".workloads"), __name__), name)
