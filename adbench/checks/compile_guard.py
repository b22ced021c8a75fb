"""Catches eager code labelled compiled, and compiling that would be timed as running."""

import sys
from typing import Any

from adbench.backends import BACKENDS
from adbench.checks import CheckFailed
from adbench.workloads import Case

_jax_compilations: list[str] | None = None


class CompileGuard:
    """Made before a case's first call."""

    def __init__(self, case: Case) -> None:
        backend = BACKENDS[case.backend]
        self._dynamo = backend.compiles and backend.framework == "torch"
        self._must_trace = backend.compiles and backend.framework == "jax"
        self._before = self._warm = _counts()

    def prove_compiled(self) -> int | None:
        """Called after the first call. Returns the graph breaks, if torch compiled the case."""
        new = {key: count - self._before[key] for key, count in _counts().items()}
        if self._dynamo and not new["graphs"]:
            raise CheckFailed(
                "torch.compile fell back to eager and compiled no graph: look for "
                "torch.compiler.disable, set_stance or TORCHDYNAMO_DISABLE"
            )
        if self._must_trace and sys.modules["jax"].config.jax_disable_jit:
            raise CheckFailed("jit is disabled, so JAX ran eagerly: look for jax_disable_jit")
        if not self._dynamo:
            return None
        # Dynamo meets one break once for each function around it, so places are counted.
        reasons = sys.modules["torch._dynamo.utils"].graph_break_reasons[self._before["breaks"] :]
        places = {(f.filename, f.lineno) for reason in reasons for f in reason.user_stack[-1:]}
        return len(places) + new["skipped"]

    def settle(self) -> bool:
        """From here on, nothing may compile. Returns whether nothing has since the last time."""
        before, self._warm = self._warm, _counts()
        return before == self._warm

    def check(self) -> None:
        now = _counts()
        for key, compiler in [("frames", "torch.compile"), ("jax", "JAX")]:
            if now[key] != self._warm[key]:
                raise CheckFailed(
                    f"{compiler} recompiled while being timed: "
                    "look for a shape or a Python value that changes from call to call"
                )


def _counts() -> dict[str, int]:
    """Running totals, from whichever compilers have been imported."""
    counts = {"graphs": 0, "frames": 0, "skipped": 0, "breaks": 0, "jax": 0}
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        counts["graphs"] = dynamo.counters["stats"]["unique_graphs"]
        counts["frames"] = dynamo.counters["frames"]["total"] + counts["graphs"]
        counts["skipped"] = dynamo.counters["frames"]["total"] - dynamo.counters["frames"]["ok"]
        counts["breaks"] = len(dynamo.graph_break_reasons)
    if jax := sys.modules.get("jax"):
        counts["jax"] = len(_listen(jax))
    return counts


def _listen(jax: Any) -> list[str]:
    global _jax_compilations
    if _jax_compilations is None:
        events = _jax_compilations = []

        def record(event: str, seconds: float, **details: Any) -> None:
            if event.endswith("/backend_compile_duration"):  # sent for cache hits too
                events.append(event)

        jax.monitoring.register_event_duration_secs_listener(record)
    return _jax_compilations
