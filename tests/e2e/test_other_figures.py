"""Memory, tracing, compiling and counts for every kind of case, and `adbench profile`."""

import pytest

pytestmark = pytest.mark.slow
FLAGS = ("--threshold", "900%", "--gate")


def changed(project, source, values, *flags, statement="lib.f()"):
    """Each version also has a harmless edit, so that the right one is not the only one."""
    for number, value in enumerate(values):
        project.write("lib.py", source.format(value) + f"\nOTHER = {number}\n").commit()
    result = project.json("compare", "--setup", "import lib", "--stmt", statement, *flags)
    return result, result.rows[statement]["metrics"]


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("numpy as np", "np.ones({} * 2**17).sum()"),
        ("sys", "len([None] * {} * 2**17)"),
        ("torch", "torch.ones({} * 2**18).sum()"),
        ("jax.numpy as jnp", "jnp.ones({} * 2**18).cumsum()[0]"),
    ],
)
def test_a_peak_is_measured_and_its_line_is_named(project, imports, expression):
    source = f"import {imports}\ndef f():\n    x = 0\n    x += 0 * {expression}\n    return x\n"
    result, metrics = changed(project, source, [2, 40], "--threshold", "400%", "--gate")
    memory = metrics["memory"]
    assert (result.status, memory["verdict"], memory["why"][0]["edit"]) == (1, "slower", "lib.py:4")
    assert 40 * 2**20 <= memory["current"] < 4 * 40 * 2**20
    assert "lib.py:4" in str(result.report["findings"])


def test_a_new_sync_and_a_new_graph_break_in_a_plain_call(project):
    source = "import torch\nx = torch.ones(4)\n@torch.compile(backend='eager')\ndef f():\n    y = x + 1\n    {}\n    return y * 2\n"
    _, metrics = changed(project, source, ["pass", "y.tolist(), print(end='')"], "--no-explain")
    assert (metrics["syncs"]["current"], metrics["graph_breaks"]["verdict"]) == (1, "slower")
    assert metrics["syncs"]["reason"].startswith("lib.py:6")


def test_jax_names_the_argument_that_makes_it_compile_again(project):
    source = "import jax, numpy as np\n@jax.jit\ndef g(scale, batch):\n    return scale * batch.sum()\ndef f():\n    return [g(2, np.zeros(4 + {} * n)) for n in range(3)]\n"
    _, metrics = changed(project, source, [0, 1], "--no-explain")
    count = metrics["compilations"]
    assert (count["previous"], count["current"]) == (1, 3)
    assert count["reason"] == "g was given batch=float64[5] after float64[4]"


def test_tiny_eager_programs_do_not_hide_that_a_function_compiles_again(project):
    source = "import jax, numpy as np\ng = jax.jit(lambda x: x.sum())\ndef f():\n    return [g({}) for n in range(3)]\n"
    batches = ["jax.numpy.pad(np.ones(4 + n), (0, 4 - n))", "np.ones(4 + n)"]
    count = changed(project, source, batches, "--no-explain")[1]["compilations"]
    assert (count["previous"], count["current"]) == (1, 3)


def test_recompiling_is_blamed_on_the_caller_and_not_on_an_edit_in_the_traced_code(project):
    source = "import jax, time, numpy as np\n@jax.jit\ndef g(x):\n    unused = {0}\n    time.sleep(0.3)\n    return x.sum()\ndef batch(n):\n    return np.ones(4 + {0} * n)\ndef f():\n    return [g(batch(n)) for n in range(4)]\n"
    _, metrics = changed(project, source, [0, 1], "--threshold", "100%")
    assert metrics["trace"]["why"][0]["edit"] == "lib.py:8"


def test_the_recompile_limit_fails_the_gate_and_its_guard_is_named(project):
    source = "import torch\ng = torch.compile(lambda x: x.sin(), dynamic={}, backend='eager')\ndef f():\n    return [g(torch.ones(n)) for n in range(2, 14)]\n"
    result, metrics = changed(project, source, [True, False], *FLAGS, "--no-explain")
    assert (result.status, metrics["recompile_limit"]["current"]) == (1, 1)
    assert "size mismatch" in metrics["compilations"]["reason"]


def test_slow_tracing_of_the_same_program_needs_no_cold_compile(project):
    source = (
        "import jax, time\n@jax.jit\ndef f():\n    time.sleep({})\n    return jax.numpy.ones(3)\n"
    )
    result, metrics = changed(project, source, [0, 2], *FLAGS)
    assert (result.status, metrics["trace"]["why"][0]["edit"]) == (1, "lib.py:4")
    assert (metrics["compile"]["verdict"], metrics["compile"]["current"]) == ("same", None)


def test_a_slow_backend_is_timed_with_empty_caches(project):
    source = """
import time, torch
def backend(graph, inputs):
    time.sleep(len(graph.graph.nodes) / 20)
    return lambda x: (x,)  # so that the steady time stays the same
x = torch.zeros(3)
@torch.compile(backend=backend)
def f():
    y = x
    for _ in range({}):
        y = y.sin()
    return y
"""
    result, metrics = changed(project, source, [1, 60], *FLAGS)
    own = metrics["compile"]
    assert (result.status, own["verdict"], own["why"][0]["edit"]) == (1, "slower", "lib.py:10")
    assert own["current"] > 3 > own["previous"]


def test_a_command_has_its_tracing_compared(project):
    for seconds in (0, 2):
        script = f"import jax, time\njax.jit(lambda: time.sleep({seconds}))()\n"
        project.write("run.py", script).commit()
    result = project.json("compare", "--command", "python run.py", "--no-explain", *FLAGS)
    assert (result.status, result.rows["python run.py"]["metrics"]["trace"]["verdict"]) == (
        1,
        "slower",
    )


def test_a_benchmark_that_times_only_a_cache_hit_is_named(project):
    source = "import functools\n@functools.cache\ndef f():\n    return list(range({}))[:5]\n"
    result, _ = changed(project, source, [500_000, 50_000], "--no-explain")
    assert "cache hit" in str(result.report["warnings"])


MODELS = {
    "torch": """
    from torch import nn
    inner = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh())
    return nn.Sequential(nn.Linear(8, 1024), inner, nn.Linear(1024, 2))""",
    "linen": """
    from flax import linen as nn
    return nn.Sequential([nn.Dense(1024), nn.Sequential([nn.Dense(1024), nn.tanh]), nn.Dense(2)])""",
    "nnx": """
    from flax import nnx
    first, wide, last = (nnx.Linear(*n, rngs=nnx.Rngs(0)) for n in [(8, 1024), (1024, 1024), (1024, 2)])
    return nnx.Sequential(first, nnx.Sequential(wide, nnx.tanh), last)""",
    "equinox": """
    import equinox as eqx, jax
    return eqx.filter_vmap(eqx.nn.MLP(8, 2, 1024, 2, key=jax.random.key(0)))""",
}


@pytest.mark.parametrize(
    ("model", "backend", "costliest"),
    [
        ("torch", "torch.eager", "1.0"),
        ("torch", "torch.func", "1.0"),
        ("torch", "torch.compile", "1.0"),
        ("linen", "jax.jit", "layers_1.layers_0"),
        ("nnx", "jax.jit", "layers.1.layers.0"),
        ("equinox", "jax.eager", "_fun.layers.1"),
    ],
)
def test_a_profile_finds_the_costliest_layer_in_both_passes(project, model, backend, costliest):
    project.write("lib.py", f"def build():{MODELS[model]}\n")
    custom = f"Custom('m', {backend.split('.')[0]}=lambda: __import__('lib').build())"
    suite = (
        f"from adbench import *\nclass S(Suite):\n    workloads = [Workload({custom}, (512, 8))]\n"
    )
    project.write("suites/s.py", suite).commit()
    (row,) = project.json("profile", "--backend", backend, "--pass", "reverse").rows.values()
    layer = row["layers"][0]
    assert (layer["name"], layer["memory"] >= 512 * 1024 * 4) == (costliest, True)
    assert min(layer["forward"], layer["reverse"]) > row["current"] / 20
    assert f"<code>{costliest}" in (project.root / "reports/report.html").read_text()


def test_a_profile_of_plain_python_has_lines_and_no_layers(project):
    project.write("lib.py", "def f():\n    x = 1\n    return x + sum(range(50_000))\n").commit()
    flags = ("profile", "--setup", "import lib", "--stmt", "lib.f()")
    (row,) = project.json(*flags).rows.values()
    assert (row["lines"][0]["place"], "layers" in row) == ("lib.py:3", False)
    assert "| `lib.py:3` |" in project.adbench(*flags, "--format", "markdown").out


def test_rank_sets_precisions_and_thread_counts_against_each_other(layers):
    flags = (
        "--backend",
        "numpy",
        "--against",
        "numpy",
        "-k",
        "2 => 2)*forward",
        "--threshold",
        "300%",
    )
    result = layers.json("rank", *flags, "--dtype", "fp32,fp64", "--threads", "1,all")
    assert {row["against"] for row in result.rows.values()} == {
        "Dense(2 => 2)/cpu/forward/numpy/(8, 2)"
    }
    assert all(row["ratio"] and row["answer"] != "differs" for row in result.rows.values())
    assert "Dense(2 => 2)/cpu/forward/numpy/(8, 2) fp64" in result.rows
