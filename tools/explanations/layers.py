"""Holds `adbench profile` to three public models.

    python -m tools.explanations.layers FOLDER

FOLDER is as for causes.py. The layers' times should add up to the case's. The three costliest eager
layers are then timed alone, in turns with the whole model, and their shares of it should agree.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tools.common import commit, compare, scratch_project
from tools.explanations.causes import INPUTS, source

SUITE = """
from adbench import Custom, Input, Suite, Workload
import importlib

def factory(name):
    return lambda: importlib.import_module(name).build()

class Models(Suite):
    backends, passes = ["torch.eager", "torch.compile", "jax.jit"], ["reverse"]
    workloads = [
        Workload(Custom("gpt", torch=factory("gpt")), {gpt}),
        Workload(Custom("resnet", torch=factory("resnet")), {resnet}),
        Workload(Custom("transformer", jax=factory("transformer")), {transformer}),
    ]
"""
# A layer's own time is its time less that of the layers inside it.
ALONE = """
import importlib, json, statistics, sys, time, torch
name, *layers = sys.argv[1:]
model, given = importlib.import_module(name).build().train(), {}
x = torch.randint(256, (4, 128)) if name == "gpt" else torch.randn(2, 3, 64, 64).requires_grad_()
hooks = [m.register_forward_pre_hook(given.__setitem__) for m in model.modules()]
model(x)
given, _ = dict(given), [hook.remove() for hook in hooks]

def step(module):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in given[module]]
    inputs = [x.clone() for x in leaves]
    wanted = [*module.parameters(), *(x for x in leaves if x.requires_grad)]
    started = time.perf_counter()
    output = module(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    torch.autograd.grad(output, wanted, output.detach())
    return time.perf_counter() - started

def own(module):
    return step(module) - sum(step(each) for each in module.children() if each in given)

turns = [[step(model), *(own(model.get_submodule(n)) for n in layers)] for _ in range(60)]
print(json.dumps([statistics.median(t[i + 1] / t[0] for t in turns) for i in range(len(layers))]))
"""
STEADY = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with scratch_project(SUITE.format(**INPUTS)) as repo:
        for model in INPUTS:
            (repo / f"{model}.py").write_text(source(folder, model))
        commit(repo, "Add the models")
        for row in compare(repo, [], "profile")[0]:
            shares = {
                n["name"]: (n["forward"] + n["reverse"]) / row["current"] for n in row["layers"]
            }
            print(row["name"], f"adds up to {sum(shares.values()):.0%}.", row["profile_note"] or "")
            if "torch.eager" in row["name"]:
                command = [
                    sys.executable,
                    "-c",
                    ALONE,
                    row["name"].split("/")[0],
                    *list(shares)[:3],
                ]
                printed = subprocess.check_output(command, cwd=repo, env=os.environ | STEADY)
                alone = json.loads(printed.splitlines()[-1])
                for name, share in zip(shares, alone, strict=False):
                    print(
                        f"    {name}: {shares[name] / share:.2f} times its share when timed alone"
                    )


if __name__ == "__main__":
    main()
