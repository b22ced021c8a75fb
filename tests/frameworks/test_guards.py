"""Each guard, with its fault planted."""

import sys
from dataclasses import replace

import inprocess
import jax
import numpy as np
import pytest
import torch
from torch import nn

from adbench import Conv, Custom, Dense, Workload
from adbench.answers import comparison, reading
from adbench.backends import BACKENDS, Options, prepare
from adbench.backends.jax import steps as jax_steps
from adbench.backends.jax.model import JaxModel
from adbench.backends.step import Value
from adbench.backends.torch import steps as torch_steps
from adbench.checks import sanity
from adbench.model.answers import Tolerance
from adbench.model.api import Preparation
from adbench.model.devices import CPU
from adbench.model.failure import Failure
from adbench.sources.timed import Timed
from adbench.worker import heap, memory, timing
from adbench.worker.subject import Subject
from adbench.workloads import Case, models
from adbench.workloads.layer import FlaxSlot
from adbench.workloads.layers import BatchNorm

DENSE = Workload(Dense(4, 4), (8, 4))
CONV = Workload(Conv((3, 3), 2, 2), (2, 2, 6, 6))
MLP = Workload(models.mlp(4, 8, 2), (8, 4))


def function(body, **flags):
    return Workload(Custom("f", torch=lambda: body, jax=lambda: body, **flags), (8, 4))


@pytest.mark.parametrize("backend", ["torch.eager", "jax.jit"])
@pytest.mark.parametrize("workload", [DENSE, CONV, MLP], ids=str)
def test_clean_layers_raise_no_alarm(workload, backend):
    findings = inprocess.findings(workload, backend)
    assert [(f.against, f.wrong) for f in findings] == [
        ("NumPy", False),
        ("NumPy in float64", False),
    ]


def test_a_transposed_weight(monkeypatch):
    monkeypatch.setitem(Dense.flax_slots, "weight", FlaxSlot("params", "kernel"))
    assert inprocess.wrong(DENSE, "jax.jit", "forward")[0].array == "output"


@pytest.mark.parametrize(
    ("error", "dtypes", "caught"),
    [
        (5e-5, [torch.float32], False),
        (5e-5, [torch.float32, torch.float64], True),
        (1e-3, [torch.float32], True),
    ],
    ids=["rounding", "a small fault", "as much as TF32"],
)
def test_a_near_miss_is_settled_in_float64(monkeypatch, error, dtypes, caught):
    right = nn.Linear.forward
    monkeypatch.setattr(
        nn.Linear, "forward", lambda self, x: right(self, x) * (1 + error * (x.dtype in dtypes))
    )
    finding = inprocess.findings(DENSE, "torch.eager", "forward")[0]
    assert (finding.wrong, finding.largest) == (caught, pytest.approx(error, rel=0.05))


def test_same_for_valid_padding(monkeypatch):
    monkeypatch.setattr(
        Conv, "linen", lambda self, nn, name, training: nn.Conv(2, (3, 3), name=name)
    )
    assert inprocess.wrong(CONV, "jax.jit", "forward")[0].array == "output"
    assert inprocess.wrong(CONV, "jax.jit", "reverse")


def test_a_dropped_bias_gradient(monkeypatch):
    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias.detach())

    monkeypatch.setattr(nn.Linear, "forward", forward)
    assert inprocess.wrong(DENSE)[0].array == "grad bias"
    own = Workload(Custom("net", torch=lambda: nn.Linear(4, 4)), (8, 4))
    assert inprocess.wrong(own)[0].array == "grad bias"


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
def test_batchnorm_in_the_wrong_mode(monkeypatch, pass_):
    right = BatchNorm.linen
    monkeypatch.setattr(
        BatchNorm, "linen", lambda self, nn, name, _: right(self, nn, name, pass_ == "forward")
    )
    if pass_ == "forward":  # flax itself refuses to update statistics that are not mutable
        monkeypatch.setattr(nn.BatchNorm1d, "train", lambda self, mode=True: self)
    assert inprocess.wrong(MLP, "jax.jit" if pass_ == "reverse" else "torch.eager", pass_)


class OnePercentOff(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, dy):
        return 1.01 * dy


@jax.custom_vjp
def one_percent_off(x):
    return x


one_percent_off.defvjp(lambda x: (x, None), lambda _, dy: (1.01 * dy,))


@pytest.mark.parametrize(
    ("body", "backend"), [(OnePercentOff.apply, "torch.eager"), (one_percent_off, "jax.jit")]
)
def test_a_custom_backward_that_is_one_percent_off(body, backend):
    (finding,) = inprocess.wrong(function(body), backend)
    assert (finding.against, finding.error) == (
        "a finite difference",
        pytest.approx(0.01, rel=0.05),
    )
    assert inprocess.wrong(function(body, surrogate=True), backend) == []


def test_a_backend_that_departs_from_the_eager_model(monkeypatch):
    call = torch.func.functional_call
    monkeypatch.setattr(torch.func, "functional_call", lambda *arguments: 1.0005 * call(*arguments))
    assert (
        inprocess.wrong(function(torch.sin), "torch.func", "forward")[0].against
        == "the eager model"
    )


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
def test_an_eager_fallback(pass_):
    with pytest.raises(Failure, match="fell back to eager"):
        inprocess.check(function(torch.compiler.disable(lambda x: x + 1)), "torch.compile", pass_)
    with torch.compiler.set_stance("force_eager"), pytest.raises(Failure, match="fell back"):
        inprocess.check(DENSE, "torch.compile", pass_)


def test_jax_with_jit_disabled():
    with jax.disable_jit(), pytest.raises(Failure, match="JAX ran eagerly"):
        inprocess.check(DENSE, "jax.jit")


@pytest.fixture
def quick_compiler(monkeypatch):
    """Dynamo as it is, without the minutes that Inductor spends in a C++ compiler."""
    compile_ = torch.compile
    monkeypatch.setattr(
        torch_steps.torch, "compile", lambda f, **kw: compile_(f, backend="aot_eager", **kw)
    )


def test_torch_recompiling_while_being_timed(quick_compiler):
    scale = [2]
    worker, entry = inprocess.bench(function(lambda x: x * scale[0]), "torch.compile", "forward")
    worker.prepare(entry, Preparation(first=True))
    assert worker.sample(3) > 0
    scale[0] = 3
    with pytest.raises(Failure, match=r"torch\.compile recompiled while being timed"):
        worker.sample(3)
    torch.compiler.reset()


def test_jax_recompiling_while_being_timed():
    worker, entry = inprocess.bench(DENSE, "jax.jit")
    worker.prepare(entry, Preparation(first=True))
    assert worker.sample(3) > 0
    jax.clear_caches()
    with pytest.raises(Failure, match="JAX recompiled while being timed"):
        worker.sample(3)


def test_graph_breaks_are_counted(quick_compiler):
    def broken(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    counts = [
        inprocess.metrics(function(f), "torch.compile")["graph_breaks"].value
        for f in (broken, torch.sin)
    ]
    assert counts == [1, 0]


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
def test_jax_gets_its_weights_and_inputs_as_arguments(pass_):
    model = JaxModel(
        Case(Workload(models.lenet(), (2, 1, 28, 28)), "cpu", pass_, "jax.jit"), Options()
    )
    function, _, arguments, *_ = jax_steps.program(model, model.parameters, lambda tree: tree)
    traced = jax.jit(function).trace(*arguments).jaxpr
    assert (len(traced.consts), len(traced.in_avals)) == (0, 11)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x / 0, "NaN or infinity"),
        (lambda x: x.double(), "float64, in a case labelled float32"),
        (lambda x: None, "returned no array"),
    ],
)
def test_the_cheap_checks_stop_a_case_before_it_is_timed(body, message):
    worker, entry = inprocess.bench(function(body), "torch.eager", "forward")
    with pytest.raises(Failure, match=message):
        worker.prepare(entry, Preparation(first=True))


def test_a_cpu_result_labelled_cuda():
    case = Case(DENSE, "cpu", "forward", "torch.eager")
    with pytest.raises(Failure, match="on cpu, in a case labelled cuda"):
        sanity.check_values(replace(case, device="cuda"), prepare(case).answer())


@pytest.mark.skipif(sys.platform != "linux", reason="thread pools are seen through /proc")
@pytest.mark.parametrize("backend", ["torch.eager", "jax.jit", "numpy"])
def test_one_thread_labelled_four(backend):
    worker, entry = inprocess.bench(DENSE, backend, "forward", "cpu4")
    with pytest.raises(Failure, match="on 1 threads, in a case labelled 4"):
        worker.prepare(entry, Preparation(first=True))


def test_a_workloads_answer_tells_rounding_from_a_change(tmp_path):
    x = np.random.default_rng(0).standard_normal((300, 70)).astype(np.float32)

    def difference(y, name="output"):
        sides = [{"output": Value(x, "cpu", "")}, {name: Value(y, "cpu", "")}]
        stored = (reading.of_values(s, str(tmp_path), Tolerance(1e-4, 1e-3), {}) for s in sides)
        return comparison.difference(*stored)

    one_changed = x.copy()
    one_changed[123, 45] += 0.01
    assert difference(x * np.float32(1 + 1e-6)) is None
    assert difference(np.asfortranarray(x)) is None
    assert difference(x, name="output.renamed") == "output is gone"
    assert all(map(difference, [x * 1.001, x[::-1], one_changed, x[:-1]]))


@pytest.mark.parametrize("backend", ["torch.eager", "jax.jit", "numpy"])
def test_memory_is_that_of_the_call_alone(backend):
    step = prepare(Case(Workload(Dense(1024, 64), (256, 1024)), "cpu", "forward", backend))
    step()
    output = 256 * 64 * 4  # the input is 16 times that, and the weights 4 times
    assert (
        output <= BACKENDS[backend].framework.runtime.peak_memory(step, CPU)["memory"] <= 2 * output
    )


def test_a_slow_call_that_compiles_never_stands_for_a_sample(monkeypatch):
    monkeypatch.setattr(timing, "warm", lambda call, gpu: (call(), (9.0, 0, True, True))[1])
    sizes = iter(range(1, 9))

    def growing(x):
        return jax.jit(lambda y: y + 1)(x[: next(sizes)])

    def steady(model):
        workload = Workload(Custom("m", torch=lambda: model), (8,))
        worker, entry = inprocess.bench(workload, pass_="forward")
        return worker.prepare(entry, Preparation(first=True)).steady

    assert steady(torch.sin)
    assert not steady(lambda x: (growing(x.numpy()), x)[1])


def test_jaxs_memory_gets_no_figure_where_the_allocator_cannot_be_asked(monkeypatch):
    subject = Subject(Timed(lambda: jax.numpy.ones(2**20)))
    subject.begin()
    assert memory.peak(subject).value >= 2**22
    monkeypatch.setattr(heap, "from_malloc", lambda: None)
    assert memory.peak(subject).status == "skipped"
