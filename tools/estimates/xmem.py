"""Estimates against peaks that the authors of xMem measured for whole networks on an RTX 3060.

    python -m tools.estimates.xmem      # needs torchvision

The peaks are from plot/data/001-Anova/CNN/001 of Stone-ResearchLife/xMem, at d61e07644. They are
whole multiples of 2 MiB, so they include the allocator's reserve, which an estimate leaves out.
"""

import tempfile
from pathlib import Path

from adbench.system.git import git
from tools.common import commit, compare

PEAKS = {
    ("convnext_base", "AdamW", 200): 7436500992,
    ("convnext_tiny", "AdamW", 200): 3468689408,
    ("convnext_tiny", "SGD", 700): 11031019520,
    ("mnasnet1_0", "AdamW", 200): 2246049792,
    ("mnasnet1_0", "SGD", 700): 5928648704,
    ("mobilenet_v3_large", "AdamW", 200): 1820327936,
    ("mobilenet_v3_large", "Adam", 600): 5484052480,
}
_SETUP = """
import functools, torch, torchvision
@functools.cache
def built(name, optimiser):
    model = torchvision.models.get_model(name).cuda()
    return model, getattr(torch.optim, optimiser)(model.parameters(), lr=0.001)
def step(name, optimiser, batch):
    model, optimiser = built(name, optimiser)
    x, y = torch.randn(batch, 3, 86, 86).cuda(), torch.randint(10, (batch,)).cuda()
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimiser.step()
"""


def main() -> None:
    peaks = {f"step{key}": peak for key, peak in PEAKS.items()}
    flags = ["--estimate-gpu", "--setup", _SETUP, *(f"--stmt={each}" for each in peaks)]
    with tempfile.TemporaryDirectory() as folder:
        git(repo := Path(folder), "init", "--quiet")
        commit(repo, "Start")
        for row in compare(repo, flags, "profile")[0]:
            print(f"{row['name']}: {row['current'] / peaks[row['name']] - 1:+.0%}")


if __name__ == "__main__":
    main()
