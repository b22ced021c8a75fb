"""Real models of every kind run, and raise no alarm."""

from dataclasses import dataclass

import inprocess
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import linen, nnx
from torch import nn

from adbench import Custom, Input, Workload
from adbench.backends import prepare
from adbench.backends.step import Skip
from adbench.workloads import Case

IDS = Input((6,), "int64", high=10)


@dataclass
class Output:
    logits: object
    extra: dict
    nothing: object = None


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 4), nn.Linear(4, 10)
        self.head.weight = self.embed.weight
        self.frozen, self.unused = nn.Linear(4, 4).requires_grad_(False), nn.Linear(2, 2)
        self.norm, self.dropout = nn.BatchNorm1d(4), nn.Dropout(0.5)

    def forward(self, x, ids, *, mask, scale):
        hidden = self.dropout(self.norm(self.frozen(x) + self.embed(ids))) * scale
        hidden = nn.functional.dropout(hidden, 0.2, self.training) * mask[:, None]
        return Output(self.head(hidden), {"hidden": (hidden, hidden.argmax(-1))})


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, ids, *, mask, scale, train):
        hidden = linen.Dense(4)(x) + linen.Embed(10, 4)(ids)
        hidden = linen.BatchNorm(use_running_average=not train)(hidden)
        hidden = linen.Dropout(0.5, deterministic=not train)(hidden) * scale * mask[:, None]
        return Output(linen.Dense(10)(hidden), {"hidden": (hidden, hidden.argmax(-1))})


class Stateful(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.dense, self.embed = nnx.Linear(4, 4, rngs=rngs), nnx.Embed(10, 4, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, ids, *, mask, scale):
        hidden = self.dropout(self.norm(self.dense(x) + self.embed(ids))) * scale * mask[:, None]
        return Output(hidden, {"sum": hidden.sum()})


def everything(**factories):
    return Workload(Custom("net", **factories), (6, 4), IDS, mask=Input((6,), "bool"), scale=2.0)


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("workload", "backend"),
    [
        *(
            (everything(torch=Everything), b)
            for b in ["torch.eager", "torch.func", "torch.flat", "functorch"]
        ),
        pytest.param(everything(torch=Everything), "torch.compile", marks=pytest.mark.slow),
        *(
            pytest.param(everything(jax=Linen), backend, marks=pytest.mark.slow)
            for backend in ["jax.jit", "jax.flat"]
        ),
        *((everything(jax=Stateful), backend) for backend in ["jax.jit", "jax.nnx"]),
        (Workload(Custom("f", torch=lambda: torch.matmul), (3, 4), (4, 2)), "torch.func"),
        (Workload(Custom("f", jax=lambda: jnp.matmul), (3, 4), (4, 2)), "jax.jit"),
    ],
)
def test_a_clean_model_passes_every_check(workload, backend, pass_):
    reply, findings = inprocess.check(workload, backend, pass_)
    assert len(findings) == (2 if pass_ == "reverse" else 1)
    assert [finding for finding in findings if finding.error is None or finding.wrong] == []
    assert all(figure.value == 0 for figure in reply.inspection.metrics.values())


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func", "functorch"])
def test_gradients_are_of_trained_parameters_and_float_inputs(backend):
    answer = prepare(Case(everything(torch=Everything), "cpu", "reverse", backend)).answer()
    assert "grad frozen.weight" not in answer
    assert [name for name in answer if "input" in name] == ["grad input 0"]
    assert not answer["grad unused.weight"].array.any()
    assert answer["grad embed.weight"].array.any()


def test_a_model_is_timed_with_its_dropout_and_seeded():
    case = Case(everything(torch=Everything), "cpu", "reverse", "torch.func")
    step = prepare(case)
    first, second = (step.answer()["loss"].array for _ in range(2))
    assert first != second
    assert step.is_random()
    assert prepare(case).answer()["loss"].array == first


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func", "jax.jit"])
def test_a_loss_of_ones_own_gets_its_own_inputs(backend):
    def same():
        return lambda x: x + 0

    model = Custom("f", torch=same, jax=same, loss=lambda output, weight: (output * weight).sum())
    workload = Workload(model, (5,), loss_inputs=[Input((5,), "int32", low=3, high=4)])
    answer = prepare(Case(workload, "cpu", "reverse", backend)).answer()
    assert np.array_equal(answer["grad input 0"].array, [3] * 5)


def test_a_factory_can_skip_its_case():
    def unavailable():
        raise NotImplementedError("needs a compiler")

    with pytest.raises(Skip, match="needs a compiler"):
        inprocess.check(Workload(Custom("f", torch=unavailable), (2,)))
