"""The GPUs that workers may get, found out without starting the driver."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


class Access:
    """Several jobs may build and compile on one GPU at once. One that times has it to itself."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self._changed = gpu, threading.Condition()
        self._preparing = self._waiting = 0
        self._timing = threading.Lock()

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting)
            self._preparing += 1
        try:
            yield
        finally:
            with self._changed:
                self._preparing -= 1
                self._changed.notify_all()

    @contextmanager
    def whole(self) -> Iterator[None]:
        with self._changed:
            self._waiting += 1
            self._changed.wait_for(lambda: not self._preparing)
        try:
            with self._timing:
                yield
        finally:
            with self._changed:
                self._waiting -= 1
                self._changed.notify_all()
