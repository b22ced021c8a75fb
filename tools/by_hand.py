"""Dense layers timed by a plain loop, with nothing from adbench: the yardstick for overhead.py.

Reads `backend pass width` to build a call, or a number to time so many calls.
"""

import sys
import time
from collections.abc import Callable
from typing import Any


def with_torch(backend: str, pass_: str, n: int) -> Callable[[], Any]:
    import torch

    torch.compiler.reset()
    layer, x = torch.nn.Linear(n, n), torch.randn(128, n)
    torch.set_grad_enabled(pass_ == "reverse" and backend != "torch.func")
    if backend == "torch.func":
        weights = {name: weight.detach() for name, weight in layer.named_parameters()}

        def apply(weights: Any, x: Any) -> Any:
            return torch.func.functional_call(layer, (weights, {}), (x,))

        both = torch.func.grad_and_value(lambda w, x: apply(w, x).square().sum(), argnums=(0, 1))
        return (lambda: both(weights, x)) if pass_ == "reverse" else lambda: apply(weights, x)
    run = layer if pass_ == "forward" else lambda x: layer(x).square().sum()
    if backend == "torch.compile":
        run = torch.compile(run, fullgraph=True, dynamic=False)
    if pass_ == "forward":
        return lambda: run(x)
    wanted = [*layer.parameters(), x.requires_grad_()]
    return lambda: torch.autograd.grad(run(x), wanted)


def with_jax(pass_: str, n: int) -> Callable[[], Any]:
    import jax
    from flax import linen

    layer, x = linen.Dense(n), jax.random.normal(jax.random.key(0), (128, n))
    weights = layer.init(jax.random.key(1), x)
    if pass_ == "forward":
        forward = jax.jit(layer.apply)
        return lambda: forward(weights, x).block_until_ready()
    both = jax.jit(jax.value_and_grad(lambda w, x: (layer.apply(w, x) ** 2).sum(), argnums=(0, 1)))
    return lambda: jax.block_until_ready(both(weights, x))


def main() -> None:
    for line in sys.stdin:
        if not line.strip().isdigit():
            backend, pass_, n = line.split()
            is_jax = backend == "jax.jit"
            call = with_jax(pass_, int(n)) if is_jax else with_torch(backend, pass_, int(n))
        number = int(line) if line.strip().isdigit() else 5
        for _ in range(number // 4):
            call()
        start = time.perf_counter()
        for _ in range(number):
            call()
        print((time.perf_counter() - start) / number, flush=True)


if __name__ == "__main__":
    main()
