"""One row of a table."""

from dataclasses import dataclass

from ..model.devices import Device
from ..model.passes import PASSES
from .workload import Workload

DTYPES = {
    "fp32": "float32",
    "tf32": "float32",
    "bf16": "bfloat16",
    "fp64": "float64",
    "amp": "float32",
}
"""Each precision, and the dtype that holds its weights. "amp" computes in bfloat16 where it can."""


@dataclass(frozen=True)
class Case:
    """Its fields are plain values, since they cross into other commits' backends."""

    workload: Workload
    device: str  # "cpu" for one core, "cpu4" for four, or "cuda"
    pass_: str
    backend: str
    dtype: str = "fp32"
    constants: tuple[str, ...] = ()  # such as "causal=True", where the name needs them

    @property
    def name(self) -> str:
        parts = [part for part in (self.workload.shapes, *self.constants) if part != "()"]
        shape = (", ".join(parts) or "()") + ("" if self.dtype == "fp32" else f" {self.dtype}")
        return "/".join([str(self.workload.model), self.device, self.pass_, self.backend, shape])

    @property
    def training(self) -> bool:
        return PASSES[self.pass_].training

    @property
    def hardware(self) -> Device:
        return Device(self.device)

    @property
    def flops(self) -> int:
        """A built-in model's matrix-product work."""
        forward = sum(layer.flops(shape) for _, layer, shape in self.workload.layers)
        return PASSES[self.pass_].products * forward
