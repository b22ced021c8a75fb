"""Which physical GPU a worker will get, found out without starting the driver."""

import os
import subprocess
from contextlib import suppress
from typing import NamedTuple


class Gpu(NamedTuple):
    identity: str
    mode: str = ""


def gpu() -> Gpu:
    """The first that CUDA_VISIBLE_DEVICES names, by its index or the start of its UUID."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_mode", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        for line in subprocess.check_output(query, text=True, timeout=30).splitlines():
            index, uuid, mode = map(str.strip, line.split(","))
            if wanted == index or (wanted and uuid.startswith(wanted)):
                return Gpu(uuid, mode)
    return Gpu(wanted)  # such as a MIG instance, whose name is its identity
