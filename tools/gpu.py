"""The whole proof of adbench on a GPU, in at most 16 minutes.

    python tools/gpu.py [--out gpu-proof] [--part planted,tests,...]
    python tools/gpu.py --device cpu    # a rehearsal, whose figures say nothing of a GPU

The most valuable part runs first. Each writes its result to the folder as soon as it ends, and is
cut off at its time limit. The exit status is 1 if any part fell short.
tools/gpu_bundle.py packs it for a machine with no network.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import ADBENCH, ROOT, commit, scratch_clone, scratch_project

PLANTS = Path(__file__).with_name("gpu_plants.py")
SUITE = """
from adbench import Call, Suite
def make(plant, device):
    import plants
    return getattr(plants, plant)(device)
class Plants(Suite):
    workloads = [Call(each, make, plant=each) for each in {!r}]
"""
SLOWED = ["three_percent", "more_launches", "a_new_wait"]
LONG = ["long_product", "long_copy", "long_softmax"]
UNTIMED = "every_backend_is_right"
DTYPES = ["float32", "bfloat16"]
ATTENTION = """
layer = nn.TransformerEncoderLayer(1024, 16, batch_first=True)
x, optimiser = torch.randn(16, 2048, 1024), torch.optim.AdamW(layer.parameters())
def step():
    with torch.autocast("cuda", torch.bfloat16, enabled=torch.{} != torch.float32):
        loss = layer(x).float().square().mean()
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
"""
Result = tuple[bool, Any]


def run(command: list[str], folder: Path, seconds: int) -> subprocess.CompletedProcess[str]:
    """At the limit it is interrupted, upon which adbench reports what it has."""
    limited = ["timeout", "--signal=INT", "--kill-after=10", str(seconds), *command]
    return subprocess.run(limited, cwd=folder, capture_output=True, text=True)


def rows(folder: Path, flags: list[str], seconds: int) -> dict[str, Any]:
    command = [*ADBENCH, "compare", *flags, "--format=json", f"--budget={seconds - 10}s"]
    done = run(command, folder, seconds)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return {row["name"]: row for row in json.loads(done.stdout)["rows"]}


def of_plants(names: list[str], flags: list[str], seconds: int, **settings: Any) -> dict[str, Any]:
    with scratch_project(SUITE.format(names)) as repo:
        own = json.loads((repo / "asv.conf.json").read_text())
        (repo / "asv.conf.json").write_text(json.dumps(own | {"adbench": settings}))
        for is_worse in (False, True):
            text = PLANTS.read_text().replace("WORSE = False", f"WORSE = {is_worse}")
            (repo / "plants.py").write_text(text)
            commit(repo, "A version")
        return {name.partition("/")[0]: row for name, row in rows(repo, flags, seconds).items()}


def tests(device: str) -> Result:
    """Only one file is collected, since the others import what such a machine may lack. The tests
    that compile but time nothing share the GPU, and each of the others has it alone."""
    command = [sys.executable, "-m", "pytest", "tests/frameworks/test_cuda.py", "-q", "--tb=short"]
    command += ["-m", "cuda"] if device == "cuda" else []
    done = [run([*command, "-k", f"not {UNTIMED}"], ROOT, 240)]
    if device == "cuda":
        done.append(run([*command, "-k", UNTIMED, "-n", "auto", "--maxprocesses=8"], ROOT, 240))
    holds = all(each.returncode == 0 and " passed" in each.stdout for each in done)
    return holds, [each.stdout[-8000:] for each in done]


def estimates(device: str) -> Result:
    """Each must lie within 3% of the real peak, apart from the workspaces of cuBLAS."""
    sys.path.insert(0, str(ROOT))
    from tools.estimates import on_cpu, running

    sources = {f"model {seed}": on_cpu.model(seed) for seed in range(6)}
    measure, workspaces = running.measured_on_the_cpu, 0
    if device == "cuda":
        sources |= {f"attention in {dtype}": ATTENTION.format(dtype) for dtype in DTYPES}
        measure, workspaces = running.measured_on_a_gpu, 65 * running.MIB
    told = {name: (running.estimated(text).peak, measure(text)) for name, text in sources.items()}
    holds = all(
        -0.03 * real <= real - own <= 0.03 * real + workspaces for own, real in told.values()
    )
    return holds, {name: {"estimate": own, "real": real} for name, (own, real) in told.items()}


def core(device: str) -> Result:
    """Two commits that differ in a comment, on the core matrix."""
    flags = ["--device", device, "--matrix", "core" if device == "cuda" else "smoke"]
    with scratch_clone() as repo:
        with (repo / "adbench/workloads/models.py").open("a") as file:
            file.write("# A comment.\n")
        commit(repo, "Add a comment")
        found = rows(repo, flags, 230)
    verdicts = Counter(row["verdict"] for row in found.values())
    others = {n: [r["verdict"], r["reason"]] for n, r in found.items() if r["verdict"] != "same"}
    answers = Counter(str(row["answer"]) for row in found.values())
    holds = verdicts.keys() <= {"same", "unsure"} and "differs" not in answers
    return holds, {"verdicts": verdicts, "answers": answers, "not the same": others}


def planted(device: str) -> Result:
    found = of_plants(
        ["unchanged", "compiled", *SLOWED], ["--device", device, "--threshold=2%"], 140
    )
    is_right = all((row["verdict"] == "slower") == (name in SLOWED) for name, row in found.items())
    keys = ["verdict", "ratio", "low", "high", "limit", "reason"]
    told = {n: {k: row[k] for k in keys} | {"why": row["why"][:1]} for n, row in found.items()}
    return is_right, told


def peers(device: str) -> Result:
    """`device` must lie within 5% of do_bench, both with a flushed cache."""
    found = of_plants(LONG, ["HEAD", "HEAD", "--device", device], 50, flush_l2=True)
    import gpu_plants  # only now, so that this process leaves the GPU to adbench

    events, do_bench = (by_events, by_triton) if device == "cuda" else (by_clock, by_clock)
    told = {}
    for name, row in found.items():
        step = getattr(gpu_plants, name)(device)
        ours = row["metrics"]["device"]["current"] if device == "cuda" else row["current"]
        told[name] = {"time": row["current"], "device": ours, "events": events(step)}
        told[name]["do_bench"] = do_bench(step)
    gaps = [abs(each["device"] / each["do_bench"] - 1) for each in told.values()]
    return max(gaps) <= (0.05 if device == "cuda" else 0.5), told


def by_triton(step: Callable[[], Any]) -> float:
    from triton.testing import do_bench

    return float(do_bench(step, return_mode="median")) / 1000


def by_events(step: Callable[[], Any]) -> float:
    import torch

    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(50)]
    for start, stop in pairs:
        start.record()
        step()
        stop.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in pairs) / 1000


def by_clock(step: Callable[[], Any]) -> float:
    import timeit

    import torch

    torch.set_num_threads(1)
    return statistics.median(timeit.repeat(step, number=1, repeat=50))


PARTS = {part.__name__: part for part in (planted, estimates, tests, peers, core)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu-proof"))
    parser.add_argument("--part", default=",".join(PARTS), help="%(default)s")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    passed = []
    for name in options.part.split(","):
        started = time.monotonic()
        try:
            holds, details = PARTS[name](options.device)
        except Exception as error:  # the other parts still run
            holds, details = False, repr(error)
        seconds = round(time.monotonic() - started)
        result = {"device": options.device, "holds": holds, "seconds": seconds, "details": details}
        (options.out / f"{name}.json").write_text(json.dumps(result, indent=1))
        print(f"{name}: {'holds' if holds else 'FALLS SHORT'}, in {seconds} s", flush=True)
        passed.append(holds)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
