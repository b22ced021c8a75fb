"""`answer` is `differs` when training would go differently, and only then."""

import inprocess
import jax.numpy as jnp
import pytest
import torch
from flax import linen, nnx
from torch import nn

from adbench import Custom, Workload
from adbench.backends.step import Skip
from adbench.engine.tasks import answers
from adbench.model.failure import Failure


@pytest.fixture
def answer(tmp_path):
    def compare(base, head, shape=(8, 16), backend="torch.eager", pass_="reverse", dtype="fp32"):
        def side(factory):
            model = Custom("m", **{backend.partition(".")[0]: factory})
            axes = backend, pass_, "cpu", dtype
            return inprocess.prepared(
                Workload(model, shape), *axes, warm=False, answers=str(tmp_path)
            )

        with side(base) as (one, was), side(head) as (other, now):
            gap, equalised = answers.of_workloads((one, other), *was.answers, *now.answers)
            return gap or "same", equalised

    return compare


class Net(nn.Module):
    """Each layer's weights depend on its seed alone."""

    def __init__(self, body=lambda net, x: net.b(net.norm(net.a(x)).tanh()), **seeds):
        super().__init__()
        self.body = body
        for name, seed in (seeds or {"a": 1, "norm": 0, "b": 2}).items():
            torch.manual_seed(seed)
            setattr(self, name, nn.Linear(16, 16) if seed else nn.LayerNorm(16))

    def forward(self, x):
        return self.body(self, x)


def changed(edit, factory=Net):
    def build():
        edit(net := factory())
        return net

    return build


def test_renaming_and_reordering_change_nothing_even_among_equal_weights(answer):
    def base():
        return Net(lambda n, x: n.last(n.b(n.first(n.a(x)))), a=1, first=0, b=2, last=0)

    def head():
        return Net(lambda n, x: n.first(n.a(n.last(n.b(x)))), first=0, a=2, last=0, b=1)

    assert answer(base, head) == ("same", False)


def as_buffer(net):
    bias = net.a.bias.detach()
    del net.a.bias
    net.a.register_buffer("bias", bias)


@pytest.mark.parametrize("edit", [lambda net: net.a.bias.requires_grad_(False), as_buffer])
def test_a_parameter_that_stops_or_starts_being_trained(answer, edit):
    assert answer(Net, changed(edit))[0] == "a.bias no longer gets a gradient"
    assert "a.bias" in answer(changed(edit), Net)[0]


def test_a_renamed_layer_whose_gradient_is_cut(answer):
    def body(net, x):
        return net.b(net.norm(nn.functional.linear(x, net.c.weight.detach(), net.c.bias)).tanh())

    assert answer(Net, lambda: Net(body, c=1, norm=0, b=2))[0].startswith("grad c.weight[")


def test_a_parameter_may_go_only_if_it_did_nothing(answer):
    assert answer(lambda: Net(a=1, norm=0, b=2, unused=3), Net) == ("same", False)
    bare = changed(lambda net: setattr(net, "norm", nn.LayerNorm(16, bias=False)))
    assert "norm.bias had a gradient" in answer(Net, bare)[0]


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
def test_other_initial_weights_are_made_equal(answer, pass_):
    assert answer(Net, lambda: Net(a=7, norm=0, b=8), pass_=pass_) == ("same", True)
    wrong = answer(
        Net, lambda: Net(lambda n, x: n.b(n.norm(n.a(x)).sin()), a=7, norm=0, b=8), pass_=pass_
    )
    assert wrong[0].startswith("the initial weights differ")


def test_a_changed_buffer_is_not_papered_over(answer):
    def scaled(value):
        def body(net, x):
            return net.a(x) * net.scale

        return changed(
            lambda n: n.register_buffer("scale", torch.tensor(value)), lambda: Net(body, a=1)
        )

    assert answer(scaled(1.0), scaled(2.0))[0].endswith("in the buffer scale")


class Attention(nn.Module):
    def __init__(self, fused, cut=False):
        super().__init__()
        self.out, self.cut = nn.Linear(16, 16), cut
        for name, width in [("qkv", 48)] if fused else [("value", 16), ("key", 16), ("query", 16)]:
            setattr(self, name, nn.Linear(16, width))

    def forward(self, x):
        if hasattr(self, "qkv"):
            q, k, v = self.qkv(x).chunk(3, -1)
        else:
            q, k, v = self.query(x), self.key(x), self.value(x)
        k = k.detach() + 0 * k if self.cut else k
        return self.out((q @ k.T).softmax(-1) @ v)


def test_fused_and_split_projections(answer):
    apart, fused = (lambda: Attention(False)), (lambda: Attention(True))
    assert answer(apart, fused) == answer(fused, apart) == ("same", True)
    assert answer(apart, lambda: Attention(True, cut=True))[0] != "same"


@pytest.mark.slow
def test_flax_layers_that_draw_other_weights_under_other_names(answer):
    class Mlp(linen.Module):
        names: tuple[str, str]

        @linen.compact
        def __call__(self, x):
            return linen.Dense(4, name=self.names[1])(linen.Dense(8, name=self.names[0])(x) ** 2)

    class Stateful(nnx.Module):
        def __init__(self, seed):
            self.dense = nnx.Linear(16, 4, rngs=nnx.Rngs(seed))

        def __call__(self, x):
            return self.dense(x)

    for pair in [
        (lambda: Mlp(("a", "b")), lambda: Mlp(("up", "down"))),
        (lambda: Stateful(0), lambda: Stateful(1)),
    ]:
        assert answer(*pair, backend="jax.jit") == ("same", True)


def deep(form):
    layers = (
        m for _ in range(17) for m in (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    )
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)).to(memory_format=form)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_rounding_in_a_deep_batchnorm_net_is_no_change(answer, dtype):
    sides = (lambda: deep(torch.contiguous_format)), (lambda: deep(torch.channels_last))
    assert answer(*sides, shape=(8, 8, 32, 32), dtype=dtype) == ("same", False)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_gross_error_is_not_forgiven_because_float64_is_right(answer, dtype, monkeypatch):
    def off(x):
        return x.tanh() * (1 if x.dtype == torch.float64 else 1.2)

    assert (
        "through rounding"
        in answer(lambda: torch.tanh, lambda: off, pass_="forward", dtype=dtype)[0]
    )
    monkeypatch.setattr(
        torch.func, "functional_call", lambda module, state, args, keywords: off(*args)
    )
    workload = Workload(Custom("f", torch=lambda: torch.tanh), (8, 4))
    assert inprocess.wrong(workload, "torch.func", "forward", "cpu", dtype)


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("backend", "where"), [("torch.func", torch.where), ("jax.jit", jnp.where)]
)
def test_masked_outputs_are_compared_where_they_are_finite(answer, backend, where, pass_):
    def masked(below, scale=1):
        return lambda: lambda x: where(x < below, -float("inf"), scale * x)

    options = {"backend": backend, "pass_": pass_}
    assert answer(masked(0), masked(0), **options)[0] == "same"
    assert answer(masked(0), masked(0, scale=2), **options)[0] != "same"
    assert answer(masked(0), masked(0.5), **options)[0] != "same"


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_logits_are_compared_beside_a_mask_of_any_size(answer, mask):
    def masked(scale):
        return lambda: lambda x: (scale * x).masked_fill(torch.arange(16) > 2, mask)

    assert answer(masked(1), masked(1.01), pass_="forward")[0] != "same"


def test_the_keys_and_plain_numbers_of_a_models_output_are_compared(answer):
    def giving(key, count):
        return lambda: lambda x: {key: x + 1, "count": count}

    assert answer(giving("cat", 2), giving("cat", 2), pass_="forward")[0] == "same"
    assert answer(giving("cat", 2), giving("dog", 2), pass_="forward")[0] != "same"
    assert "was 2 and is 3" in answer(giving("cat", 2), giving("cat", 3), pass_="forward")[0]


@pytest.mark.parametrize(("training", "drifts"), [(False, False), (True, True)])
def test_dropout_that_is_left_on_in_inference_shows_between_calls(tmp_path, training, drifts):
    model = Custom("m", torch=lambda: lambda x: nn.functional.dropout(x, 0.5, training))
    axes = Workload(model, (4, 4)), "torch.eager", "forward"
    with inprocess.prepared(*axes, answers=str(tmp_path)) as (worker, _):
        assert bool(worker.verify()) == drifts


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
@pytest.mark.parametrize("backend", ["torch.eager", "torch.func"])
def test_a_model_that_writes_to_its_input_gets_a_copy_for_each_call(backend, pass_):
    workload = Workload(Custom("m", torch=lambda: lambda x: x.mul_(1e3).sin()), (4, 4))
    with inprocess.prepared(workload, backend, pass_) as (worker, reply):
        worker.sample(50)
        worker.verify()
    assert (reply.adjustments, reply.context["inputs"]) == ({"copy_inputs"}, "copied")


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func", "jax.jit"])
def test_reverse_of_an_integer_output_is_skipped(backend):
    model = Custom("m", **dict.fromkeys(["torch", "jax"], lambda: lambda x: x.argmax(-1)))
    with pytest.raises(Skip, match="no gradient"):
        inprocess.check(Workload(model, (4, 4)), backend)


@pytest.mark.parametrize("later", [torch.nan, torch.inf])
def test_a_result_that_goes_bad_after_the_first_call(later):
    calls = iter(range(10**9))

    def model(x):
        return torch.cat([x, x[:1] * (1 if next(calls) < 5 else later)])

    workload = Workload(Custom("m", torch=lambda: model), (4, 4))
    with inprocess.prepared(workload, "torch.eager", "forward", warm=False) as (worker, _):
        worker.sample(9)
        with pytest.raises(Failure, match="after many calls"):
            worker.verify()
