"""Which devices can be used, found out before any process starts for their cases."""

import ctypes
import subprocess
from collections.abc import Iterable
from contextlib import suppress

from adbench.measure.process import Failure, Worker
from adbench.measure.side import Side

NO_DRIVER = "there is no NVIDIA driver"


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # loading it does not start it
    except OSError:
        return False
    return True


def gpu_problems(side: Side, frameworks: Iterable[str], thorough: bool = False) -> dict[str, str]:
    """Why each framework cannot use a GPU. `thorough` asks them even if there is no driver."""
    driver, problems = has_driver(), {}
    for framework in frameworks:
        causes = [] if driver else [NO_DRIVER]
        if driver or thorough:
            try:
                with Worker(side, "cuda") as worker:
                    worker.ask("gpu", framework=framework)
            except Failure as failure:
                causes.append(str(failure))
        if causes:
            problems[framework] = ", and ".join(causes)
    return problems


def gpu_is_exclusive() -> bool:
    """In exclusive mode the second worker of a pair cannot start."""
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        modes = subprocess.check_output(query, text=True, timeout=30).split()
        return bool(modes) and all("Exclusive" in mode for mode in modes)
    return False
