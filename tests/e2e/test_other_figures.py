"""Memory, tracing, compiling and counts for every kind of case, and `adbench profile`."""

import pytest

pytestmark = pytest.mark.slow
FLAGS = ("--threshold", "900%", "--gate")


def changed(project, modules, *flags):
    """Each module has a source and its two values, and its `f()` is one row. Each version also has
    a harmless edit, so that the right one is not the only one."""
    for side in (0, 1):
        for name, (source, values) in modules.items():
            project.write(f"{name}.py", source.format(values[side]) + f"\nOTHER = {side}\n")
        project.commit()
    statements = (f"--stmt={name}.f()" for name in modules)
    result = project.json("compare", f"--setup=import {', '.join(modules)}", *statements, *flags)
    return result, *(result.rows[f"{name}.f()"]["metrics"] for name in modules)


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
    result, metrics = changed(project, {"lib": (source, [2, 40])}, "--threshold", "400%", "--gate")
    memory = metrics["memory"]
    assert (result.status, memory["verdict"], memory["why"][0]["edit"]) == (1, "slower", "lib.py:4")
    assert 40 * 2**20 <= memory["current"] < 4 * 40 * 2**20
    assert "lib.py:4" in str(result.report["findings"])


SYNCING = """
import torch
x = torch.ones(4)
@torch.compile(backend="eager")
def f():
    y = x + 1
    {}
    return y * 2
"""
RECOMPILING = """
import torch
g = torch.compile(lambda x: x.sin(), dynamic={}, backend="eager")
def f():
    return [g(torch.ones(n)) for n in range(2, 14)]
"""
SLOW_BACKEND = """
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


def test_torchs_syncs_graph_breaks_recompiling_and_compile_time(project):
    modules = {
        "syncs": (SYNCING, ["pass", "y.tolist(), print(end='')"]),
        "limit": (RECOMPILING, [True, False]),
        "slow": (SLOW_BACKEND, [1, 60]),
    }
    result, syncs, limit, slow = changed(project, modules, *FLAGS)
    assert (syncs["syncs"]["current"], syncs["graph_breaks"]["verdict"]) == (1, "slower")
    assert syncs["syncs"]["reason"].startswith("syncs.py:7")

    assert (result.status, limit["recompile_limit"]["current"]) == (1, 1)
    assert "the recompile limit of limit.f()" in result.err
    assert "size mismatch" in limit["compilations"]["reason"]

    cold = slow["compile"]  # which is timed with empty caches
    assert (cold["verdict"], cold["why"][0]["edit"]) == ("slower", "slow.py:10")
    assert cold["current"] > 3 > cold["previous"]
    assert "the compile of slow.f()" in result.err


NEW_SHAPES = """
import jax, numpy as np
@jax.jit
def g(scale, batch):
    return scale * batch.sum()
def f():
    return [g(2, np.zeros(4 + {} * n)) for n in range(3)]
"""
PADDING = """
import jax, numpy as np
g = jax.jit(lambda x: x.sum())
def f():
    return [g({}) for n in range(3)]
"""
EDITED_TWICE = """
import jax, time, numpy as np
@jax.jit
def g(x):
    unused = {0}
    time.sleep(0.3)
    return x.sum()
def batch(n):
    return np.ones(4 + {0} * n)
def f():
    return [g(batch(n)) for n in range(4)]
"""
SLOW_TRACING = """
import jax, time
@jax.jit
def f():
    time.sleep({})
    return jax.numpy.ones(3)
"""


def test_jaxs_recompiling_and_tracing_time(project):
    modules = {
        "shapes": (NEW_SHAPES, [0, 1]),
        "padding": (PADDING, ["jax.numpy.pad(np.ones(4 + n), (0, 4 - n))", "np.ones(4 + n)"]),
        "twice": (EDITED_TWICE, [0, 1]),
        "slow": (SLOW_TRACING, [0, 2]),
    }
    result, shapes, padding, twice, slow = changed(project, modules, "--gate")
    # The tiny eager programs of the padding must not hide that a function compiles again.
    for count in (shapes["compilations"], padding["compilations"]):
        assert (count["previous"], count["current"]) == (1, 3)
    assert shapes["compilations"]["reason"] == "g was given batch=float64[5] after float64[4]"

    # The caller is to blame, and not the edit in the traced code.
    assert twice["trace"]["why"][0]["edit"] == "twice.py:9"

    assert (result.status, slow["trace"]["why"][0]["edit"]) == (1, "slow.py:5")
    assert "the trace of slow.f()" in result.err
    # The same program needs no cold compile.
    assert (slow["compile"]["verdict"], slow["compile"]["current"]) == ("same", None)


def test_a_command_has_its_tracing_compared(project):
    for seconds in (0, 1):
        script = f"import jax, time\njax.jit(lambda: time.sleep({seconds}))()\n"
        project.write("run.py", script).commit()
    result = project.json("compare", "--command", "python run.py", "--no-explain", *FLAGS)
    assert (result.status, result.rows["python run.py"]["metrics"]["trace"]["verdict"]) == (
        1,
        "slower",
    )


def test_a_benchmark_that_times_only_a_cache_hit_is_named(project):
    source = "import functools\n@functools.cache\ndef f():\n    return list(range({}))[:5]\n"
    result, _ = changed(project, {"lib": (source, [500_000, 50_000])}, "--no-explain")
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


COSTLIEST = {  # by the model and the backend
    **{("torch", f"torch.{name}"): "1.0" for name in ("eager", "func", "compile")},
    ("linen", "jax.jit"): "layers_1.layers_0",
    ("nnx", "jax.jit"): "layers.1.layers.0",
    ("equinox", "jax.eager"): "_fun.layers.1",
}


def test_a_profile_finds_the_costliest_layer_in_both_passes(project):
    suites = "from adbench import *\n"
    for number, (model, backend) in enumerate(COSTLIEST):
        project.write(f"of_{model}.py", f"def build():{MODELS[model]}\n")
        factory = f"{backend.split('.')[0]}=lambda: __import__('of_{model}').build()"
        suites += f"class S{number}(Suite):\n    backends = [{backend!r}]\n"
        suites += f"    workloads = [Workload(Custom({model!r}, {factory}), (512, 8))]\n"
    project.write("suites/s.py", suites).commit()
    rows = project.json("profile", "--pass", "reverse").rows
    for (model, backend), costliest in COSTLIEST.items():
        row = rows[f"{model}/cpu/reverse/{backend}/(512, 8)"]
        layer = row["layers"][0]
        assert (layer["name"], layer["memory"] >= 512 * 1024 * 4) == (costliest, True), row["name"]
        assert min(layer["forward"], layer["reverse"]) > row["current"] / 20, row["name"]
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
