"""The peak memory of one call, without the weights, the inputs or anything that set-up left."""

import tracemalloc
from itertools import accumulate

from adbench.backends.step import Step


def peaks(step: Step, framework: str, device: str) -> dict[str, int]:
    """Bytes, under "memory" for the case's device and "host_memory" beside a GPU."""
    if step.memory:  # JAX's allocator has no peak that can be reset
        return {"memory": step.memory()}
    if framework != "torch":
        return {"memory": _traced(step)}
    if device != "cuda":
        return {"memory": _torch_host(step)}
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    host = _torch_host(step)
    return {"memory": torch.cuda.max_memory_allocated() - before, "host_memory": host}


def _torch_host(step: Step) -> int:
    from torch.autograd import DeviceType, profiler

    with profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    events = [
        event
        for event in profile.kineto_results.events()
        if event.name() == "[memory]" and event.device_type() == DeviceType.CPU
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def _traced(step: Step) -> int:
    tracemalloc.start()
    try:
        step()
        arrays = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return -(-arrays // 4096) * 4096  # whole pages hide the few Python objects among the arrays
