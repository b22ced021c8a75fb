"""`--estimate-gpu` through each kind of case and each command."""

import pytest
from support import Project

pytestmark = pytest.mark.slow
GIB = 2**30
LIBRARY = """
import torch

def scores(x):
    y = x + 1
    return y.FORM

def kept(x):
    return x[x > 0]

def logged(x):
    print(x.sum().item())
"""
SETUP = ("--setup", "import lib, torch; x = torch.randn(2**15, 2**13, device='cuda')")  # 1 GiB


@pytest.fixture
def project(tmp_path):
    """The last commit but one makes `scores` hold one more tensor."""
    made = Project(tmp_path / "my project")
    for form in ("relu_()", "relu()"):
        made.write("lib.py", LIBRARY.replace("FORM", form)).commit(form)
    made.write("notes.md", "").commit()
    return made


def statements(*texts):
    return [*SETUP, "--estimate-gpu", *(word for text in texts for word in ("--stmt", text))]


def test_statements_get_exact_verdicts_and_are_stored_apart(project):
    texts = ["lib.scores(x)", "lib.logged(x)", "lib.kept(x)", "torch.compile(abs)(x)", "1 + 1"]
    result = project.json("compare", "HEAD~2", *statements(*texts), "--command", "true", "--gate")
    scores, logged, kept, *others = (result.rows[name] for name in [*texts, "true"])
    assert (scores["previous"], scores["current"], scores["unit"]) == (2 * GIB, 3 * GIB, "bytes")
    assert (scores["verdict"], scores["why"][0]["edit"], result.status) == ("slower", "lib.py:6", 1)
    assert (scores["estimated"], scores["answer"]) == (True, None)
    assert (logged["verdict"], logged["metrics"]["syncs"]["current"]) == ("same", 1)
    assert (kept["verdict"], kept["compared"], "lib.py:9" in kept["reason"]) == (
        "unsure",
        False,
        True,
    )
    assert [row["verdict"] for row in others] == ["skipped"] * 3
    stored = [path for path in project.root.glob(".adbench/results/**/*.*") if path.is_file()]
    assert [path.suffix for path in stored if path.name != ".lock"] == [".estimate"]
    (path,) = project.root.glob(".adbench/results/estimates/*")
    assert project.json("report", path).verdicts == result.verdicts


def test_garbage_from_the_import_is_no_part_of_the_peak(project):
    cycles = """
    import torch
    dropped, replaced = ([torch.empty(2**28, device="cuda")] for _ in range(2))
    dropped.append(dropped), replaced.append(replaced)
    del dropped
    """
    project.write("cycles.py", cycles).commit()
    project.write("notes.md", "more")
    setup = "import cycles, torch; cycles.replaced = None; x = torch.ones(2**28, device='cuda')"
    result = project.json("compare", "--estimate-gpu", "--setup", setup, "--stmt", "x + 1")
    assert result.rows["x + 1"]["current"] == 2 * GIB


def test_a_size_that_depends_on_values_fails_the_gate(project):
    assert project.adbench("compare", *statements("lib.kept(x)"), "--gate").status == 4


def test_bisect_finds_the_commit_and_profile_the_line(project):
    found = project.adbench("bisect", "HEAD~2", "HEAD", *statements("lib.scores(x)"))
    assert f"First commit with more memory: {project.git('rev-parse', 'HEAD~1')}" in found.out
    (row,) = project.json("profile", *statements("lib.scores(x)")).rows.values()
    held = {line["place"]: line["memory"] for line in row["lines"]}
    assert (held["lib.py:5"], held["lib.py:6"], row["kinds"]["inputs"]) == (GIB, GIB, GIB)
    assert "<svg" in (project.root / ".adbench/reports/report.html").read_text()


def test_a_call_from_a_test_is_grown_to_full_size(project):
    test = "import lib, torch\ndef test_it():\n    assert lib.scores(torch.ones(8, 8)).min() == 2\n"
    project.write("test_lib.py", test)
    result = project.json("compare", "HEAD~2", "--estimate-gpu")
    row = result.rows["lib.scores(x=(8192, 8192))"]
    assert "statement" not in row  # which a timed comparison would then run at that size
    assert (row["previous"], row["current"]) == pytest.approx((GIB / 2, GIB * 3 / 4), rel=1e-5)


def test_a_call_that_a_test_makes_on_the_host_counts_though_the_import_names_cuda(project):
    library = """
    import torch
    SHIFT = torch.ones(1, device="cuda")
    def on_host(x):
        return (x + SHIFT.to(x.device)).FORM
    def from_gpu(x):
        return (x.cpu() + 1).FORM
    """
    test = """
    import lib, torch
    def test_it():
        lib.on_host(torch.ones(8, 8))
        lib.from_gpu(torch.ones(8, 8, device="cuda"))
    """
    project.write("test_lib.py", test)
    for form in ("relu_()", "relu()"):
        project.write("lib.py", library.replace("FORM", form)).commit()
    rows = project.json("compare", "--estimate-gpu").rows
    found = {name.split("(")[0]: (row["previous"], row["current"]) for name, row in rows.items()}
    assert found["lib.on_host"] == pytest.approx((GIB / 2, GIB * 3 / 4), rel=1e-4)
    assert found["lib.from_gpu"] == pytest.approx((GIB / 4, GIB / 4), rel=1e-4)


def test_memory_that_a_change_costs_after_its_function_has_returned_fails_the_gate(project):
    library = """
    import torch
    def optimiser(model):
        return torch.optim.{}(model.parameters())
    def step(model, updating, ids):
        model(ids).sum().backward()
        updating.step()
    def kept(loss):
        return loss{}
    def evaluate(layer, x):
        return [kept(layer(x).exp().sum()) for _ in range(8)]
    def unchanged(x):
        return x + 1
    """
    test = """
    import lib, pytest, torch
    @pytest.fixture
    def parts():
        model = torch.nn.Embedding(2**13, 2**10)
        return model, lib.optimiser(model)
    def test_training(parts):
        lib.step(*parts, torch.arange(4))
    def test_evaluation():
        lib.evaluate(torch.nn.Linear(4, 4), lib.unchanged(torch.ones(8, 4)))
    """
    project.write("test_lib.py", test)
    for edits in (("SGD", ".detach()"), ("Adam", "")):
        project.write("lib.py", library.format(*edits)).commit()
    result = project.json("compare", "--estimate-gpu", "--gate")
    evaluate = f"lib.evaluate(layer=Linear, x=({2**24}, 4))"
    step = "lib.step(model=Embedding, updating=Adam, ids=(4,))"
    assert (result.status, result.report["untimed"]) == (1, {})
    assert result.verdicts == {evaluate: "slower", step: "slower"}
    assert project.json("compare", "--estimate-gpu", "-k", step).verdicts == {step: "slower"}


def test_a_sequence_is_grown_past_its_width_and_a_setting_has_the_rows_of_its_users(project):
    library = """
    import torch
    FUSED = {}
    class Attention(torch.nn.Linear):
        def forward(self, x):
            x = super().forward(x).unflatten(2, (2, 16)).transpose(1, 2)
            if FUSED:
                return torch.nn.functional.scaled_dot_product_attention(x, x, x)
            return (x @ x.mT).softmax(-1) @ x
    """
    test = "import lib, torch\ndef test_it(): lib.Attention(32, 32)(torch.ones(2, 4, 32))\n"
    project.write("test_lib.py", test)
    for setting in (True, False):
        project.write("lib.py", library.format(setting)).commit()
    result = project.json("compare", "--estimate-gpu")
    assert result.verdicts == {"lib.Attention.forward(x=(8192, 256, 32))": "slower"}
    assert result.report["untimed"] == {}


def test_a_test_fills_its_cache_as_under_pytest_and_gives_a_large_tensor(project, tmp_path):
    test = f"""
    import lib, os, torch
    def test_it():
        if not os.path.exists(path := {str(tmp_path / "sample.pt")!r}):
            torch.save(torch.ones(2048, 1024), path)
        lib.scores(torch.load(path).to("cuda" if torch.cuda.is_available() else "cpu"))
    """
    result = project.write("test_lib.py", test).json("compare", "HEAD~2", "--estimate-gpu")
    assert list(result.verdicts.values()) == ["slower"]


def test_a_call_is_grown_with_its_gradient_and_without_what_it_stored_at_a_smaller_size(project):
    library = """
    class Scale:
        table = None
        def step(self, weight):
            if self.table is None:
                self.table = weight.detach() + {}
            weight.grad.mul_(self.table)
    """
    test = """
    import lib, torch
    def test_it():
        (weight := torch.ones(8, 8, requires_grad=True)).sum().backward()
        lib.Scale().step(weight)
    """
    project.write("test_lib.py", test)
    for number in (1, 2):
        project.write("lib.py", library.format(number)).commit()
    row = project.json("compare", "--estimate-gpu").rows["lib.Scale.step(weight=(8192, 8192))"]
    assert row["current"] == pytest.approx(GIB * 3 / 4, rel=1e-5)


def test_indices_are_grown_only_as_far_as_their_values_are_computed(project):
    library = "import torch\ndef slots(index, dtype):\n    return torch.zeros(int(index.max()) + {}, dtype=dtype)\n"
    test = "import lib, torch\ndef test_it(): lib.slots(torch.arange(5), torch.int8)\n"
    project.write("test_lib.py", test)
    for more in (1, 2):
        project.write("lib.py", library.format(more)).commit()
    result = project.json("compare", "--estimate-gpu", "--gate")
    name = f"lib.slots(index=({5 * 2**22},), dtype=int8)"
    assert (result.status, result.verdicts) == (0, {name: "same"})


@pytest.mark.plugins
def test_a_night_estimates_workloads_and_calls_beside_benchmarks(project):
    suite = """
    from adbench import Call, Dense, Suite, Workload
    def make():
        import lib, torch
        x = torch.randn(2**28)
        return lambda: lib.scores(x)
    class Layers(Suite):
        backends, passes = ["torch.eager", "torch.func", "torch.compile", "jax.jit"], ["forward"]
        workloads = [Workload(Dense(2**14, 2**14), (2**14, 2**14)), Call("scores", make)]
    """
    benchmark = "import lib, torch\ndef test_it(benchmark):\n    assert benchmark(lib.scores, torch.ones(2**28)).min() == 2\n"
    project.configure({"threshold": "5%"}).write("suites/layers.py", suite)
    project.write("bench/test_it.py", benchmark).commit()
    assert project.adbench("ci", "nightly", "--night", "1", "--estimate-gpu").status == 0
    assert "Estimated GPU memory" in project.adbench("ci", "publish", "--night", "1").out
    rows = project.json("report", *project.root.glob("results/estimates/*")).rows
    found = {name.split("/")[3]: row["current"] for name, row in rows.items()}
    about = pytest.approx(3 * GIB, rel=1e-3)
    wanted = {"torch.eager": about, "torch.func": about, "python": about}
    assert found == wanted | {"torch.compile": None, "jax.jit": None}
    (row,) = project.json("compare", "HEAD~3", "--pytest", "bench", "--estimate-gpu").rows.values()
    assert (row["previous"], row["current"]) == pytest.approx((2 * GIB, 3 * GIB), rel=1e-6)


def test_timing_on_a_cpu_says_what_a_gpu_would_do_otherwise(project):
    library = """
    from torch.nn.functional import scaled_dot_product_attention as attention
    def attend(x):
        if x.is_cuda:
            x = x * FACTOR
        return attention(*[x.VIEW] * 3)
    """
    for factor, view in (("1", "detach()"), ("2", "squeeze(0)")):
        project.write("lib.py", library.replace("FACTOR", factor).replace("VIEW", view)).commit()
    flags = ["--setup", "import lib, torch; x = torch.ones(1, 2, 8, 8)", "--stmt", "lib.attend(x)"]
    said = project.adbench("compare", *flags, "--no-explain", "--threshold", "400%").out
    assert "lib.py:5 branches on the device" in said
    assert "attention would now use the math kernel" in said


def test_a_change_that_uses_no_torch_is_named_and_passes_the_gate(project):
    project.write("test_text.py", "import text\ndef test_it():\n    assert text.words('a b')\n")
    for form in ("split()", "split(' ')"):
        project.write("text.py", f"def words(line):\n    return line.{form}\n").commit()
    result = project.json("compare", "--estimate-gpu", "--gate")
    assert (result.status, list(result.report["untimed"])) == (0, ["text.words"])


def test_made_up_values_reach_none_of_the_users_files(project, tmp_path):
    (mine := tmp_path / "model.pt").write_text("mine")
    saving = [f"torch.save(x[:1], {str(mine)!r})", f"open({str(mine)!r}, 'w')"]
    saving.append(f"import safetensors.torch as s; s.save_file({{'x': x[0, :9]}}, {str(mine)!r})")
    scratch = "import tempfile; tempfile.TemporaryFile(); open('log.txt', 'w'); x + 1"
    rows = list(project.json("compare", *statements(*saving, scratch)).rows.values())
    assert mine.read_text() == "mine"
    assert sorted("no real values" in (row["reason"] or "") for row in rows) == [False, *[True] * 3]
    assert [row["verdict"] for row in rows].count("same") == 1
