"""Ways to execute a workload. A backend imports its framework only when it prepares a step."""

from dataclasses import dataclass
from importlib import import_module

from ..workloads import Case, Conv, Custom, Dense, Workload
from .step import Options, Step


@dataclass(frozen=True)
class Backend:
    name: str
    framework: str  # one to a process
    function: str  # "module:function", taking a Case and Options to a Step
    compiles: bool = False
    devices: tuple[str, ...] = ("cpu", "cuda")
    dtypes: tuple[str, ...] = ("fp32", "tf32", "bf16", "fp64")
    models: tuple[type, ...] = (object,)
    transforms: bool = False  # differentiates with torch.func, which imports torch's compiler

    def imports(self, pass_: str) -> list[str]:
        """The slow imports: the framework, and then what a case would load on first use."""
        if self.framework == "torch" and (
            self.compiles or (self.transforms and pass_ == "reverse")
        ):
            return ["torch", "torch._dynamo"]
        return [{"jax": "flax.linen"}.get(self.framework, self.framework)]

    def supports(self, workload: Workload, device: str, dtype: str) -> bool:
        model = workload.model
        if isinstance(model, Custom) and self.framework not in model.frameworks:
            return False
        if dtype == "tf32" and device != "cuda":
            return False
        known = device.startswith(self.devices) and dtype in self.dtypes
        return known and isinstance(model, self.models)


_ALL = [
    Backend("torch.eager", "torch", "torch_steps:eager"),
    Backend("torch.compile", "torch", "torch_steps:compiled", compiles=True),
    Backend("torch.func", "torch", "torch_steps:func", transforms=True),
    Backend("jax.jit", "jax", "jax_steps:jit", compiles=True),
    Backend("torch.cudagraphs", "torch", "torch_steps:graphed", compiles=True, devices=("cuda",)),
    Backend("functorch", "torch", "torch_steps:functorch", transforms=True),
    Backend("torch.flat", "torch", "torch_steps:flat", transforms=True),
    Backend("jax.flat", "jax", "jax_steps:flat", compiles=True),
    Backend("jax.nnx", "jax", "nnx_steps:stateful", compiles=True),
    Backend(
        "numpy", "numpy", "numpy_steps:by_hand", False, ("cpu",), ("fp32", "fp64"), (Dense, Conv)
    ),
]
BACKENDS = {backend.name: backend for backend in _ALL}
CORE = ("torch.eager", "torch.compile", "torch.func", "jax.jit")


def prepare(case: Case, options: Options = Options()) -> Step:  # noqa: B008 (frozen)
    """Builds the model and places the data. Compiling happens in the step's first call."""
    module, function = BACKENDS[case.backend].function.split(":")
    return getattr(import_module(f".{module}", __name__), function)(case, options)
