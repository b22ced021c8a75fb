"""How each pass is computed: one module a pass, named after it.

A module has a function for each way of differentiating. Each is handed its framework, as a layer's
builders are, and returns a `Program`:

    with_autograd(torch, model, forward, loss)   for torch.eager and torch.compile
    with_torch_func(torch, model, pure)          for torch.func and its relatives
    with_jax(jax, model, pure)
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ...workloads import Case
from ..step import Skip


def way(case: Case, name: str) -> Callable[..., Any]:
    module = import_module(f".{case.pass_.replace('-', '_')}", __name__)
    if not hasattr(module, name):
        raise Skip(f"{case.backend} cannot run the {case.pass_} pass")
    return getattr(module, name)
