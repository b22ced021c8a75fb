"""The real asv, with no terminal and no machine file."""

import json
import tempfile
from pathlib import Path

import psutil
import pytest
from support import OTHER, SMALL, alive, eager, torch_suite, wait_until

from adbench.results.store import Store

pytestmark = pytest.mark.slow
FORWARD, ONE = ("-b", "forward"), ("-b", r"\(2 => 2\)/cpu/forward")


def test_asv_run_measures_each_commits_code_and_the_report_reads_it(project):
    project.configure({"pair": False}).write("suites/mine.py", torch_suite("model"))
    base = project.write("mylib.py", "def model(x): return x + 1").commit()
    head = project.write(
        "mylib.py", "def model(x): return x + 1 + 0 * sum(range(100_000))"
    ).commit()
    project.write("mylib.py", "raise ImportError('uncommitted')")
    assert [project.asv("run").status, project.asv("run", f"{base}^!").status] == [0, 0]

    result = project.json("report")
    assert (result.verdicts, result.report["paired"]) == ({eager("model"): "slower"}, False)
    assert (result.report["previous"]["commit"], result.report["previous"]["commits_back"]) == (
        base,
        1,
    )
    assert result.report["current"]["context"]["torch"]
    (path,) = project.root.glob(f"results/*/{head[:8]}-*.json")
    stored = json.loads(path.read_text())
    (row,) = (
        dict(zip(stored["result_columns"], row, strict=True)) for row in stored["results"].values()
    )
    assert len(row["samples"][0]) >= 3
    assert row["result"] == [result.rows[eager("model")]["current"]]
    assert not (project.root / ".asv" / "env").exists()


def test_one_run_pairs_the_commit_with_its_parent_and_names_the_edit(layers):
    base, head = layers.git("rev-parse", "HEAD"), layers.slow_down().commit()
    assert layers.asv("run", *FORWARD).status == 0
    result = layers.json("report", "--gate")
    row, report = result.rows[SMALL], result.report
    assert (result.status, report["paired"], report["previous"]["commit"]) == (1, True, base)
    assert (row["verdict"], row["answer"], list(result.rows)) == ("slower", "same", [SMALL, OTHER])
    assert row["why"][0]["edit"].startswith("adbench/backends/numpy/steps.py:")
    files = [next(layers.root.glob(f"results/*/{commit[:8]}-*.json")) for commit in (base, head)]
    assert layers.json("report", *files).rows[SMALL]["ratio"] > 2  # asv's own files agree


def test_each_commit_is_paired_with_the_nearest_that_has_results_or_is_in_the_run(layers):
    commits = [layers.commit(str(number)) for number in range(5)]
    assert layers.asv("run", f"{commits[0]}^!", *ONE).status == 0
    (layers.root / "hashes").write_text(f"{commits[4]}\n{commits[2]}\n")
    assert layers.asv("run", "HASHFILE:hashes", *ONE).status == 0
    pairs = {(c.base.commit, c.head.commit) for c in Store(layers.root / "results").comparisons()}
    root = layers.git("rev-parse", f"{commits[0]}~")
    assert pairs == {(root, commits[0]), (commits[0], commits[2]), (commits[2], commits[4])}


def test_continuous_measures_one_pair_under_the_given_machine(layers):
    base = layers.git("rev-parse", "HEAD")
    layers.slow_down().commit()
    head = layers.commit()
    assert layers.asv("machine", "--machine", "lab", "--cpu", "X").status == 0
    assert layers.asv("continuous", base, head, "--machine", "lab", *ONE).status == 1
    (measured,) = Store(layers.root / "results").comparisons()
    assert (measured.base.commit, measured.head.machine["machine"]) == (base, "lab")
    assert layers.json("report").verdicts == {SMALL: "slower"}


def test_names_that_asv_takes_for_hooks_are_the_suites_own(project):
    project.write(
        "suites/mine.py",
        """
        from adbench import Call, Suite
        def setup(): return list
        def teardown(): raise AssertionError
        def setup_cache(): raise AssertionError
        class S(Suite):
            workloads = [Call("c", setup)]
        """,
    ).commit()
    assert project.asv("run").status == 0
    assert list(project.json("report").verdicts.values()) == ["new"]


def test_ranges_continuous_compare_check_and_publish(layers):
    layers.commit()
    layers.slow_down().commit()
    assert layers.asv("run", "HEAD~2..HEAD", *ONE).status == 0
    assert layers.json("report").verdicts == {SMALL: "slower"}
    assert any(
        "+" in line and SMALL in line
        for line in layers.asv("compare", "HEAD~1", "HEAD").out.splitlines()
    )
    continuous = layers.asv("continuous", "HEAD~1", "HEAD", *ONE)
    assert (continuous.status, "PERFORMANCE DECREASED" in continuous.out) == (1, True)
    assert "No problems found" in layers.asv("check").out
    assert layers.asv("publish").status == 0
    assert list(layers.root.glob(".asv/html/graphs/**/layers.Layers.time_dense_2_2_8_2.json"))


def test_a_case_that_no_run_has_selected_is_not_printed_as_failed(layers):
    assert layers.asv("run", *ONE).status == 0
    again = layers.asv("run", *ONE)
    assert (again.status, "n/a" in again.out, "failed" in again.out) == (0, True, False)
    other = layers.asv("run", "-b", r"\(2 => 2\)/cpu/reverse")
    assert (other.status, "n/a" in other.out) == (0, False)
    assert layers.json("report").verdicts == dict.fromkeys(
        [SMALL, SMALL.replace("forward", "reverse")], "new"
    )


def test_a_quick_run_is_never_a_baseline(layers):
    assert layers.asv("run", "--quick", *FORWARD).status == 0
    layers.configure({"pair": False}).commit()
    assert layers.asv("run", *FORWARD).status == 0
    assert layers.json("report").verdicts == {SMALL: "new", OTHER: "new"}


@pytest.mark.parametrize("pair", [True, False])
def test_a_crashed_case_keeps_its_reason_and_the_rest_still_run(layers, pair):
    layers.configure({"pair": pair}).plant("__import__('ctypes').string_at(0)").commit()
    assert "SIGSEGV" in layers.asv("run", *FORWARD).out
    result = layers.json("report")
    assert (result.verdicts[SMALL], result.rows[OTHER]["compared"]) == ("failed", pair)
    assert "SIGSEGV" in result.rows[SMALL]["reason"] and result.rows[OTHER]["current"]


def log_workers(layers, log):
    """Has every forward call note its server, in a file named after that process."""
    log.mkdir()
    note = f"import os; open({str(log)!r} + '/%d' % os.getppid(), 'a').close()"
    return layers.plant(note, 2).plant(note, 3)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_one_server_serves_all_cases_of_a_commit_and_ends_with_asv(
    layers, tmp_path, monkeypatch, method, request
):
    folder = tempfile.TemporaryDirectory()  # asv's own socket needs a short path
    request.addfinalizer(folder.cleanup)
    temporary = Path(folder.name)
    monkeypatch.setenv("TMPDIR", str(temporary))
    log_workers(layers.configure({"pair": False}), tmp_path / "log").commit()
    layers.write("notes.txt", "another commit").commit()
    assert layers.asv("run", "HEAD~2..HEAD", "--launch-method", method, *FORWARD).status == 0
    assert list(temporary.glob("adbench*")) == []
    workers = [int(path.name) for path in (tmp_path / "log").iterdir()]
    assert 1 <= len(workers) <= 2
    wait_until(lambda: not alive(p for p in psutil.process_iter() if p.pid in workers))


def test_a_case_whose_asv_process_dies_does_not_hold_up_the_next(layers, tmp_path):
    layers.configure({"pair": False}).plant(
        "import psutil, time; me = psutil.Process(); "
        "asv = next(p for p in me.parents() if 'asv' in p.cmdline()); "
        "[p.kill() for p in asv.children() if 'run' in p.cmdline()]; "
        f"time.sleep(30); open({str(tmp_path / 'survived')!r}, 'w').close(); me.kill()"
    ).commit()
    layers.asv("run", *FORWARD)
    assert not (tmp_path / "survived").exists()
    assert layers.json("report").verdicts == {SMALL: "failed", OTHER: "new"}


def test_workers_get_the_variables_of_asvs_matrix_even_under_a_long_temporary_folder(
    layers, tmp_path, monkeypatch
):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    layers.configure(matrix={"env_nobuild": {"COLOUR": ["red", "blue"]}})
    layers.plant(
        f"import os; open({str(tmp_path)!r} + '/saw-' + os.environ['COLOUR'], 'a').close()"
    )
    layers.commit()
    assert layers.asv("run", "-b", r"2\)/cpu/forward").status == 0
    assert {path.name for path in tmp_path.glob("saw-*")} == {"saw-red", "saw-blue"}


def test_a_skipped_case_keeps_its_reason(layers):
    skip = "    from ..step import Skip; raise Skip('not today')\n    weights = data"
    layers.edit("adbench/backends/numpy/steps.py", "    weights = data", skip).commit()
    assert layers.asv("run", "-b", r"2\)/cpu/forward").status == 0
    row = layers.json("report").rows[SMALL]
    assert (row["verdict"], row["reason"]) == ("skipped", "not today")


def test_plain_asv_benchmarks_live_beside_suites(layers):
    layers.write("suites/plain.py", "def track_answer(): return 42").commit()
    assert layers.asv("run", "-b", "track", "-b", r"2\)/cpu/forward").status == 0
    layers.adbench("run", "-k", OTHER)
    rows = layers.json("report").rows
    assert (rows["plain.track_answer"]["current"], rows.keys() - {"plain.track_answer"}) == (
        42,
        {SMALL, OTHER},
    )


def test_the_matrix_is_chosen_by_a_variable(layers, monkeypatch):
    layers.edit(
        "suites/layers.py", "    backends", f"    smoke = [{OTHER!r}]\n    backends"
    ).commit()
    monkeypatch.setenv("ADBENCH_MATRIX", "smoke")
    assert layers.asv("run").status == 0
    assert list(layers.json("report").rows) == [OTHER]


def test_a_bad_setting_stops_asv_in_one_line(layers):
    result = layers.configure({"threshold": "lots"}).asv("run")
    assert (result.status, "Traceback" in result.err) == (2, False), result.err
    assert '"threshold" must be' in result.out
