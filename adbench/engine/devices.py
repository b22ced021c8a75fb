"""Which devices can be used, found out before any process starts for their cases."""

import ctypes
import os
from collections.abc import Iterable

from adbench.engine.gpus import gpu
from adbench.engine.processes.launcher import lone_worker
from adbench.errors import UserError
from adbench.model.arms import Setup
from adbench.model.cases import CaseSpec
from adbench.model.devices import GPU
from adbench.model.failure import Failure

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
                with lone_worker(setup, GPU) as worker:
                    worker.gpu(framework)
            except Failure as failure:
                causes.append(str(failure))
        if causes:
            problems[framework] = ", and ".join(causes)
    return problems


def require_shared_gpu(cases: Iterable[CaseSpec]) -> None:
    if any(case.device.is_gpu for case in cases) and gpu_is_exclusive():
        raise UserError(
            "the GPU is in exclusive mode, so two workers cannot share it: "
            "run `nvidia-smi -c DEFAULT`, or use --device cpu or `adbench run`"
        )


def gpu_is_exclusive() -> bool:
    """In exclusive mode the second worker of a pair cannot start, unless MPS stands between."""
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    return "Exclusive" in gpu().mode and not os.path.exists(os.path.join(pipes, "control"))
