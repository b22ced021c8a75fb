"""Estimates against real runs on the CPU, for seeded random models without attention.

python -m tools.estimates.on_cpu [--count 30] [--seed 0]
"""

import argparse
import random

from tools.estimates.running import MIB, estimated, measured_on_the_cpu

_PARTS = [
    "nn.Linear({n}, {n})",
    "nn.Sequential(nn.Linear({n}, 3 * {n}), nn.GELU(), nn.Linear(3 * {n}, {n}))",
    "Residual(nn.LayerNorm({n}), nn.Linear({n}, {n}), nn.Tanh())",
    "Residual(nn.Linear({n}, {n}, bias=False), nn.ReLU(inplace=True))",
    "Gated({n})",
    "Checkpointed(nn.Linear({n}, 2 * {n}), nn.SiLU(), nn.Linear(2 * {n}, {n}))",
    "Gathered()",
    "nn.Sigmoid()",
]
_OPTIMISERS = ["AdamW(p, foreach=True)", "Adam(p, foreach=False)", "SGD(p, 0.1, 0.9, foreach=True)"]
_SOURCE = """
from torch.utils.checkpoint import checkpoint
class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)
class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)
class Gated(nn.Linear):
    def __init__(self, n):
        super().__init__(n, 2 * n)
    def forward(self, x):
        gate, value = super().forward(x).chunk(2, -1)
        return F.silu(gate) * value
class Gathered(nn.Module):
    def forward(self, x):
        return x.index_select(0, torch.arange(len(x)).flip(0)) * x
model = nn.Sequential({parts}, nn.Linear({n}, {classes}))
x, y, p = torch.randn({rows}, {n}), torch.randint({classes}, ({rows},)), model.parameters()
optimiser = torch.optim.{optimiser}
def step():
    with torch.set_grad_enabled({trains}):
        loss = F.cross_entropy(model(x), y)
    if {trains}:
        loss.backward()
        optimiser.step()
        optimiser.zero_grad(set_to_none={to_none})
"""


def model(seed: int) -> str:
    rng = random.Random(seed)
    width = rng.choice([256, 512, 1024])
    return _SOURCE.format(
        parts=", ".join(rng.choices(_PARTS, k=rng.randint(2, 5))).format(n=width),
        n=width,
        rows=rng.choice([2**19, 2**21, 2**22]) // width,
        classes=rng.choice([16, 512, 2048]),
        optimiser=rng.choice(_OPTIMISERS),
        trains=rng.random() < 0.85,
        to_none=rng.random() < 0.7,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, errors = parser.parse_args(), []
    for seed in range(options.seed, options.seed + options.count):
        real, found = measured_on_the_cpu(model(seed)), estimated(model(seed)).peak
        errors.append(abs(found / real - 1))
        print(
            f"{seed}: {real / MIB:.1f} MiB, and the estimate is {found / real - 1:+.2%}", flush=True
        )
    print(f"{sum(e <= 0.02 for e in errors)} of {len(errors)} within 2%; worst {max(errors):.2%}")


if __name__ == "__main__":
    main()
