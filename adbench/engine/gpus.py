"""The GPUs that workers may get, found out without starting the driver."""

import os
import subprocess
from contextlib import suppress
from typing import NamedTuple


class Gpu(NamedTuple):
    identity: str
    is_exclusive: bool = False  # a second process cannot start on it


def visible() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES names, by their indices or the starts of their UUIDs."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_mode", "--format=csv,noheader"]
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    has_mps, known = os.path.exists(os.path.join(pipes, "control")), {}
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        for line in subprocess.check_output(query, text=True, timeout=30).splitlines():
            index, uuid, mode = map(str.strip, line.split(","))
            known[index] = Gpu(uuid, "Exclusive" in mode and not has_mps)

    def named(name: str) -> Gpu:
        by_uuid = (gpu for gpu in known.values() if gpu.identity.startswith(name))
        return known.get(name) or next(by_uuid, Gpu(name))  # a MIG instance has its own name

    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(known) or "0").replace(",", " ")
    return list(map(named, names.split())) or [Gpu("")]
