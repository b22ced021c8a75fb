"""What the figures of tracing, compiling and memory cost on the 88 cases, after a harmless edit.

    python -m tools.speed.other_figures

Two whole runs differ by more than that cost through the machine's drift alone. So this makes one
run, with empty caches, of a copy of adbench that times each piece of work done for those figures.
Their seconds are added up although two jobs run at once, which gives an upper bound.
"""

import os
import tempfile
from collections import Counter
from pathlib import Path

from tools.common import commit, compare, scratch_clone

TIMER = """
import contextlib as _contextlib, time as _time
@_contextlib.contextmanager
def _timed(label):
    started = _time.perf_counter()
    try:
        yield
    finally:
        with open({log!r}, "a") as file:
            file.write(f"{{label}}:{{_time.perf_counter() - started}}\\n")
"""
TIMED = {
    "model/compiling.py": """
@_contextlib.contextmanager
def _reading(log, reading=CompileLog.reading):
    with _timed("reading programs"), reading(log):
        yield
CompileLog.reading = _reading
CompileLog.summary = _timed("reading programs")(CompileLog.summary)
""",
    "worker/probes.py": """
_PROBES = {
    _timed("memory and graph breaks")(probe) if probe in (_memory, _graph_breaks) else probe: keys
    for probe, keys in _PROBES.items()
}
""",
    "engine/tasks/compiling.py": "run = _timed('timing the compiler')(run)\n",
    "engine/tasks/explaining.py": "of_figure = _timed('explaining a figure')(of_figure)\n",
}


def append(path: Path, text: str) -> None:
    path.write_text(path.read_text() + text)


def main() -> None:
    with scratch_clone() as repo, tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "seconds")
        for name, text in TIMED.items():
            append(repo / "adbench" / name, TIMER.format(log=str(log)) + text)
        commit(repo, "Time the work for the other figures")
        append(repo / "adbench" / "backends" / "entry.py", "UNUSED = 1\n")
        commit(repo, "Change nothing that matters")
        os.environ |= {"PYTHONPATH": str(repo), "ADBENCH_CACHE": f"{folder}/cache"}
        rows, whole = compare(repo, ["HEAD~1", "HEAD", "--device", "cpu"], failing=True)
        costs: dict[str, list[float]] = {}
        for label, seconds in (line.split(":") for line in log.read_text().splitlines()):
            costs.setdefault(label, []).append(float(seconds))
    for label, own in costs.items():
        print(f"{label}: {sum(own):.1f} s, {len(own)} times")
    cost = sum(map(sum, costs.values()))
    print(f"{cost:.0f} s of {whole:.0f} s, which is {cost / (whole - cost):.1%} more than without")
    print(f"Verdicts: {dict(Counter(row['verdict'] for row in rows))}")
    for row in rows:
        for key, own in {"time": row, **row["metrics"]}.items():
            if own["verdict"] in ("slower", "faster", "failed") or (own is row and own["reason"]):
                print(f"  {row['name']}, {key}: {own['verdict']}, {own['ratio']}, {own['reason']}")


if __name__ == "__main__":
    main()
