"""Plants slowdowns at known lines of three public models, and counts how often `why` names them.

    python -m tools.explanations.causes FOLDER [--set tuning|later] [-k WORD]

FOLDER holds gpt.py (model.py of karpathy/nanoGPT), resnet.py (torchvision/models/resnet.py) and
transformer.py (examples/nlp_seq/models.py of google/flax). Each plant gets a copy of its model, in
which every line has moved too. The `later` plants were written once the tuning was over.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

from adbench.system.git import git
from tools.common import ADBENCH, commit
from tools.explanations.plants import LATER, TUNING, Plant

BUILDERS = {
    "gpt": "GPT(GPTConfig(block_size=128, vocab_size=256, n_layer=2, n_head=4, n_embd=64))",
    "resnet": "ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10)",
    "transformer": "Transformer(TransformerConfig(256, 256, emb_dim=64, num_heads=4, num_layers=2, "
    "qkv_dim=64, mlp_dim=256, max_len=64, dropout_rate=0, attention_dropout_rate=0))",
}
INPUTS = {
    "gpt": 'Input((4, 128), "int64", high=256)',
    "resnet": "(2, 3, 64, 64)",
    "transformer": 'inputs=Input((4, 64), "int32", high=256)',
}
SUITE = """
def build_{name}():
    import {name}
    return {name}.build()

class Suite_{name}(Suite):
    backends, passes, devices = [{plant.backend!r}], [{plant.pass_!r}], ["cpu"]
    workloads = [Workload(Custom({name!r}, {framework}=build_{name}), {inputs})]
"""


def source(folder: Path, model: str) -> str:
    text = (folder / f"{model}.py").read_text()
    if model == "resnet":  # without the rest of torchvision
        text = re.sub(r"(?m)^from \.\.?.*|^ +_log_api_usage_once.*", "", text)
        text = text.partition("def _resnet(")[0]
    return f"{text}\n\ndef build():\n    return {BUILDERS[model]}\n"


def planted(text: str, plant: Plant) -> tuple[str, int]:
    """The new text, and the number of the planted line."""
    lines = ["# This line moves all the others.", *text.splitlines()]
    at = next(index for index, line in enumerate(lines) if plant.anchor in line)
    indent = lines[at][: -len(lines[at].lstrip())]
    at += not plant.replaces
    lines[at : at + plant.replaces] = [indent + plant.line]
    return "\n".join(lines) + "\n", at + 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=["tuning", "later"], default="tuning")
    parser.add_argument("-k", action="append", default=[])
    options = parser.parse_args()
    plants = {
        name: plant
        for name, plant in {"tuning": TUNING, "later": LATER}[options.set].items()
        if not options.k or any(word in name for word in options.k)
    }
    with tempfile.TemporaryDirectory() as folder:
        repo, places = Path(folder), {}
        git(repo, "init", "--quiet")
        subprocess.run([*ADBENCH, "init"], cwd=repo, capture_output=True, check=True)
        suites = ["from adbench import Custom, Input, Suite, Workload"]
        for name, plant in plants.items():
            (repo / f"{name}.py").write_text(source(options.folder, plant.model))
            framework, inputs = plant.backend.partition(".")[0], INPUTS[plant.model]
            suites.append(SUITE.format(name=name, plant=plant, framework=framework, inputs=inputs))
        (repo / "suites" / "example.py").write_text("\n".join(suites))
        commit(repo, "The models as published")
        for name, plant in plants.items():
            text, line = planted(source(options.folder, plant.model), plant)
            (repo / f"{name}.py").write_text(text)
            places[name] = f"{name}.py:{line}"
        commit(repo, "Plant slowdowns")
        command = [*ADBENCH, "compare", "--format", "json"]
        report = json.loads(subprocess.run(command, cwd=repo, stdout=subprocess.PIPE).stdout)
    ranks = []
    for row in report["rows"]:
        name = row["name"].partition("/")[0]
        named = [entry["place"] for entry in row["why"]]
        rank = named.index(places[name]) + 1 if places[name] in named else 0
        ranks += [rank] * (row["verdict"] == "slower")
        print(
            f"{name}: {row['verdict']} {row['ratio'] or 0:.2f}, rank {rank} {row['reason'] or ''}"
        )
        for entry in row["why"][: 1 if rank == 1 else 4]:
            print(f"    {entry['share']:.0%} {entry['what']}, {entry['change']}, {entry['place']}")
    first, near = ranks.count(1), sum(0 < rank <= 3 for rank in ranks)
    print(
        f"{len(plants)} plants, {len(ranks)} called slower: {first} first, {near} in the top three"
    )


if __name__ == "__main__":
    main()
