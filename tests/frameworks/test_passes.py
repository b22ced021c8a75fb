"""Users' models in the further passes: right rules are proved, and wrong ones caught."""

from functools import partial

import equinox as eqx
import inprocess
import jax
import numpy as np
import pytest
import torch

from adbench import Custom, Data, Input, Workload
from adbench.backends import prepare
from adbench.backends.step import Skip
from adbench.workloads import Case

ADVANCED = ["jvp", "hvp", "per-sample"]


def torch_model(fault=""):
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda x: x * x)

        @staticmethod
        def setup_context(context, inputs, output):
            context.save_for_backward(*inputs)
            context.save_for_forward(*inputs)

        @staticmethod
        def backward(context, g):
            (x,) = context.saved_tensors
            return 2 * (x.detach() if fault == "hvp" else x) * g

        @staticmethod
        def jvp(context, t):
            return (2.1 if fault == "jvp" else 2) * context.saved_tensors[0] * t

        @staticmethod
        def vmap(info, axes, x):
            return Square.apply(x.flip(axes[0]) if fault == "per-sample" else x), axes[0]

    class Net(torch.nn.Linear):
        def forward(self, x):
            return Square.apply(super().forward(x))

    return Workload(Custom("m", torch=lambda: Net(3, 2)), (4, 3))


def jax_model(fault=""):
    @jax.custom_batching.custom_vmap
    def given(x):
        return x

    given.def_vmap(lambda size, batched, x: (x[::-1] if fault == "per-sample" else x, True))

    @jax.custom_jvp
    def square(x):
        return x * x

    @square.defjvp
    def rule(primals, tangents):
        (x,), (t,) = primals, tangents
        slope = 2 * (jax.lax.stop_gradient(x) if fault == "hvp" else x)
        return square(x), (1.05 if fault == "jvp" else 1) * slope * t

    class Net(eqx.Module):
        weight: jax.Array

        def __call__(self, x):
            return square(given(jax.lax.stop_gradient(x)) @ self.weight)

    return Workload(
        Custom("m", jax=lambda: Net(jax.random.normal(jax.random.key(0), (3, 2)))), (4, 3)
    )


@pytest.mark.slow
@pytest.mark.parametrize("pass_", ADVANCED)
@pytest.mark.parametrize(
    ("model", "backend"), [(torch_model, "torch.func"), (jax_model, "jax.jit")]
)
def test_a_wrong_rule_is_caught_and_a_right_one_proved(model, backend, pass_):
    findings = inprocess.findings(model(), backend, pass_)
    assert [str(f) for f in findings if f.wrong] == []
    assert {f.against for f in findings if f.error is not None} == {
        *("the eager model", "a finite difference"),
        *["the gradient"] * (pass_ != "hvp"),
    }
    assert inprocess.wrong(model(fault=pass_), backend, pass_)


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func"])
@pytest.mark.parametrize("pass_", [*ADVANCED, "train"])
def test_attention_and_a_mean_loss_with_labels(backend, pass_):
    def build():
        layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        return torch.nn.Sequential(layer, torch.nn.Flatten())

    model = Custom("m", torch=build, loss=torch.nn.functional.cross_entropy)
    workload = Workload(model, (3, 2, 4), loss_inputs=[Input((3,), "int64", high=8)])
    assert inprocess.wrong(workload, backend, pass_) == []


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func"])
def test_batch_norm_has_second_derivatives_but_no_gradient_for_each_example(backend):
    def build():
        return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())

    workload = Workload(Custom("m", torch=build), (5, 3))
    assert inprocess.wrong(workload, backend, "hvp") == []
    with pytest.raises(Skip, match="interact"):
        inprocess.check(workload, backend, "per-sample")


def test_a_loop_that_has_no_reverse_pass_is_still_proved_in_forward_mode():
    def model(weight, x):
        return jax.lax.while_loop(lambda y: abs(y).sum() < 1e3, lambda y: 3 * y, x @ weight)

    weight = np.arange(6, dtype="f4").reshape(3, 2)
    workload = Workload(Custom("m", jax=lambda: jax.tree_util.Partial(model, weight)), (4, 3))
    findings = inprocess.findings(workload, "jax.jit", "jvp")
    assert [(f.against, f.wrong) for f in findings] == [
        ("the eager model", False),
        ("a finite difference", False),
    ]


def test_a_missing_rule_is_skipped_with_its_reason():
    @jax.custom_vjp
    def double(x):
        return 2 * x

    double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))
    model = Custom(
        "m", jax=lambda: jax.tree_util.Partial(lambda w, x: double(x * w), np.ones(3, "f4"))
    )
    with pytest.raises(Skip, match="custom_vjp"):
        inprocess.check(Workload(model, (2, 3)), "jax.jit", "jvp")


def test_training_stays_finite_however_long_it_is_timed():
    optimizer = partial(torch.optim.SGD, lr=1e6)
    model = Custom("m", torch=lambda: torch.nn.Linear(3, 3), optimizer=optimizer)
    step = prepare(Case(Workload(model, (4, 3)), "cpu", "train", "torch.eager"))
    assert len({float(step().detach()) for _ in range(30)}) == 1


@pytest.mark.parametrize("backend", ["jax.jit", "jax.eager"])
def test_weights_that_a_function_closes_over_get_gradients(backend):
    def build():
        layer = eqx.nn.Linear(3, 2, key=jax.random.key(0))
        return lambda x: jax.vmap(layer)(x)

    checked, _ = inprocess.check(Workload(Custom("m", jax=build), (4, 3)), backend)
    assert (checked.gradients, checked.wrong) == ((2, 2), ())


def test_real_inputs_are_spread_as_keywords_and_a_closed_over_module_is_trained():
    def build():
        table = torch.nn.Embedding(5, 3)
        return lambda ids, scale: {"out": table(ids) * scale}

    batch = Data(lambda: {"ids": torch.tensor([[1, 2]]), "scale": 2}, "two tokens", unpack=True)
    checked, _ = inprocess.check(Workload(Custom("m", torch=build), batch))
    assert (checked.gradients, checked.wrong) == ((1, 1), ())
