"""Runs the estimator without the rest of adbench, in a new process each time."""

import contextlib
import linecache
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import forkserver
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from adbench.backends.framework import TORCH, Stack, Usage

MIB = 2**20
PRELOADED = ["torch._dynamo", "adbench.backends.torch.estimate", __name__, "tools.estimates.frozen"]
_IMPORTS = "import torch, torch.nn as nn, torch.nn.functional as F"


class Found(NamedTuple):
    usage: Usage
    doubts: list[tuple[str, Stack]]

    @property
    def peak(self) -> int:
        return max(self.usage.levels)


def in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with contextlib.chdir(Path(__file__).parents[2]):  # or it would not find tools/
        forkserver.ensure_running()
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def step_of(source: str) -> Callable[[], Any]:
    """The function `step` that this code defines."""
    text, variables = dedent(source).strip() + "\n", {}
    linecache.cache["<case>"] = len(text), None, text.splitlines(keepends=True), "<case>"
    exec(_IMPORTS, variables)
    exec(compile(text, "<case>", "exec"), variables)
    return variables["step"]


def estimated(source: str) -> Found:
    return in_a_new_process(_estimate, source, False) or in_a_new_process(_estimate, source, True)


def _estimate(source: str, names_cuda: bool) -> Found | None:
    estimator = TORCH.runtime.estimator(computes_everything=False)
    TORCH.runtime.seed()
    if not estimator.first_call(step := step_of(source), names_cuda):
        return None
    return Found(estimator.second_call(step), estimator.doubts())


def measured_on_the_cpu(source: str) -> int:
    """The real peak of a second call, by torch's own record of its allocator."""
    return in_a_new_process(_measure, source)


def measured_on_a_gpu(source: str) -> int:
    return in_a_new_process(_measure_on_a_gpu, source)


def _measure_on_a_gpu(source: str) -> int:
    import torch

    torch.set_default_device("cuda")
    (step := step_of(source))()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated()


def _measure(source: str) -> int:
    runtime = TORCH.runtime
    runtime.seed()
    import torch

    # oneDNN takes buffers of its own, as cuDNN does, which an estimate leaves out.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        with runtime.allocations() as before:
            (step := step_of(source))()
        with runtime.allocations() as during:
            step()
    level = peak = sum(size for _, size in before)
    for _, size in during:
        level += size
        peak = max(peak, level)
    return peak
