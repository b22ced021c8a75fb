"""Ways to execute a workload. A backend imports its framework only when it prepares a step."""

from dataclasses import dataclass
from importlib import import_module

from ..model.passes import CORE_PASSES, PASSES
from ..workloads import Case, Chain, Conv, Custom, Dense
from ..workloads.case import DTYPES
from ..workloads.layer import Layer
from .framework import JAX, NUMPY, TORCH, Framework
from .step import Options, Step


@dataclass(frozen=True)
class Backend:
    name: str
    framework: Framework  # one to a process
    function: str  # "module:function" in the framework's folder, from a Case and Options to a Step
    compiles: bool = False
    devices: tuple[str, ...] = ("cpu", "cuda")
    dtypes: tuple[str, ...] = tuple(DTYPES)
    models: tuple[type, ...] = (object,)
    passes: tuple[str, ...] = tuple(PASSES)
    modules: tuple[str, ...] = ()  # slow imports beyond the framework's own
    may_recompile: bool = False  # compiling on every call is part of what it times
    transforms: bool = False  # differentiates with torch.func, which imports torch's compiler

    def imports(self, pass_: str) -> tuple[str, ...]:
        """The slow imports that a case would make on first use."""
        compiler = ["torch._dynamo"] if self.transforms and PASSES[pass_].training else []
        of_pass = PASSES[pass_].torch_modules if self.framework is TORCH else ()
        return (*self.framework.modules, *self.modules, *of_pass, *compiler)

    def supports(self, case: Case) -> bool:
        model, device = case.workload.model, case.hardware
        if isinstance(model, Custom) and self.framework.name not in model.frameworks:
            return False
        if case.dtype == "tf32" and not device.is_gpu:
            return False
        known = device.kind in self.devices and case.dtype in self.dtypes
        return known and case.pass_ in self.passes and isinstance(model, self.models)


_UNMIXED = ("fp32", "tf32", "bf16", "fp64")
_BASIC = tuple(name for name, each in PASSES.items() if not each.advanced)
_INDUCTOR = ("torch._dynamo", "torch._inductor.compile_fx")
_ALL = [
    Backend("torch.eager", TORCH, "steps:eager"),
    Backend("torch.compile", TORCH, "steps:compiled", compiles=True, modules=_INDUCTOR),
    Backend("torch.func", TORCH, "steps:func", transforms=True),
    Backend("jax.jit", JAX, "steps:jit", compiles=True),
    Backend("torch.cudagraphs", TORCH, "steps:graphed", True, ("cuda",), modules=_INDUCTOR),
    Backend("functorch", TORCH, "steps:functorch", passes=_BASIC, transforms=True),
    Backend("torch.flat", TORCH, "steps:flat", passes=_BASIC, transforms=True),
    Backend("jax.flat", JAX, "steps:flat", compiles=True, passes=_BASIC),
    Backend(
        "jax.nnx",
        JAX,
        "nnx:stateful",
        True,
        dtypes=_UNMIXED,
        passes=CORE_PASSES,
        modules=("flax.nnx",),
    ),
    Backend("jax.eager", JAX, "steps:eager", may_recompile=True),
    Backend("jax.equinox", JAX, "steps:equinox", compiles=True, models=(Layer, Chain)),
    Backend(
        "numpy",
        NUMPY,
        "steps:by_hand",
        devices=("cpu",),
        dtypes=("fp32", "fp64"),
        models=(Dense, Conv),
        passes=CORE_PASSES,
    ),
]
BACKENDS = {backend.name: backend for backend in _ALL}
CORE = ("torch.eager", "torch.compile", "torch.func", "jax.jit")


def prepare(case: Case, options: Options = Options()) -> Step:  # noqa: B008 (frozen)
    """Builds the model and places the data. Compiling happens in the step's first call."""
    backend = BACKENDS[case.backend]
    module, function = backend.function.split(":")
    steps = import_module(f".{backend.framework.name}.{module}", __name__)
    return getattr(steps, function)(case, options)
