"""Other tools' files, read through `adbench report`."""

import copy
import json
import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import adbench, comparison_of

from adbench.results import text, units
from adbench.results.formats import comparison

ENTRIES = [{"name": "matmul \u00e9", "unit": "\u00b5s", "value": 12.5, "range": "\u00b1 0.5"}]
ASV_2 = {
    "version": 2,
    "commit_hash": "c" * 40,
    "params": {"machine": "box"},
    "result_columns": ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b", "samples"],
    "results": {
        "a.time_grid": [[1.0, None, math.nan, 4.0], [["1", "2"], ["'x'", "'y'"]], "v"],
        "a.time_broken": [None, [["1", "2"]]],
        "a.time_sampled": [[2.0], [], "v", [1.9], [2.1], [[1.9, 2.0, 2.1]]],
        "a.peakmem_big": [[4096]],
        "a.track_score": [[7]],
    },
}
ASV_1 = {
    "version": 1,
    "commit_hash": "d" * 40,
    "results": {
        "time_bare": 0.5,
        "time_failed": None,
        "time_skipped": math.nan,
        "mem_list": 344,
        "time_grid": {"params": [["1", "2"]], "result": [1, None]},
        "time_stats": {"result": 3, "stats": [{"ci_99": [2.9, 3.1]}]},
    },
}
PYTEST = {
    "machine_info": {"node": "box", "cpu": {"brand_raw": "Model A"}},
    "commit_info": {"id": "e" * 40},
    "benchmarks": [
        {
            "name": "t",
            "fullname": "a.py::t",
            "stats": {"median": 0.2, "mean": 0.25, "max": 0.4, "stddev": 0.01, "rounds": 9},
        }
    ],
}
JULIA = [
    {"Julia": "1.11"},
    [
        [
            "BenchmarkGroup",
            {
                "data": {
                    "fit": [
                        "BenchmarkGroup",
                        {
                            "data": {
                                "small": [
                                    "Trial",
                                    {"times": [1e3, 2e3, 9e3], "memory": 64, "allocs": 2},
                                ]
                            }
                        },
                    ]
                }
            },
        ]
    ],
]


def night(commit, value, tool="customSmallerIsBetter", unit="ms"):
    benches = [{"name": "load", "unit": unit, "value": value}]
    return {
        "commit": {"id": commit * 40, "message": "Subject\n\nBody"},
        "tool": tool,
        "benches": benches,
    }


HISTORY = {
    "entries": {
        "Suite": [night("a", 1), night("b", 5), night("b", 2), night("c", 9), night("c", 4)]
    }
}
DOCUMENTS = [
    ENTRIES,
    ASV_2,
    ASV_1,
    PYTEST,
    JULIA,
    HISTORY,
    json.loads(comparison.dumps(comparison_of({"x": 2}))),
]


def report(*documents, form="json"):
    paths = [Path(f"{index}.json") for index in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return adbench("report", *paths, "--format", form)


def figures(document):
    rows = report(document).rows
    return {
        name: (row["current"], row["unit"]) if row["current"] else row["verdict"]
        for name, row in rows.items()
    }


def test_asv_format_2():
    assert figures(ASV_2) == {
        "a.time_grid(1, 'x')": (1, "seconds"),
        "a.time_grid(1, 'y')": "failed",
        "a.time_grid(2, 'x')": "skipped",
        "a.time_grid(2, 'y')": (4, "seconds"),
        "a.time_broken(1)": "failed",
        "a.time_broken(2)": "failed",
        "a.time_sampled": (2, "seconds"),
        "a.peakmem_big": (4096, "bytes"),
        "a.track_score": (7, "unit"),
    }


def test_asv_units_come_from_benchmarks_json_where_there_is_one():
    Path("benchmarks.json").write_text('{"version": 2, "a.track_score": {"unit": "ms"}}')
    assert figures(ASV_2)["a.track_score"] == (0.007, "seconds")


def test_asv_format_1():
    assert figures(ASV_1) == {
        "time_bare": (0.5, "seconds"),
        "time_failed": "failed",
        "time_skipped": "skipped",
        "mem_list": (344, "bytes"),
        "time_grid(1)": (1, "seconds"),
        "time_grid(2)": "failed",
        "time_stats": (3, "seconds"),
    }


def test_pytest_benchmark():
    assert figures(PYTEST) == {"a.py::t": (0.2, "seconds")}
    assert (
        "| 400 ms | 250 ms | 5.00 Ops/s |"
        in adbench("report", "0.json", "--layout=ops", "--format=markdown").out
    )


def test_benchmarktools():
    assert figures(JULIA) == {"fit/small": (pytest.approx(2e-6), "seconds")}
    assert report(JULIA).rows["fit/small"]["metrics"]["allocs"]["current"] == 2
    assert figures([JULIA[0], [["TrialEstimate", {"time": 1e9}]]]) == {"benchmark": (1, "seconds")}


def test_data_js_gives_the_last_two_commits_of_each_suite():
    other = [
        night("a", 50, "customBiggerIsBetter", "points"),
        night("c", 100, "customBiggerIsBetter", "points"),
    ]
    document = {"entries": HISTORY["entries"] | {"Other": other}}
    result = report(f"window.BENCHMARK_DATA = {json.dumps(document)};\n".encode())
    assert {n: round(row["ratio"], 6) for n, row in result.rows.items()} == {
        "Suite: load": 2,
        "Other: load": 0.5,
    }
    assert "'points' is not known" in result.report["warnings"][0]


@pytest.mark.parametrize(
    ("unit", "value", "name"),
    [
        *((unit, 4e-9, "seconds") for unit in ("ns", "ns/op", "ns/iter", "nanoseconds")),
        *((unit, 4e-6, "seconds") for unit in ("us", "\u00b5s", "\u03bcs", "us/iter")),
        ("ms", 4e-3, "seconds"),
        *((unit, 4, "seconds") for unit in ("s", "sec", "Seconds")),
        *((unit, 0.25, "seconds") for unit in ("ops/s", "ops/sec", "iter/sec", "Hz")),
        *((unit, 4, "bytes") for unit in ("bytes", "B", "B/op")),
        ("KiB", 4096, "bytes"),
        ("MB/s", 4, "MB/s"),
    ],
)
def test_units(unit, value, name):
    figure = units.normalised(4, unit)
    assert (figure.value, figure.unit) == (pytest.approx(value), name)


def test_a_rate_that_falls_is_worse_and_no_spread_is_no_proof():
    (row,) = report(
        *([{"name": "a", "unit": "ops/s", "value": v}] for v in (200, 100))
    ).rows.values()
    assert (row["ratio"], row["verdict"], row["low"]) == (pytest.approx(2), "unsure", None)


CLEAN = json.dumps(ENTRIES, ensure_ascii=False, indent=1)


@pytest.mark.parametrize(
    "saved",
    [
        *(
            CLEAN.encode(name)
            for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
        ),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("12.5", '" 1.25e1"').encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(saved):
    assert report(saved).rows == report(CLEAN.encode()).rows
    assert figures(saved) == {"matmul \u00e9": (pytest.approx(12.5e-6), "seconds")}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "is empty"),
        (CLEAN[:40].encode(), "is cut short"),
        (b"name,value\na,1\n", "is not JSON"),
        (b'{"some": "thing"}', "no format that adbench knows"),
        (b"[" * 200_000, "nested too deeply"),
        (b"[" + b"[]," * 5_000_000 + b"[]]", "too many lists"),
        (b'[{"name": "a", "value": "1,234"}]', "'1,234' is not a plain number"),
        (b'[{"Julia": "1"}, [["TrialRatio", {}]]]', "holds a 'TrialRatio'"),
        (b'[{"value": 1}]', "lacks 'name'"),
        (b'window.BENCHMARK_DATA = __import__("os").mkdir("run")', "is not JSON"),
        (json.dumps(ASV_2 | {"version": 3}).encode(), "format 3"),
        (json.dumps(DOCUMENTS[-1] | {"version": 99}).encode(), "upgrade adbench"),
        (json.dumps(ASV_2 | {"results": {"a": [None, [["1"] * 99] * 9]}}).encode(), "combinations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(saved, cause):
    result = report(saved)
    assert result.refused("0.json", cause), result


def test_a_huge_file_is_refused_unread():
    with open("huge.json", "wb") as file:
        file.truncate(text.MOST_BYTES + 1)
    assert adbench("report", "huge.json").refused("huge.json is over 256 MB")


def test_a_value_that_is_a_word_costs_only_its_row():
    entries = [{"name": "a", "unit": "s", "value": "n/a"}, {"name": "b", "unit": "s", "value": 1}]
    assert figures(entries) == {"a": "failed", "b": (1, "seconds")}


def test_figures_of_one_name_are_matched_in_order_only_if_there_are_as_many():
    before = [{"name": name, "unit": "B", "value": 1} for name in "aab"]
    now = [
        {"name": name, "unit": "B", "value": value}
        for name, value in zip("aabb", (1, 9, 1, 9), strict=True)
    ]
    assert report(before, now).verdicts == {
        **{"a (1 of 2)": "same", "a (2 of 2)": "slower"},
        **{"b": "removed", "b (1 of 2)": "new", "b (2 of 2)": "new"},
    }


seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(seeded, max_examples=600)
@given(
    st.sampled_from(DOCUMENTS),
    st.data(),
    values,
    st.sampled_from(["json", "markdown", "terminal", "csv"]),
)
def test_a_file_with_any_value_anywhere_is_read_or_refused(document, data, value, form):
    changed = node = copy.deepcopy(document)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = value
    for result in (report(changed, form=form), report(document, changed, form=form)):
        assert result.status in (0, 2) or "shard" in result.out, result


@seeded
@given(st.floats(), st.floats(), st.sampled_from(["ns", "ops/s", "bytes", "furlongs"]))
def test_no_pair_of_figures_gets_a_false_verdict(before, now, unit):
    (row,) = report(
        *([{"name": "a", "unit": unit, "value": value}] for value in (before, now))
    ).rows.values()
    if row["verdict"] in ("slower", "faster"):
        assert unit == "bytes" or max(before, now) > 3.5 * min(before, now)
        assert 0 <= min(before, now) < max(before, now) < math.inf
        assert ((now > before) != (unit == "ops/s")) == (row["verdict"] == "slower")
    if row["verdict"] == "same":
        assert now == pytest.approx(before, rel=0.06, abs=1e-300)
