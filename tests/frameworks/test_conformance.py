"""Every backend gives the float64 NumPy reference's outputs and gradients, on shared weights."""

import pytest

from adbench import Conv, Dense, Workload
from adbench.backends import BACKENDS, prepare
from adbench.backends.step import Skip
from adbench.checks import distance, reference, sanity
from adbench.model.passes import PASSES
from adbench.workloads import Case, layers, models
from adbench.workloads.layers import GELU

DENSE = Workload(Dense(3, 5), (4, 3))
CONV = Workload(Conv((3, 2), 2, 3), (2, 2, 7, 6))
VGG = Workload(models.vgg16(), (1, 3, 32, 32))
OTHERS = [
    Workload(models.activated(Conv((3, 3), 2, 2, padding=1), GELU()), (2, 2, 5, 5)),
    Workload(models.mlp(4, 8, 3), (5, 4)),
    Workload(models.lenet(), (2, 1, 28, 28)),
    Workload(models.transformer_block(8, 2), (2, 3, 8)),
]


def cases(workloads, dtype, quick):
    for workload in workloads:
        for pass_ in PASSES:
            for backend in BACKENDS.values():
                if backend.supports(case := Case(workload, "cpu", pass_, backend.name, dtype)):
                    marks = [] if quick(backend.name) else [pytest.mark.slow]
                    yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize(
    "case",
    [
        *cases([DENSE, CONV], "fp32", lambda backend: True),
        *cases([DENSE, CONV], "bf16", lambda backend: backend != "torch.compile"),
        *cases(OTHERS, "fp64", lambda backend: backend in ("torch.eager", "jax.jit")),
        *cases([VGG], "fp64", lambda backend: backend in ("torch.eager", "torch.func", "jax.jit")),
    ],
)
def test_backend_agrees_with_the_reference(case):
    step = prepare(case)
    step()  # nothing may accumulate from call to call
    values = step.answer()
    step.close()
    sanity.check_values(case, values)
    right = reference.answer(case.workload, case.pass_)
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
