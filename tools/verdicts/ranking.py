"""Whether `adbench rank` can be believed.

python -m tools.verdicts.ranking copies    a model ranked against a copy of itself, in 200 rows
python -m tools.verdicts.ranking repeats   five rankings of JAX against torch
"""

import argparse
from collections import Counter

from tools.common import compare, scratch_clone, scratch_project

RUNS = 5
COPIES = """
from functools import partial
from adbench import Custom, Suite, Workload

def for_torch(width):
    import torch
    return torch.nn.Linear(width, width)

def for_jax(width):
    import flax.linen
    return flax.linen.Dense(width)

def twice(build, width):
    return dict.fromkeys(["first", "copy"], partial(build, width))

class Copies(Suite):
    workloads = [
        Workload(Custom(f"dense{n}", torch=twice(for_torch, n), jax=twice(for_jax, n)), (128, n))
        for n in (2**power for power in range(1, 11))
    ]
"""


def copies() -> None:
    verdicts = Counter[str]()
    with scratch_project(COPIES) as repo:
        for backend in ["torch.eager", "jax.jit"] * RUNS:
            flags = ["--backend", backend, "--against", backend, "--device", "cpu", "--no-cold"]
            rows, seconds = compare(repo, flags, "rank")
            verdicts.update(row["verdict"] for row in rows)
            print(f"{backend}, {seconds:.0f} s. So far: {dict(verdicts)}", flush=True)


def repeats() -> None:
    flags = ["-k", "Dense", "-k", "3 => 3)", "--backend", "jax.jit", "--device", "cpu", "--no-cold"]
    intervals: dict[str, list[tuple[float, float]]] = {}
    with scratch_clone() as repo:
        for _ in range(RUNS):
            for row in compare(repo, flags, "rank")[0]:
                intervals.setdefault(row["name"], []).append((row["low"], row["high"]))
    for name, found in intervals.items():
        lows, highs = zip(*found, strict=True)
        told = ", ".join(f"{low:.3g} to {high:.3g}" for low, high in found)
        print(f"{'agree' if max(lows) <= min(highs) else 'DISAGREE'}: {name}: {told}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["copies", "repeats"])
    {"copies": copies, "repeats": repeats}[parser.parse_args().study]()
