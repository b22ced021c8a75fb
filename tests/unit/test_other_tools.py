"""pyperf, Google Benchmark and hyperfine, and forms found in github-action-benchmark's files.

The files under fixtures/tools were written by the tools themselves, and then cut short.
"""

import gzip
import json
import statistics

import pytest
from support import ROOT, adbench

from adbench.results import formats, units

TOOLS = ROOT / "tests" / "fixtures" / "tools"


def loaded(name):
    return json.loads((TOOLS / name).read_text()), formats.read(TOOLS / name).figures


def test_pyperf_takes_each_process_as_one_sample_and_leaves_out_warm_ups():
    document, figures = loaded("pyperf.json")
    runs = [run["values"] for run in document["benchmarks"][0]["runs"] if "values" in run]
    assert figures["sort"].samples == tuple(map(statistics.median, runs))
    assert list(figures) == ["sort", "join"]


def test_google_benchmark_gives_one_row_for_its_repetitions():
    document, figures = loaded("google.json")
    (median,) = (b for b in document["benchmarks"] if b["name"] == "Sum/8_median")
    assert figures["Sum/8"].value == pytest.approx(median["real_time"] * 1e-6)
    assert {name: figure.status for name, figure in figures.items()} == {
        "Sum/8": "ok",
        "Sum/64": "ok",
        "Broken": "failed",
    }


def test_google_benchmark_with_aggregates_alone(tmp_path):
    document, figures = loaded("google.json")
    document["benchmarks"] = [b for b in document["benchmarks"] if b["run_type"] == "aggregate"]
    (tmp_path / "x.json").write_text(json.dumps(document))
    found = formats.read(tmp_path / "x.json").figures["Sum/8"]
    assert (found.value, found.error > 0) == (pytest.approx(figures["Sum/8"].value), True)


def test_a_command_that_failed_under_hyperfine_has_no_time():
    document, figures = loaded("hyperfine.json")
    assert figures["sleep 0.01"].value == pytest.approx(document["results"][0]["median"])
    assert figures["false"].reason == "the command exited with 1"


def rows(tmp_path, **suites):
    """Each suite is a list of runs, and each run a list of benches."""
    entries = {
        suite: [
            {"commit": {"id": f"{n:02}" * 20}, "date": n, "tool": "go", "benches": benches}
            for n, benches in enumerate(runs, 1)
        ]
        for suite, runs in suites.items()
    }
    (tmp_path / "data.js").write_text("window.BENCHMARK_DATA = " + json.dumps({"entries": entries}))
    return adbench("report", "data.js", "--format", "json").rows


def bench(value, unit="s", **more):
    return {"name": "x", "value": value, "unit": unit, **more}


@pytest.mark.parametrize(
    "text", ["82.9-83.5", "82.9 - 83.5", "[82.9, 83.5]", "82.9..83.5", "82.9s to 83.5s", "+/- 3e-1"]
)
def test_a_range_from_lowest_to_highest(tmp_path, text):
    (tmp_path / "x.json").write_text(json.dumps([bench(83.2, range=text)]))
    assert formats.read(tmp_path / "x.json").figures["x"].error == pytest.approx(0.3 / 83.2)


@pytest.mark.parametrize("unit", ["s", "MB"])
@pytest.mark.parametrize(("last", "verdict"), [(10, "slower"), (1.15, "unsure")])
def test_history_gives_the_spread(tmp_path, unit, last, verdict):
    runs = [[bench(value, unit)] for value in (*[1, 1.1, 0.9] * 3, 1, last)]
    assert rows(tmp_path, A=runs)["x"]["verdict"] == verdict


def test_a_repeated_name_keeps_its_rows(tmp_path):
    found = rows(tmp_path, A=[[bench(1), bench(1)], [bench(1), bench(3)]])
    assert {name: row["ratio"] for name, row in found.items()} == {
        "x (1 of 2)": 1,
        "x (2 of 2)": pytest.approx(3),
    }


def test_a_suite_last_run_at_another_commit_has_no_current_figure(tmp_path):
    found = rows(tmp_path, A=[[bench(1)]] * 3, B=[[bench(1)], [bench(9)]])
    assert (found["A: x"]["current"], found["B: x"]["current"]) == (1, None)
    assert found["B: x"]["reason"] == "its suite was last run at 02020202"


def test_the_figures_that_go_puts_in_its_unit(tmp_path):
    runs = [[bench(50, f"ns/op\t  {n * 16} B/op\t   {n} allocs/op")] for n in (0, 2)]
    found = {n: (r["unit"], r["current"], r["verdict"]) for n, r in rows(tmp_path, A=runs).items()}
    assert found == {
        "x": ("seconds", pytest.approx(5e-8), "same"),
        "x - B/op": ("bytes", 32, "slower"),
        "x - allocs/op": ("count", 2, "slower"),
    }


def history(tool, bench, runs=2):
    """Steady runs, and then one that takes ten times as long."""
    entries = [
        {"commit": {"id": f"{n:x}" * 40}, "date": n, "tool": tool, "benches": bench(factor)}
        for n, factor in enumerate([1 + n % 2 / 100 for n in range(runs - 1)] + [10], 1)
    ]
    return "window.BENCHMARK_DATA = " + json.dumps({"entries": {"Suite": entries}})


def entry(value, unit, **more):
    return [{"name": "step", "value": value, "unit": unit, **more}]


AS_THE_ACTION_WRITES = {
    "cargo": lambda k: entry(900 * k, "ns/iter", range=f"± {1100 * k}"),
    "go": lambda k: entry(40 * k, f"ns/op\t  {12.5 / k} MB/s\t 1.5e-05 score\t  3 rows"),
    "benchmarkjs": lambda k: entry(9000 / k, "ops/sec", range="±1.5%", extra="90 samples"),
    "benchmarkluau": lambda k: entry(2.5 * k, "2ms" if k < 4 else "ms", range="±1.2%"),
    "pytest": lambda k: entry(
        100 / k, "iter/sec", range=f"stddev: {0.03 * k}", extra="rounds: 900"
    ),
    "googlecpp": lambda k: [*entry(7 * k, "us/iter"), {"name": "step_BigO", "unit": "ns/iter"}],
    "catch2": lambda k: entry(2 * k, "ms", range="± 870.5", extra="100 samples\n1 iterations"),
    "julia": lambda k: entry(300 * k, "ns", extra="gctime=0"),
    "jmh": lambda k: entry(50 / k, "ops/ms", extra="iterations: 5"),
    "benchmarkdotnet": lambda k: entry(80 * k, "ns", range=f"± {9 * k}"),
    "customSmallerIsBetter": lambda k: entry(4e-5 * k, "s", range="5.2e-7"),
    "customBiggerIsBetter": lambda k: entry(400 / k, "score", range="3E-1"),
}


@pytest.mark.parametrize("runs", [2, 9])
@pytest.mark.parametrize("tool", AS_THE_ACTION_WRITES)
def test_a_tenfold_slowdown_is_seen_in_the_history_of_every_tool(tool, runs, tmp_path):
    (tmp_path / "data.js").write_text(history(tool, AS_THE_ACTION_WRITES[tool], runs), "utf-8")
    rows = adbench("report", "data.js", "--format", "json").rows
    assert (rows["step"]["verdict"], rows["step"]["ratio"]) == (
        "slower",
        pytest.approx(10, rel=0.02),
    )
    assert not {row["verdict"] for row in rows.values()} - {"slower", "same"}


def test_a_compressed_file_reads_as_the_plain_one_and_a_cut_one_is_refused(tmp_path):
    packed = gzip.compress((TOOLS / "pyperf.json").read_bytes())
    (tmp_path / "whole.json.gz").write_bytes(packed)
    (tmp_path / "cut.json.gz").write_bytes(packed[:-30])
    assert formats.read(tmp_path / "whole.json.gz").figures == loaded("pyperf.json")[1]
    assert adbench("report", "cut.json.gz").refused("gzip")


@pytest.mark.parametrize(
    ("context", "status"),
    [({}, 1), ({"mhz_per_cpu": 1200}, 1), ({"num_cpus": 64}, 4), ({"caches": []}, 4)],
)
def test_one_repetition_of_google_benchmark_gates_on_the_same_hardware_only(
    context, status, tmp_path
):
    usual = {"num_cpus": 4, "mhz_per_cpu": 3000, "caches": [{"size": 32768}]}
    for name, time, own in (("a.json", 1, usual), ("b.json", 100, usual | context)):
        run = {"name": "x", "real_time": time, "time_unit": "us", "run_type": "iteration"}
        (tmp_path / name).write_text(json.dumps({"context": own, "benchmarks": [run]}))
    assert adbench("report", "a.json", "b.json", "--gate").status == status


@pytest.mark.parametrize("unit", ["us", " US ", "\u00b5s", "us.", "\uff55\uff53", "usec. per op"])
def test_a_unit_is_known_however_it_is_typed(unit):
    figure = units.normalised(2, unit)
    assert (figure.value, figure.unit) == (2e-6, "seconds")
