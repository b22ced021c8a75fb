import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, adbench
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from adbench import Conv, Custom, Dense, Input, Suite, Workload
from adbench.backends import CORE, prepare
from adbench.model import names
from adbench.model.cases import Axes
from adbench.sources import declaration
from adbench.workloads import Case, data, models, serialization


def listed(*flags):
    with contextlib.chdir(ROOT):
        return adbench("list", "--device", "cpu", *flags).out.splitlines()


def test_the_core_matrix_is_88_cases_a_device():
    core = listed()
    assert len(core) == len(set(core)) == 88
    assert "Dense(2 => 2)/cpu/forward/torch.eager/(128, 2)" in core
    assert "Conv((3, 3), 16 => 16)/cpu/reverse/jax.jit/(128, 16, 64, 64)" in core
    assert "vgg16/cpu/reverse/torch.compile/(16, 3, 32, 32)" in core


def test_smoke_has_a_little_of_everything():
    smoke = [names.parse(name) for name in listed("--matrix", "smoke")]
    assert len(smoke) == 10
    assert {name.backend for name in smoke} == set(CORE)
    assert {name.pass_ for name in smoke} == {"forward", "reverse"}
    assert {name.model[:4] for name in smoke} == {"Dens", "Conv", "vgg1"}
    assert {(n.backend, n.shape) for n in smoke if n.model == "vgg16"} == {
        ("torch.eager", "(1, 3, 32, 32)")
    }


def test_full_holds_the_core_and_stays_small():
    assert set(listed()) < set(listed("--matrix", "full"))
    assert len(listed("--matrix", "full")) <= 300


def test_flags_reach_other_combinations():
    flags = ["-k", "vgg16*reverse*(16,", "--dtype", "bf16", "--backend", "jax.nnx"]
    assert listed(*flags) == ["vgg16/cpu/reverse/jax.nnx/(16, 3, 32, 32) bf16"]


def test_vgg16_has_its_published_size():
    weights = data.weights(Workload(models.vgg16(), (1, 3, 32, 32)))
    assert (
        sum(w.size for name, w in weights.items() if name.endswith(("weight", "bias")))
        == 33_646_666
    )


def test_several_inputs_and_implementations_are_in_the_name():
    class Mine(Suite):
        backends, passes, devices = ["torch.eager", "jax.jit"], ["forward"], ["cpu"]
        model = Custom("f", torch={"a": list, "b": list}, jax={"c": list})
        workloads = [Workload(model, (8, 16), ids=Input((8,), "int64", high=5), flag=True)]

    assert [entry.name for entry in declaration.cases(Mine, "core", Axes(), "")] == [
        "f[a]/cpu/forward/torch.eager/(8, 16), (8,)",
        "f[b]/cpu/forward/torch.eager/(8, 16), (8,)",
        "f[c]/cpu/forward/jax.jit/(8, 16), (8,)",
    ]


def test_a_version_follows_the_definition_and_the_method_alone():
    def version(model, *inputs, method="m"):
        return serialization.version(Workload(model, *inputs), method)

    conv, shape = Conv((3, 3), 2, 2), (1, 2, 8, 8)
    assert version(conv, shape) == version(Conv((3, 3), 2, 2, padding=0), list(shape))
    assert version(conv, shape) != version(replace(conv, padding=1), shape)
    assert version(conv, shape) != version(conv, shape, method="n")
    net = Custom("net", torch=list)
    assert version(net, (2,)) == version(Custom("net", torch=dict, jax=dict), (2,))
    assert version(net, (2,)) != version(replace(net, version=2), (2,))
    assert version(net, (2,)) != version(net, Input((2,), high=1))


def test_a_new_size_changes_no_other_benchmark():
    def benchmarks(sizes):
        suite = type("S", (Suite,), {"workloads": [Workload(Dense(n, n), (8, n)) for n in sizes]})
        return {(e.benchmark, e.version) for e in declaration.cases(suite, "core", Axes(), "")}

    assert benchmarks([2, 20]) < benchmarks([5, 2, 20])


def test_a_case_crosses_the_entry_point_whole():
    case = Case(
        Workload(models.transformer_block(8, 2), (2, 3, 8)), "cpu2", "reverse", "jax.jit", "bf16"
    )
    assert serialization.from_plain(serialization.to_plain(case)) == case


def test_inputs_are_seeded_and_within_their_bounds():
    workload = Workload(Custom("f", torch=list), (4,), ids=Input((500,), "int32", low=3, high=6))
    first, second = data.inputs(workload), data.inputs(workload)
    assert np.array_equal(first[0], second[0])
    assert (first["ids"].dtype, set(first["ids"])) == (np.int32, {3, 4, 5})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Workload(Custom("a/b", torch=list), (1,)), "without '/'"),
        (lambda: Workload(torch.nn.Linear(2, 2), (1, 2)), "write Custom"),
        (lambda: Custom("net", torch=torch.nn.Linear(2, 2)), "lambda"),
        (lambda: Custom("net"), "needs torch="),
        (lambda: Workload(Dense(2, 2), 8, 2), "a shape such as"),
        (lambda: Workload(Dense(2, 2)), "one floating-point input"),
        (lambda: Input((2,), "int64"), "needs high="),
        (lambda: Dense(0, 2), "positive integers"),
    ],
)
def test_a_wrong_description_says_what_to_write(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("pass_", ["forward", "reverse"])
@pytest.mark.parametrize(
    "workload",
    [
        Workload(Dense(3, 5), (4, 3)),
        Workload(Conv((3, 3), 2, 4), (2, 2, 8, 8)),
        Workload(models.lenet(), (2, 1, 28, 28)),
        Workload(models.mlp(4, 8, 2), (3, 4)),
        Workload(models.transformer_block(8, 2), (2, 3, 8)),
        Workload(models.vgg16(), (1, 3, 32, 32)),
    ],
    ids=str,
)
def test_flops_agree_with_torchs_counter(workload, pass_):
    case = Case(workload, "cpu", pass_, "torch.eager")
    step = prepare(case)
    # The counter gives 0 for the CPU's fused attention, and cannot follow modules under `grad`.
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = contextlib.nullcontext()
    counter.mod_tracker.parents, counter.mod_tracker.__exit__ = {"Global"}, lambda *details: None
    with sdpa_kernel(SDPBackend.MATH), counter:
        step()
    assert case.flops == counter.get_total_flops()
