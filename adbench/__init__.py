"""Continuous benchmarks for torch and JAX models.

The names below declare benchmarks. They load on first use, so that reading and reporting results
never imports the measuring side.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .asv_bridge.suite import Suite
    from .notebook import bench as bench
    from .workloads import Call, Chain, Conv, Custom, Data, Dense, Input, Workload

# Without `bench`, so that a suite can import * in an environment that lacks adbench's dependencies.
__all__ = ["Call", "Chain", "Conv", "Custom", "Data", "Dense", "Input", "Suite", "Workload"]
_HOMES = {"Suite": ".asv_bridge.suite", "bench": ".notebook"}


def __getattr__(name: str) -> Any:
    if name not in (*__all__, *_HOMES):
        raise AttributeError(f"module 'adbench' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, ".workloads"), __name__), name)
