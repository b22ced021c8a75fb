"""`adbench compare` and `adbench run`, with real git and real workers."""

import json
import re
import shlex
import time
from types import SimpleNamespace

import pytest
from support import NUMPY_SUITE, OTHER, SMALL, torch_suite

from adbench.engine.servers import channel
from adbench.versions import cache

FORWARD = ("-k", "forward")


def state(project):
    files = {p: p.read_bytes() for p in project.root.rglob("*") if p.is_file()}
    return {
        p: data
        for p, data in files.items()
        if p.relative_to(project.root).parts[0] not in ("results", "reports")
    }


def test_a_slower_commit_is_caught_stored_and_reproducible(layers):
    base, head = layers.git("rev-parse", "HEAD"), layers.slow_down().commit()
    result = layers.json("compare", *FORWARD, "--gate")
    assert (result.status, result.verdicts[SMALL]) == (1, "slower")
    assert result.verdicts[OTHER] in ("same", "unsure")
    assert (result.report["previous"]["commit"], result.report["current"]["commit"]) == (base, head)
    row = result.rows[SMALL]
    assert (row["answer"], row["ratio"]) == (
        "same",
        pytest.approx(row["current"] / row["previous"]),
    )
    assert {path.name for path in (layers.root / "reports").iterdir()} == {
        ".adbench-files",
        "report.md",
        "report.html",
        "report.json",
    }

    assert layers.json("run", *FORWARD).status == 0
    assert layers.json("report", base, head).rows == layers.json("report").rows == result.rows
    assert layers.json(*shlex.split(row["reproduce"])[1:]).verdicts == {SMALL: "slower"}
    assert any(
        "+" in line and SMALL in line for line in layers.asv("compare", base, head).out.splitlines()
    )
    assert layers.asv("publish").status == 0
    assert list((cache.root() / "scratch").iterdir()) == []


def test_uncommitted_work_is_compared_untouched_and_never_stored_as_a_commit(layers):
    layers.write("stashed.txt", "").git("stash", "--include-untracked")
    layers.write("staged.txt", "").git("add", "staged.txt")
    before = state(layers.slow_down())
    result = layers.json("compare", "-k", SMALL)
    assert (result.status, result.verdicts, result.report["current"]["dirty"]) == (
        0,
        {SMALL: "slower"},
        True,
    )
    assert state(layers) == before
    assert layers.json("report").rows == result.rows
    (stored,) = (layers.root / "results").glob("*/*-adbench-*.json")
    assert layers.json("report", stored).rows[SMALL]["current"] == result.rows[SMALL]["previous"]


def test_three_dots_mean_the_merge_base(layers):
    fork = layers.git("rev-parse", "HEAD")
    layers.slow_down().commit()
    layers.git("switch", "--quiet", "-c", "topic", fork)
    layers.commit("Topic")
    assert layers.json("compare", "main...", "-k", SMALL).report["previous"]["commit"] == fork


def test_the_self_test_has_a_home_of_its_own(layers):
    result = layers.json("compare", "HEAD", "HEAD", "-k", SMALL, "--cold")
    assert result.rows[SMALL]["pairs"] >= 2
    assert result.rows[SMALL]["metrics"]["first_result"]["verdict"] == "unsure"
    assert layers.json("report", "HEAD", "HEAD").rows == result.rows


def test_the_heads_suites_serve_both_sides(layers):
    layers.edit("suites/layers.py", "(2, 3)", "(5,)").commit()
    layers.write("suites/layers.py", NUMPY_SUITE)
    (row,) = layers.json("compare", "HEAD~1", "HEAD", *FORWARD).rows.values()
    assert (row["name"][:7], row["answer"]) == ("Dense(5", "same")


def test_a_change_to_the_timing_loop_alone_is_not_seen(layers):
    layers.edit(
        "adbench/worker/timing.py", "return own_share(", "return 99.0 + own_share("
    ).commit()
    result = layers.json("compare", "-k", SMALL)
    assert result.rows[SMALL]["current"] < 1
    assert "both sides ran the same code. Changed: adbench/worker/timing.py" in result.out


def test_a_base_without_the_entry_point_gives_new_rows(layers):
    layers.git("rm", "--quiet", "adbench/backends/entry.py")
    layers.git("revert", "--no-edit", layers.commit())
    result = layers.json("compare", *FORWARD, "--gate")
    assert (result.status, result.verdicts) == (4, {SMALL: "new", OTHER: "new"})
    assert "too old to be measured" in result.rows[SMALL]["reason"]


@pytest.mark.slow
def test_a_changed_answer_fails_the_gate(layers):
    result = layers.plant("return x @ weight.T").json("compare", *FORWARD, "--gate")
    assert (result.status, result.rows[SMALL]["answer"], result.rows[OTHER]["answer"]) == (
        1,
        "differs",
        "same",
    )
    assert "answer differs" in result.report["conclusion"]
    checked = layers.adbench("check")
    assert (checked.status, checked.out.count("WRONG"), checked.out.splitlines()[-1]) == (
        3,
        2,
        "4 cases: 2 ok, 2 wrong.",
    )


def test_a_failed_head_outranks_a_slowdown(layers):
    result = layers.slow_down().plant("1 / 0", width=3).json("compare", *FORWARD, "--gate")
    assert (result.status, result.verdicts) == (3, {SMALL: "slower", OTHER: "failed"})
    assert (layers.adbench("report").status, layers.adbench("report", "--gate").status) == (0, 3)


def test_the_budget_bounds_the_whole(layers, tmp_path, monkeypatch):
    # The driver's clock jumps past the budget once the head has begun to hang.
    begun, real = tmp_path / "begun", time.monotonic
    clock = SimpleNamespace(monotonic=lambda: real() + 500 * begun.exists(), sleep=time.sleep)
    monkeypatch.setattr(channel, "time", clock)
    layers.configure({"timeout": 9999}).plant(
        f"open({str(begun)!r}, 'w'); __import__('time').sleep(200)"
    )
    result = layers.json("compare", "HEAD", "-k", SMALL, "--budget", "400s", "--gate")
    assert (begun.exists(), result.status, result.verdicts) == (True, 4, {SMALL: "skipped"})
    assert "budget ran out" in result.report["warnings"][0]


def test_a_run_records_how_it_was_made(layers):
    layers.plant("1 / 0")  # uncommitted, so not measured
    result = layers.json("run", "-k", SMALL, "--cold")
    assert (result.status, result.verdicts) == (0, {SMALL: "new"})
    assert result.report["current"]["context"].keys() >= {
        "python",
        "numpy",
        "cpu",
        "cores",
        "pinned",
        "precision",
        "method",
    }
    assert result.rows[SMALL]["metrics"].keys() == {
        "memory",
        "gflops",
        "peak_share",
        "first_result",
    }


def test_another_timing_method_is_incomparable(layers):
    layers.adbench("run", "-k", SMALL)
    layers.configure({"tune_malloc": False}).commit()
    assert layers.json("run", "-k", SMALL).verdicts == {SMALL: "incomparable"}


@pytest.mark.slow
def test_shards_of_a_run_on_several_hosts_merge(layers, monkeypatch):
    for index in (1, 2):
        monkeypatch.setenv("ADBENCH_MACHINE", f"node{index}")
        assert layers.json("run", "--shard", f"{index}/2").status == 0
        merged = layers.json("report")
        assert (merged.status, len(merged.rows)) == ((3, 2) if index == 1 else (0, 4))


@pytest.mark.slow
def test_syncs_memory_and_answers_are_tracked_across_commits(project):
    library = """
    import gc, torch; ORDER = torch.arange(4); gc.freeze()

    def policy(x):
        return x + 1

    def hungry(x):
        return (x.new_zeros(2**16)[:16].view(4, 4) + x)

    def cheat(x):
        return x.sin()
    """
    project.write("mylib.py", library).write(
        "suites/mine.py", torch_suite("policy", "hungry", "cheat")
    ).commit()
    project.edit("mylib.py", "x + 1", "x[ORDER] + 1 + 0 * (x.max().item() + x.min().item())")
    project.edit("mylib.py", "2**16", "2**17").edit("mylib.py", "x.sin()", "x.cos()")
    result = project.json("compare", "--threshold", "90%")
    findings = "\n".join(result.report["findings"])
    assert re.search(r"3 new host syncs, at .*mylib.py:5 \(item\(\)\), .* in policy/", findings)
    assert re.search(
        r"memory rose from 262 kB to 524 kB, .* edit at mylib.py:8, in hungry/", findings
    )
    assert [row["answer"] for row in result.rows.values()] == ["same", "same", "differs"]
    assert json.loads((project.root / "reports" / "report.json").read_text())["warnings"] == []


@pytest.mark.slow
def test_stray_output_is_no_change_but_a_new_module_is(layers):
    layers.commit()
    layers.write("log.txt", "").write("venv/pyvenv.cfg", "").write("venv/lib/module.py", "")
    assert layers.json("compare", "-k", SMALL).report["previous"]["commits_back"] == 1
    layers.write("adbench/backends/new.py", "")
    assert layers.json("compare", "-k", SMALL).report["current"]["dirty"]
