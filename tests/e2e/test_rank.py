"""`adbench rank`."""

import shlex

import pytest

SUITE = """
from adbench import Custom, Suite, Workload

def times(count):
    return lambda: lambda x: [x @ x for _ in range(count)][0]

class S(Suite):
    backends, passes = ["torch.eager"], ["forward"]
    workloads = [Workload(Custom("m", torch={"slow": times(40), "quick": times(1)}), (64, 64))]
"""


@pytest.mark.slow
def test_implementations_are_ranked_against_the_first_and_shown_again(project):
    project.write("suites/s.py", SUITE).commit()
    result = project.json("rank", "-k", "quick")
    (row,) = result.report["rows"]
    assert (row["against"], row["verdict"], row["answer"]) == (
        "m[slow]/cpu/forward/torch.eager/(64, 64)",
        "faster",
        "same",
    )
    again = shlex.split(result.err.partition("again: adbench ")[2].splitlines()[0])
    assert "m[quick] torch.eager wins" in project.adbench(*again).out
    assert project.adbench("report").refused("no results")  # a ranking is no commit's history


@pytest.mark.slow
def test_frameworks_are_ranked_on_the_same_weights(layers):
    layers.edit("suites/layers.py", '"numpy"', '"numpy", "jax.jit"')
    rows = layers.json("rank", "-k", "2)/cpu/forward", "--against", "numpy").report["rows"]
    assert [(row["name"].split("/")[3], row["compared"], row["answer"]) for row in rows] == [
        ("jax.jit", True, "same")
    ]


def test_a_selection_with_only_the_baseline_says_what_to_select(layers):
    assert layers.adbench("rank", "--against", "numpy").refused("another backend")
