"""The `full` matrix: each suite leaves the core along one axis."""

from adbench import Conv, Dense, Suite, Workload
from adbench.workloads.layers import GELU, GRU, LayerNorm, ReLU
from adbench.workloads.models import activated, lenet, mlp, transformer_block

SMALL = Workload(Dense(20, 20), (128, 20))
LARGE = Workload(Dense(2000, 2000), (128, 2000))
CONV = Workload(Conv((3, 3), 3, 3), (128, 3, 64, 64))
MLP = Workload(mlp(32, 256, 256, 10), (32, 32))


class MoreWorkloads(Suite):
    matrix = "full"
    workloads = [
        *(Workload(activated(Dense(200, 200), f), (128, 200)) for f in (ReLU(), GELU())),
        *(Workload(activated(CONV.model, f), CONV.shape) for f in (ReLU(), GELU())),
        MLP,
        Workload(lenet(), (32, 1, 28, 28)),
        Workload(LayerNorm(256), (32, 64, 256)),
        Workload(transformer_block(128, heads=4), (8, 64, 128)),
        Workload(GRU(64, 64), (16, 16, 64)),
    ]


class MoreBackends(Suite):
    matrix = "full"
    backends = [
        *("torch.cudagraphs", "functorch", "torch.flat", "numpy"),
        *("jax.flat", "jax.nnx", "jax.eager", "jax.equinox"),
    ]
    workloads = [SMALL, CONV, MLP]


class MorePasses(Suite):
    matrix = "full"
    passes = ["train", "jvp", "hvp", "per-sample"]
    workloads = [Workload(Dense(200, 200), (128, 200)), CONV]


class Threads(Suite):
    matrix = "full"
    devices = ["cpu2"]
    workloads = [SMALL, LARGE]


class Precisions(Suite):
    matrix = "full"
    dtypes = ["bf16", "fp64", "tf32"]
    workloads = [Workload(Dense(200, 200), (128, 200))]
