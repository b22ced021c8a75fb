"""Plants regressions of memory, tracing and compiling in three public models.

    python -m tools.explanations.other_figures FOLDER [-k WORD]
    python -m tools.explanations.other_figures FOLDER --harmless 20

FOLDER is as for causes.py. Each commit also has a harmless edit, which the case runs too, so that
the right edit is not the only one. With --harmless, that edit is all that there is.
"""

import argparse
from pathlib import Path
from typing import Any

from tools.common import commit, report_of, scratch_project
from tools.explanations.causes import INPUTS, SUITE, planted, source
from tools.explanations.plants import COMPILED, EAGER, LATER, Plant, flax, gpt, resnet

REDUCE = "__import__('functools').reduce"
PLANTS: dict[str, tuple[str, Plant]] = {
    "outer_product": (
        "memory",
        gpt(
            EAGER,
            "forward",
            "self.gelu(x)",
            "x = x + 1e-30 * (x[..., None] * x[..., None, :64]).sum(-1)",
        ),
    ),
    "one_hot": ("memory", LATER["one_hot"]),
    "repeated": (
        "memory",
        resnet(EAGER, "forward", "self.maxpool(x)", "x = x.repeat(256, 1, 1, 1)[:2].clone()"),
    ),
    "jax_distances": (
        "memory",
        flax(
            "forward",
            "x = x + inputs",
            "x = x + 1e-30 * jnp.cumsum(jnp.tile(x.reshape(-1, 64), (12, 1)) @ jnp.tile(x.reshape(-1, 64), (12, 1)).T, 0).max()",
        ),
    ),
    "jax_table": (
        "trace",
        flax("forward", "nn.elu(x)", "table = sum(len(str(i)) for i in range(6_000_000))"),
    ),
    "jax_positions": (
        "trace",
        flax(
            "reverse",
            "pe = pos_embedding",
            "sums = [np.linalg.svd(np.ones((400, 400)) + np.eye(400)) for _ in range(40)]",
        ),
    ),
    "compiled_table": (
        "trace",
        gpt(COMPILED, "forward", "self.gelu(x)", "table = [len(str(i)) for i in range(6000)]"),
    ),
    "jax_unrolled": (
        "compile",
        flax(
            "forward",
            "x = AddPositionEmbs(",
            f"x = {REDUCE}(lambda y, i: jnp.roll(y, i, 1) + 1e-9 * y.sum(), range(150), x)",
        ),
    ),
    "jax_per_token": (
        "compile",
        flax(
            "reverse",
            "x = AddPositionEmbs(",
            "x = jnp.stack([x[:, i] + 1e-30 * nn.softmax(x[:, : i + 1], 1).max(1) for i in range(64)], 1)",
        ),
    ),
    "compiled_per_channel": (
        "compile",
        resnet(
            COMPILED,
            "forward",
            "self.maxpool(x)",
            "x = torch.cat([x[:, i : i + 1] + 1e-30 * x[:, : i + 1].amax() for i in range(64)], 1)",
        ),
    ),
    "jax_lengths": (
        "compilations",
        Plant("transformer", "", "", "    return jnp.pad(x", "return x", True),
    ),
    "static_lengths": (
        "recompile_limit",
        Plant("gpt", "", "", "DYNAMIC = ", "DYNAMIC = False", True),
    ),
}
SERVING = {
    "transformer": """
def padded(x):
    return jnp.pad(x, ((0, 0), (0, 16 - x.shape[1])))

def serve():
    import jax
    model, batches = build(), [np.ones((1, n), "int32") for n in range(8, 13)]
    weights = jax.jit(lambda x: model.init(jax.random.key(0), inputs=x, train=False))(batches[0])
    step = jax.jit(lambda weights, x: model.apply(weights, inputs=x, train=False)[:, 0])
    return lambda: [step(weights, padded(x)) for x in batches]
""",
    "gpt": """
DYNAMIC = True

def serve():
    model = torch.compile(build().eval(), dynamic=DYNAMIC, backend="eager")
    return lambda: [model(torch.ones(1, n, dtype=torch.long))[0] for n in range(4, 16)]
""",
}
CALL = """
def serve():
    import {name}
    return {name}.serve()

class Serving(Suite):
    workloads = [Call("serve", serve, random=True)]
"""
HARMLESS = {
    "gpt": gpt("", "", "device = idx.device", "length = idx.shape[-1]"),
    "resnet": resnet("", "", "x = self.avgpool(x)", "channels = x.shape[1]"),
    "transformer": flax("", "x = inputs.astype", "batch = x.shape[0]"),
}
HEADER = "from adbench import Call, Custom, Input, Suite, Workload\n"


def suite(plant: Plant) -> str:
    if not plant.backend:
        return CALL.format(name=plant.model)
    framework = plant.backend.partition(".")[0]
    return SUITE.format(
        name=plant.model, plant=plant, framework=framework, inputs=INPUTS[plant.model]
    )


def one_plant(folder: Path, figure: str, plant: Plant) -> tuple[dict[str, Any], int, float]:
    with scratch_project(HEADER + suite(plant)) as repo:
        text, path = (
            source(folder, plant.model) + SERVING.get(plant.model, ""),
            repo / f"{plant.model}.py",
        )
        path.write_text(text)
        commit(repo, "Add the model")
        text, line = planted(planted(text, HARMLESS[plant.model])[0], plant)
        path.write_text(text)
        commit(repo, "Plant")
        report, seconds = report_of(repo, ["--threshold=25%"], failing=True)
    (row,) = report["rows"]
    found = row["metrics"].get(figure, {})
    # A count has no explanation of its own, so another figure that has changed must name the edit.
    causes = (each.get("why") for each in (found, *row["metrics"].values(), row))
    return found | {"why": next(filter(None, causes), [])}, line, seconds


def harmless(folder: Path, runs: int) -> None:
    plants = [
        gpt(COMPILED, "forward", "", ""),
        resnet(EAGER, "reverse", "", ""),
        flax("forward", "", ""),
    ]
    with scratch_project(HEADER + "".join(map(suite, plants))) as repo:
        for edited in (False, True):
            for model, edit in HARMLESS.items():
                text = source(folder, model)
                (repo / f"{model}.py").write_text(planted(text, edit)[0] if edited else text)
            commit(repo, "Edit")
        for run in range(1, runs + 1):
            report, seconds = report_of(repo, [])
            figures = [
                (r["name"], k, m)
                for r in report["rows"]
                for k, m in {"time": r, **r["metrics"]}.items()
            ]
            alarms = [
                (name, key) for name, key, own in figures if own["verdict"] in ("slower", "faster")
            ]
            print(f"Run {run}, {seconds:.0f} s: {alarms or 'no alarm'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("-k", default="")
    parser.add_argument("--harmless", type=int, default=0, metavar="RUNS")
    options = parser.parse_args()
    if options.harmless:
        harmless(options.folder, options.harmless)
        return
    for name, (figure, plant) in PLANTS.items():
        if options.k in name:
            found, line, seconds = one_plant(options.folder, figure, plant)
            edit = [cause["edit"] for cause in found.get("why", [])][:1]
            is_right = edit == [f"{plant.model}.py:{line}"]
            print(
                f"{name}: {figure} {found.get('verdict')}, {found.get('previous')} to "
                f"{found.get('current')}, right edit: {is_right} {edit}, {seconds:.0f} s",
                found.get("reason") or "",
                flush=True,
            )


if __name__ == "__main__":
    main()
