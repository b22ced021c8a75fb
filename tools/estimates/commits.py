"""Public commits that say how much GPU memory they saved, against `adbench compare --estimate-gpu`.

    python -m tools.estimates.commits FOLDER      # which holds clones of the three projects

The last needs diffusers' dependencies. For the others, only the changed code is taken from its
file, since the rest of a trainer needs a cluster or the libraries of its day.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from tools.common import compare

GIB = 2**30
_TAKEN_FROM = """
import ast, contextlib, torch, torch.nn.functional as F
def taken(file, is_wanted):
    nodes = [node for node in ast.walk(ast.parse(open(file).read())) if is_wanted(node)]
    return compile(ast.Module(nodes, []), __import__("os").path.abspath(file), "exec")
def define(file, ending):
    exec(taken(file, lambda node: str(getattr(node, "name", "")).endswith(ending)), globals())
"""
_LLAMA_OUTPUT = """
output = torch.nn.Linear(4096, 128256, bias=False, device="cuda", dtype=torch.bfloat16)
hidden = torch.randn(1, 8192, 4096, device="cuda", dtype=torch.bfloat16, requires_grad=True)
labels = torch.randint(128256, (1, 8192), device="cuda")
"""
_ONLY_THE_STEP = """
def shortened(node):
    if getattr(node, "name", "") == "main":
        blocks = (each for each in ast.walk(node) if isinstance(each, ast.With))
        node.body = [each for each in blocks if ast.unparse(each.body[0]).startswith("pred = ")]
        return True
record, JobConfig = lambda function: function, None
exec(taken("train.py", shortened))
"""


class Commit(NamedTuple):
    project: str
    hash: str
    saved: float | None  # bytes, as its authors give them
    setup: str
    statement: str


COMMITS = [
    Commit(
        "torchtitan",
        "e23bb707d",
        (49.58 - 42.26) * GIB,
        _LLAMA_OUTPUT + "define('torchtitan/components/loss.py', 'cross_entropy_loss')\n"
        "loss = globals().get('chunked_cross_entropy_loss', cross_entropy_loss)",
        "loss(output(hidden), labels).backward()",
    ),
    Commit(
        "torchtitan",
        "e29b6b4d4",
        3.9 * GIB,
        _LLAMA_OUTPUT + "model, input_ids = lambda x: output(x).float(), hidden\n"
        "loss_parallel_ctx = contextlib.nullcontext\ndefine('train.py', 'loss_fn')\n"
        + _ONLY_THE_STEP,
        "main(None)",
    ),
    Commit(  # whose author gives the sizes in other pull requests for the same change
        "trl",
        "09eefa73a",
        2147e6,
        "selective_log_softmax = lambda x, i: x.log_softmax(-1).gather(-1, i[..., None])[..., 0]\n"
        "define('trl/trainer/utils.py', 'selective_log_softmax')\n"
        "logits = torch.randn(16, 1024, 32768, device='cuda')\n"
        "ids = torch.randint(32768, (16, 1024), device='cuda')",
        "selective_log_softmax(logits, ids)",
    ),
    Commit(  # from 80 GB to 0.23 GB beside the logits, whose size was not at hand
        "trl",
        "deae7e00b",
        None,
        "define('trl/trainer/utils.py', 'entropy_from_logits')\n"
        "logits = torch.randn(1, 32768, 151936, device='cuda')",
        "entropy_from_logits(logits)",
    ),
    Commit(
        "diffusers",
        "11a82a15fe",
        (9.02 - 0.16) * GIB,
        "from diffusers.models.transformers.transformer_krea2 import Krea2Attention\n"
        "layer = Krea2Attention(6144, 48, 12).to('cuda', torch.bfloat16).requires_grad_(False)\n"
        "x = torch.randn(1, 4608, 6144, device='cuda', dtype=torch.bfloat16)\n"
        "mask = torch.ones(1, 1, 1, 4608, device='cuda', dtype=torch.bool)",
        "layer(x, attention_mask=mask)",
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for each in COMMITS:
        flags = ["--estimate-gpu", "--setup", _TAKEN_FROM + each.setup, "--stmt", each.statement]
        versions = [f"{each.hash}~", each.hash]
        (row,), _ = compare(folder / each.project, [*versions, *flags], failing=True)
        if not row["ratio"]:
            print(f"{each.project} {each.hash}: {row['reason']}", flush=True)
            continue
        saved = row["previous"] - row["current"]
        error = f", or {saved / each.saved - 1:+.1%} against its authors'" if each.saved else ""
        told = f"{row['previous'] / 1e9:.2f} to {row['current'] / 1e9:.2f} GB"
        edit = row["why"] and row["why"][0]["edit"]
        print(f"{each.project} {each.hash}: {told}, a saving of {saved / 1e9:.2f}{error}; {edit}")


if __name__ == "__main__":
    main()
