"""The core matrix: 11 workloads, both passes and four backends make 88 cases a device."""

from adbench import Conv, Dense, Suite, Workload
from adbench.workloads.models import vgg16


class DenseLayers(Suite):
    workloads = [Workload(Dense(n, n), (128, n)) for n in (2, 20, 200, 2000)]
    smoke = [
        "Dense(2 => 2)/*/forward/jax.jit",
        "Dense(20 => 20)/*/torch.compile",
        "Dense(200 => 200)/*/reverse/torch.eager",
        "Dense(200 => 200)/*/reverse/jax.jit",
        "Dense(200 => 200)/*/reverse/torch.func",
    ]


class ConvLayers(Suite):
    workloads = [Workload(Conv((3, 3), c, c), (128, c, 64, 64)) for c in (1, 3, 16, 64)]
    smoke = ["3 => 3)/*/forward/torch.func", "3 => 3)/*/forward/jax.jit"]


class VGG16(Suite):
    workloads = [Workload(vgg16(), (batch, 3, 32, 32)) for batch in (1, 16, 64)]
    smoke = ["torch.eager/(1, "]
