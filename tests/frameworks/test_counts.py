"""Operators, FLOPs and bytes, against what can be worked out by hand."""

import itertools
import sys
from dataclasses import replace

import inprocess
import jax
import numpy as np
import torch

from adbench import Custom, Dense, Workload
from adbench.backends.torch import counts as counting
from adbench.backends.torch import runtime
from adbench.judge.verdicts import change
from adbench.model.reasons import Reason
from adbench.model.results import Figure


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
    assert "leave out the work inside a loop" in found[1].reason


def test_work_that_varies_is_not_called_exact():
    calls = itertools.count()
    assert counts(lambda x: x + 1 if next(calls) % 2 else x)[0].status == "skipped"


def test_inference_mode_counts_the_same_work():
    layer, x = torch.nn.Linear(16, 16), torch.ones(4, 16)
    with torch.no_grad():
        usual = counting.count(lambda: layer(x))
    inferring = counting.count(torch.inference_mode()(lambda: layer(x)))
    assert inferring.flops == usual.flops == 2 * 4 * 16 * 16


def test_a_count_that_one_side_could_not_finish_has_no_verdict():
    part, whole = (Figure(n, "FLOP", exact=True) for n in (1, 8))
    sides = [
        Figure(1, metrics={"flops": f})
        for f in (replace(part, reason="incomplete: x", code=Reason.INCOMPLETE_COUNT), whole)
    ]
    flops = change("a", *sides, {}, 0.05).metrics["flops"]
    assert (flops.verdict, flops.reason) == ("unsure", "before, incomplete: x")


def test_a_private_function_that_has_gone_costs_its_figure_and_not_the_case(monkeypatch):
    def gone():
        raise AttributeError("no such counter")

    monkeypatch.setattr(runtime, "_dynamo_counts", gone)
    monkeypatch.setitem(sys.modules, counting.__name__, None)
    with inprocess.prepared(Workload(Dense(2, 2), (2, 2)), "torch.eager") as (worker, reply):
        assert worker.sample(1) > 0 and "no such counter" in reply.caveats[0]
        found = worker.inspect({}).metrics
    assert (found["flops"].status, found["memory"].status) == ("skipped", "ok")
