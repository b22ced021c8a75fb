"""`adbench.bench`: functions set against each other in this process."""

from adbench.notebook.measuring import bench

__all__ = ["bench"]
