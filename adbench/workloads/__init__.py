"""What is measured, as plain data. Nothing here imports a framework.

This package and `backends` import each other only by relative imports: when adbench benchmarks
itself, a commit's copy of both is loaded under another name, beside the running adbench.
"""

from .call import Call
from .case import Case
from .chain import Chain
from .custom import Custom
from .inputs import Data, Input
from .layers import Conv, Dense
from .workload import Workload

__all__ = ["Call", "Case", "Chain", "Conv", "Custom", "Data", "Dense", "Input", "Workload"]
