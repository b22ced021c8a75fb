"""The figures that a row has beside its time: their units, rules and wording."""

from typing import Literal, NamedTuple

Rule = Literal[
    "threshold",  # judged as a time is
    "events",  # an exact count in which each one matters
    "work",  # an exact measure of what a call computes, in which any change matters
    "ordinary",  # from ordinary processes, so only a large change that repeats counts
    "compiler",  # from a few process starts, so the same holds
    "derived",  # has no verdict of its own
]


class Metric(NamedTuple):
    unit: str
    label: str  # for events, the name of one
    rule: Rule = "threshold"
    gap: float = 0  # the least difference that counts as a change, in the metric's unit
    factor: float = 1  # likewise, the least ratio


METRICS = {
    "memory": Metric("bytes", "Peak memory"),
    "host_memory": Metric("bytes", "Host memory"),
    "reserved": Metric("bytes", "Reserved GPU memory"),
    "device": Metric("seconds", "Time on the GPU"),
    "first_result": Metric("seconds", "First result"),
    "trace": Metric("seconds", "Tracing time", "compiler", 0.2, 1.25),
    "compile": Metric("seconds", "Compile time", "compiler", 0.2, 1.25),
    "compilations": Metric("count", "compilation", "events"),
    "recompile_limit": Metric("count", "function at torch's recompile limit", "events"),
    "syncs": Metric("count", "host sync", "events"),
    "copies": Metric("count", "host-device transfer", "events"),
    "host_tensors": Metric("count", "CPU tensor", "events"),
    "graph_breaks": Metric("count", "graph break", "events"),
    "operators": Metric("count", "operators", "work"),
    "flops": Metric("FLOP", "FLOPs", "work"),
    "traffic": Metric("bytes", "bytes moved", "work"),
    "kernels": Metric("count", "kernels", "work"),
    "plain": Metric("seconds", "A call in an ordinary process", "ordinary", factor=1.25),
    "leak": Metric("bytes", "Memory leaked by each call", "ordinary", 64, 1.5),
    "resident": Metric("bytes", "Memory held after set-up", "ordinary", 2**22),
    "import": Metric("seconds", "Import time", "ordinary", 0.05, 1.5),
    "collecting": Metric("seconds", "Garbage collection in a call", "derived"),
    "faults": Metric("count", "Page faults in a call", "derived"),
    "cores": Metric("cores", "Cores kept busy", "derived"),
    "background": Metric("cores", "Cores kept busy by other Python threads", "derived", 0.2),
    "threads": Metric("count", "Threads", "derived"),
    "gflops": Metric("GFLOP/s", "Rate", "derived"),
    "peak_share": Metric("share", "Of matmul peak", "derived"),
    "break_even": Metric("calls", "Break-even calls", "derived"),
    "gpu_clock": Metric("MHz", "GPU clock", "derived"),
    "gpu_processes": Metric("count", "Processes on the GPU", "derived"),
}
LARGE_RISES = {"memory": 16e6, "trace": 0.5, "compile": 0.5}
"""Without a "gate" setting these fail the gate too, if they rose by 1.5 times and by this much."""

GATED = ("time", "answer", *(key for key, each in METRICS.items() if each.rule != "derived"))


def labels(rule: Rule) -> dict[str, str]:
    return {key: metric.label for key, metric in METRICS.items() if metric.rule == rule}
