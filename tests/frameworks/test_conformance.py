"""Every backend gives the float64 NumPy reference's outputs and gradients, on shared weights."""

from itertools import product

import jax
import pytest
import torch

from adbench import Conv, Dense, Workload
from adbench.backends import BACKENDS, CORE, prepare
from adbench.backends.step import Skip
from adbench.checks import distance, reference, sanity
from adbench.model.passes import CORE_PASSES, PASSES
from adbench.workloads import Case, layers, models
from adbench.workloads.layers import GELU, GRU

DENSE = Workload(Dense(3, 5), (4, 3))
CONV = Workload(Conv((3, 2), 2, 3), (2, 2, 7, 6))
VGG = Workload(models.vgg16(), (1, 3, 32, 32))
OTHERS = [
    Workload(models.activated(Conv((3, 3), 2, 2, padding=1), GELU()), (2, 2, 5, 5)),
    Workload(models.mlp(4, 8, 3), (5, 4)),
    Workload(models.lenet(), (2, 1, 28, 28)),
    Workload(models.transformer_block(8, 2), (2, 3, 8)),
    Workload(GRU(3, 4), (2, 5, 3)),
]
LACKING = {  # for each backend or pass, the models that it must skip
    "jax.equinox": ("mlp", "transformer", "GRU", "vgg16"),
    "jax.nnx": ("GRU",),
    "per-sample": ("mlp", "vgg16"),
}


def cases(workloads, dtype, quick, passes=PASSES, wanted=lambda backend, pass_: True):
    for workload, pass_, backend in product(workloads, passes, BACKENDS):
        case = Case(workload, "cpu", pass_, backend, dtype)
        if BACKENDS[backend].supports(case) and wanted(backend, pass_):
            marks = [] if quick(backend, pass_) else [pytest.mark.slow]
            yield pytest.param(case, id=case.name, marks=marks)


def uncompiled(backend, pass_):
    return backend != "torch.compile"


def plainest(backend, pass_):
    return backend == "torch.eager" or (backend, pass_) == ("jax.jit", "reverse")


def basic_if_compiled(backend, pass_):
    return backend != "torch.compile" or pass_ in CORE_PASSES


@pytest.fixture(autouse=True)
def quickly_compiled():
    """XLA's optimisations take most of a JAX test's time, and are not what is tested."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize(
    "case",
    [
        *cases([DENSE], "fp32", uncompiled),
        *cases([CONV], "fp32", plainest),
        *cases([DENSE, CONV], "bf16", plainest, wanted=basic_if_compiled),
        *cases([DENSE], "amp", plainest, wanted=basic_if_compiled),
        *cases(OTHERS, "fp64", plainest, wanted=lambda b, p: uncompiled(b, p) or p == "reverse"),
        *cases([VGG], "fp64", lambda *_: False, CORE_PASSES, lambda backend, _: backend in CORE),
    ],
)
def test_backend_agrees_with_the_reference(case, request):
    attends = str(case.workload.model).startswith("transformer")
    if attends and case.backend == "torch.compile" and torch.__version__.startswith("2.11."):
        reason = "Inductor mixes dtypes in the backward pass of float64 attention"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=RuntimeError, strict=True))
    if str(case.workload.model).startswith(
        LACKING.get(case.backend, ()) + LACKING.get(case.pass_, ())
    ):
        with pytest.raises(Skip, match=r"has no|interact"):
            prepare(case)
        return
    step = prepare(case)
    step()  # nothing may accumulate from call to call
    values = step.answer()
    step.close()
    sanity.check_values(case, values)
    right = reference.of_case(case)
    errors = distance.errors({name: value.array for name, value in values.items()}, right)
    bounds = distance.tolerance(case)
    assert values.keys() == right.keys()
    assert {name: error for name, error in errors.items() if error > bounds.of(name)} == {}


def test_a_layer_with_no_nnx_form_is_skipped_there(monkeypatch):
    monkeypatch.delattr(Dense, "nnx")
    with pytest.raises(Skip, match="has no NNX form"):
        prepare(Case(DENSE, "cpu", "forward", "jax.nnx"))


def test_every_layer_is_held_to_the_reference():
    covered = {type(layer) for w in (DENSE, CONV, VGG, *OTHERS) for _, layer, _ in w.layers}
    assert covered == {kind for kind in vars(layers).values() if isinstance(kind, type)}


@pytest.mark.parametrize("backend", ["torch.eager", "torch.func", "functorch"])
def test_forward_records_no_graph(backend):
    assert prepare(Case(DENSE, "cpu", "forward", backend))().grad_fn is None
