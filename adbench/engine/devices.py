"""Which devices can be used, found out before any process starts for their cases."""

import ctypes
from collections.abc import Iterable

from adbench.engine.servers.launcher import fresh_worker
from adbench.model.devices import GPU
from adbench.model.failure import Failure
from adbench.model.specs import Setup

NO_DRIVER = "there is no NVIDIA driver"


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # loading it does not start it
    except OSError:
        return False
    return True


def gpu_problems(setup: Setup, frameworks: Iterable[str], thorough: bool = False) -> dict[str, str]:
    """Why each framework cannot use a GPU. `thorough` asks them even if there is no driver."""
    driver, problems = has_driver(), {}
    for framework in frameworks:
        causes = [] if driver else [NO_DRIVER]
        if (driver or thorough) and framework != "python":  # a plain call may use any
            try:
                with fresh_worker(setup, GPU) as worker:
                    worker.gpu(framework)
            except Failure as failure:
                causes.append(str(failure))
        if causes:
            problems[framework] = ", and ".join(causes)
    return problems
