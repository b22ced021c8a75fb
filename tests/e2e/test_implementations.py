"""Several implementations of one operation, and the two suites that show them."""

import contextlib
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, adbench

SUITE = """
from adbench import Custom, Suite, Workload

def same(): return lambda x: x + x
def other(): return lambda x: x * 2.01

class Doubling(Suite):
    backends, passes = ["torch.eager", "jax.jit"], ["reverse"]
    model = Custom("double", torch={"first": same, "off": other}, jax={"jax": same})
    workloads = [Workload(model, (4,))]
"""


def check_here(*flags):
    with contextlib.chdir(ROOT):
        return adbench("check", "--matrix", "full", "--device", "cpu", *flags)


@pytest.mark.slow
def test_implementations_are_checked_against_the_first_even_if_it_is_not_selected(project):
    project.write("suites/double.py", SUITE).commit()
    result = project.adbench("check", "-k", "[off]", "-k", "[jax]")
    assert (result.status, result.out.splitlines()[-1]) == (3, "3 cases: 2 ok, 1 wrong.")
    assert "double[off]/cpu/reverse/torch.eager/(4,)\n    against double[first]" in result.out


@pytest.mark.slow
def test_a_model_defined_in_the_suites_gets_a_warning(project):
    project.write("suites/double.py", SUITE).commit()
    (warning,) = project.json("compare", "HEAD", "HEAD", "-k", "[first]").report["warnings"]
    assert "Both sides share the definition of double[first]" in warning


def test_only_indexing_by_a_list_stalls():
    result = check_here("-k", "columns*forward")
    details = result.out.split("\n\n")[1].splitlines()
    assert (result.status, len(details), details[0]) == (
        0,
        3,
        "columns[list]/cpu/forward/torch.eager/(256, 64)",
    )
    assert "1 host sync at suites/indexing.py:12 (indexing by a Python list)" in details[1]


@pytest.mark.slow
def test_every_safetanh_passes_its_check_and_the_extension_is_right_where_it_saturates():
    result = check_here("-k", "safetanh")
    assert (result.status, result.out.splitlines()[-1]) == (0, "8 cases: 8 ok.")
    torch.ops.load_library(next(Path(os.environ["ADBENCH_CACHE"]).rglob("safetanh.so")))
    test_safetanh_stays_inside_its_bounds_and_has_tanhs_gradient("cpp")


@pytest.mark.parametrize("name", ["plain", "function"])
def test_safetanh_stays_inside_its_bounds_and_has_tanhs_gradient(name):
    x = torch.linspace(-20, 20, 401, requires_grad=True)
    y = runpy.run_path(ROOT / "suites" / "safetanh.py")[name]()(x)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    unsaturated = x.abs() < 6
    assert y.abs().max() < 1
    assert np.allclose(gradient[unsaturated], (1 - x.detach().tanh() ** 2)[unsaturated], atol=1e-6)


def test_the_extension_is_skipped_with_the_reason_where_there_is_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = check_here("-k", "safetanh[cpp]*forward")
    assert (result.status, "needs no-such-compiler" in result.out, "1 skipped" in result.out) == (
        0,
        True,
        True,
    )
