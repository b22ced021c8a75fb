"""Dense and Conv cases written with nothing from adbench, and a plain loop to time them.

As a program it reads lines: a case's name to build its call, or a number to time so many calls.
"""

import ast
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]


def build(name: str) -> Call:
    _, _, pass_, backend, text = name.split("/")
    shape = ast.literal_eval(text)
    call = with_jax(pass_, shape) if backend == "jax.jit" else with_torch(backend, pass_, shape)
    call()  # compiles
    return call


def with_torch(backend: str, pass_: str, shape: tuple[int, ...]) -> Call:
    import torch

    n, x = shape[1], torch.randn(shape)
    layer = torch.nn.Linear(n, n) if len(shape) == 2 else torch.nn.Conv2d(n, n, 3)
    torch.set_grad_enabled(pass_ == "reverse" and backend != "torch.func")
    if backend == "torch.func":
        weights = {name: weight.detach() for name, weight in layer.named_parameters()}

        def apply(weights: Any, x: Any) -> Any:
            return torch.func.functional_call(layer, (weights, {}), (x,))

        both = torch.func.grad_and_value(lambda w, x: apply(w, x).square().sum(), argnums=(0, 1))
        return (lambda: both(weights, x)) if pass_ == "reverse" else lambda: apply(weights, x)
    run = layer if pass_ == "forward" else lambda x: layer(x).square().sum()
    if backend == "torch.compile":
        torch.compiler.reset()
        run = torch.compile(run, fullgraph=True, dynamic=False)
    if pass_ == "forward":
        return lambda: run(x)
    wanted = [*layer.parameters(), x.requires_grad_()]
    return lambda: torch.autograd.grad(run(x), wanted)


def with_jax(pass_: str, shape: tuple[int, ...]) -> Call:
    import jax
    from flax import linen

    if len(os.sched_getaffinity(0)) == 1:  # or a pinned loop would pay for a switch of threads
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    batch, n, *image = shape
    layer = linen.Conv(n, (3, 3), padding="VALID") if image else linen.Dense(n)
    x = jax.random.normal(jax.random.key(0), (batch, *image, n))
    weights = layer.init(jax.random.key(1), x)
    if pass_ == "forward":
        forward = jax.jit(layer.apply)
        return lambda: forward(weights, x).block_until_ready()
    both = jax.jit(jax.value_and_grad(lambda w, x: (layer.apply(w, x) ** 2).sum(), argnums=(0, 1)))
    return lambda: jax.block_until_ready(both(weights, x))


def loop(call: Call, number: int) -> float:
    """Seconds per call."""
    for _ in range(number // 4):
        call()
    start = time.perf_counter()
    for _ in range(number):
        call()
    return (time.perf_counter() - start) / number


def main() -> None:
    for line in map(str.strip, sys.stdin):
        if not line.isdigit():
            call = build(line)
        print(loop(call, int(line) if line.isdigit() else 5), flush=True)


if __name__ == "__main__":
    main()
