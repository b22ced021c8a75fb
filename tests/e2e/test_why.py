"""Explanations and hidden costs, in real workers. Each case has a module of its own."""

import pytest

pytestmark = pytest.mark.slow
TORCH = """
import gc, threading, torch
kept = []
class Net(torch.nn.Linear):
    calls = 0
    def forward(self, x):
        x = super().forward(x)
        pass  # here
        return x.tanh()
def build():
    return Net(64, 64)
"""
JAX = """
import flax.linen as nn, jax, jax.numpy as jnp
class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(64)(x)
        pass  # here
        return jnp.tanh(x)
build = Net
"""
PLAIN = """
def work():
    x = sorted(range(100))
    pass  # here
    return x
def build():
    return work
"""
SORT = "x = x + 1e-30 * x.repeat(8, 1).sort().values[:64]"
CAUSES = {  # the backend, the pass, the planted line, and a word of the first cause
    "operator": ("torch.eager", "forward", SORT, "aten::sort"),
    "backward": ("torch.func", "reverse", "x = x[:, torch.arange(6400) % 64][:, :64]", "index"),
    "generator": ("torch.eager", "forward", "sum(i for i in range(9000))", "Python"),
    "compiled": ("torch.compile", "forward", SORT, "aten::sort"),
    "jitted": ("jax.jit", "forward", "x = x + 0 * jnp.sort(jnp.tile(x, 4))[:, :64]", "sort"),
    "retraced": ("jax.eager", "forward", "x = jax.jit(lambda y: y.T.T + 0)(x)", "compilation"),
    "no_framework": ("", "", "sum(i for i in range(200_000))", "Python"),
}
COSTS = {  # the planted line, and words of the reason
    "rare": ("self.calls += 1; self.calls % 190 or sum(range(9_000_000))", "only some calls"),
    "cached": (
        "kept[:] = [x0] if kept and kept[0] is x0 else [x0, sum(range(90_000))]",
        "same object",
    ),
    "mapped": ("torch.empty(12_000_000)[::30_000].zero_()", "page faults"),
}
LINES = {name: line for name, (_, _, line, _) in CAUSES.items()} | {
    n: c[0] for n, c in COSTS.items()
}
LINES |= {"leaky": "kept.append(torch.ones(2000))", "untouched": "pass"}


def source(name):
    backend = CAUSES.get(name, ["torch"])[0]
    text = {"torch": TORCH, "jax": JAX, "": PLAIN}[backend.partition(".")[0]]
    return text.replace("x = super().forward(x)", "x0, x = x, super().forward(x)")


def suite(name):
    backend, pass_, *_ = CAUSES.get(name, ("torch.eager", "forward"))
    model = f"Custom({name!r}, {backend.partition('.')[0]}=build)"
    return f"""
    from adbench import Call, Custom, Suite, Workload
    def build():
        import m_{name}
        return m_{name}.build()
    class S(Suite):
        backends, passes = [{backend or "numpy"!r}], [{pass_ or "forward"!r}]
        workloads = [{f"Workload({model}, (64, 64))" if backend else f"Call({name!r}, build)"}]
    """


def compared(project, *names):
    for name in names:
        project.write(f"m_{name}.py", source(name)).write(f"suites/{name}.py", suite(name))
    project.commit()
    for name in names:
        project.write(
            f"m_{name}.py", "# moved\n" + source(name).replace("pass  #", f"{LINES[name]}  #")
        )
    project.commit()
    return {name.partition("/")[0]: row for name, row in project.json("compare").rows.items()}


def place(name):
    return f"m_{name}.py:{source(name).partition('# here')[0].count(chr(10)) + 2}"


def test_the_planted_line_is_named_first(project):
    rows = compared(project, *CAUSES)
    firsts = {name: row["why"][0] for name, row in rows.items()}
    assert {n: first["place"] for n, first in firsts.items()} == {n: place(n) for n in CAUSES}
    assert [first for name, first in firsts.items() if CAUSES[name][3] not in first["what"]] == []
    for form in ("terminal", "markdown", "html"):  # from the stored comparison
        assert place("operator") in project.adbench("report", "--format", form).out


def test_hidden_costs_are_called_slower_and_named(project):
    rows = compared(project, *COSTS)
    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(COSTS, "slower")
    assert [
        row["reason"] for name, row in rows.items() if COSTS[name][1] not in row["reason"]
    ] == []
    assert rows["rare"]["why"][0]["place"] == place("rare")


def test_a_leak_and_one_more_operator_can_gate(project):
    rows = compared(project, "leaky", "untouched")
    leak, operators = (rows["leaky"]["metrics"][key] for key in ("leak", "operators"))
    assert (leak["verdict"], leak["current"]) == ("slower", pytest.approx(8000, rel=0.2))
    assert (operators["verdict"], operators["current"] - operators["previous"]) == ("slower", 1)
    assert "slower" not in {metric["verdict"] for metric in rows["untouched"]["metrics"].values()}
    for key, status in [("leak", 1), ("operators", 1), ("resident", 0)]:
        project.configure({"gate": [key]})
        # New pages for the leak can double the time of so short a call.
        report = project.adbench("report", "HEAD~1", "HEAD", "--gate", "--threshold", "900%")
        assert report.status == status
