"""A GPU's clock, throttling and other users, as NVIDIA's library tells them, if it is installed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from adbench.model.results import Figure

# Slowdowns by the hardware or for heat. A power cap is usual under load, and shows in the clock.
_THROTTLED = 0x08 | 0x20 | 0x40 | 0x80
_LOWEST_CLOCK = 0.75  # of the highest that the pair has seen


class Watch:
    """Watches the samples of one pair. Without a GPU or NVML, it reports no disturbance."""

    def __init__(self, identity: str | None = None) -> None:
        self.dropped, self.kept = Counter[str](), Counter[str]()  # disturbed samples, by cause
        self._clocks: list[int] = []
        self._nvml: Any = None
        with suppress(ImportError):
            self._nvml = import_module("pynvml") if identity else None
        self._handle, self._processes, self._is_throttled = None, set[int](), False
        with self._asking():
            self._nvml.nvmlInit()
            self._handle = self._nvml.nvmlDeviceGetHandleByUUID(identity)
            self._processes = self._users()
        with self._asking():
            self._is_throttled = self._throttling()

    def disturbance(self) -> str:
        """What disturbed the sample that has just ended, or "" if nothing did."""
        nvml, found = self._nvml, ""
        with self._asking():
            self._clocks.append(nvml.nvmlDeviceGetClockInfo(self._handle, nvml.NVML_CLOCK_SM))
            if self._clocks[-1] < _LOWEST_CLOCK * max(self._clocks):
                found = "its clock fell"
        with self._asking():
            # Steady throttling slows both sides alike. Only its start or its end is in the way.
            was, self._is_throttled = self._is_throttled, self._throttling()
            if was != self._is_throttled:
                found = "throttling began or ended"
        with self._asking():
            if self._users() - self._processes:
                found = "another process came to it"
        return found

    def notes(self, name: str) -> Iterator[str]:
        for fate, counts in (("dropped", self.dropped), ("kept all the same", self.kept)):
            for cause, count in counts.items():
                yield f"{name}: {count} disturbed samples on the GPU were {fate}: {cause}."

    def metrics(self) -> dict[str, Figure]:
        if not self._clocks:
            return {}
        clock = sorted(self._clocks)[len(self._clocks) // 2]
        return {
            "gpu_clock": Figure(clock, "MHz", derived=True),
            "gpu_processes": Figure(len(self._processes) or None, "count", derived=True),
        }

    def _throttling(self) -> bool:
        newer = getattr(self._nvml, "nvmlDeviceGetCurrentClocksEventReasons", None)
        reasons = newer or self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons
        return bool(reasons(self._handle) & _THROTTLED)

    def _users(self) -> set[int]:
        return {each.pid for each in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Not every GPU answers every question, and without the library none does."""
        with suppress(self._nvml.NVMLError if self._nvml else AttributeError):
            yield
