"""The class that users subclass. Workers import it, so it imports neither asv nor the driver."""

from typing import Any

from adbench.sources.declaration import Declaration, method_names


class Suite(Declaration):
    """A group of workloads, and an ordinary asv benchmark class.

        class Layers(Suite):
            workloads = [Workload(Dense(n, n), (128, n)) for n in (2, 20)]

    `backends`, `passes`, `devices`, `dtypes`, `matrix` and `smoke` narrow it.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in method_names(cls):
            setattr(cls, name, _Benchmark(name))


class _Benchmark:
    """The `time_...` method of one workload, made only when asv looks for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Suite | None, suite: Any) -> Any:
        from adbench.asv_bridge.benchmark import benchmark

        function = benchmark(suite, self._name)
        if function is None:
            raise AttributeError(f"{self._name} has no case that can run here")
        return function
