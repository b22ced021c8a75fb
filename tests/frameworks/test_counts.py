"""Operators, FLOPs and bytes, against what can be worked out by hand."""

import itertools

import inprocess
import jax
import numpy as np
import torch

from adbench import Custom, Workload


def counts(function, shape=(8, 16), backend="torch.eager"):
    model = Custom("m", **{backend.partition(".")[0]: lambda: function})
    with inprocess.prepared(Workload(model, shape), backend, "forward") as (worker, _):
        found = worker.inspect({}).metrics
    return [found[key] for key in ("operators", "flops", "traffic")]


def test_a_product_a_view_and_an_activation():
    found = counts(lambda x: (x @ x.T).tanh())
    assert [f.value for f in found] == [3, 2 * 8 * 8 * 16 + 64, 4 * (2 * 128 + 64 + 2 * 64)]


def test_a_product_on_jax():
    weights = np.random.default_rng(0).random((16, 16), np.float32)
    found = counts(lambda x: x @ weights, (16, 16), "jax.jit")  # two arrays read, one written
    assert [figure.value for figure in found] == [1, 2 * 16**3, 4 * 3 * 256]


def test_attention_on_the_cpu_is_not_free():
    attend = torch.nn.functional.scaled_dot_product_attention
    assert counts(lambda x: attend(x, x, x), (1, 2, 8, 16))[1].value == 2 * 2 * 2 * 8 * 8 * 16


def test_an_opaque_operator_is_named():
    @torch.library.custom_op("counts::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    assert "counts::double" in counts(lambda x: double(x))[1].reason


def test_a_loop_on_jax_says_that_it_is_incomplete():
    found = counts(
        lambda x: jax.lax.scan(lambda c, r: (jax.numpy.sin(c + r), c), x[0], x)[1],
        backend="jax.jit",
    )
    assert "incomplete" in found[1].reason


def test_work_that_varies_is_not_called_exact():
    calls = itertools.count()
    assert counts(lambda x: x + 1 if next(calls) % 2 else x)[0].status == "skipped"
