"""`adbench rank`."""

import shlex
import signal

import pytest
from support import wait_until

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
    builder = "def jit(case: Case, options: Options) -> Step:\n"  # its start is made plainly slower
    layers.edit(
        "adbench/backends/jax/steps.py", builder, f"{builder}    import time; time.sleep(1)\n"
    )
    rows = layers.json("rank", "-k", "2)/cpu/forward", "--against", "numpy").report["rows"]
    assert [(row["name"].split("/")[3], row["compared"], row["answer"]) for row in rows] == [
        ("jax.jit", True, "same")
    ]
    start = rows[0]["metrics"]["first_result"]
    assert start["current"] > start["previous"] > 0 and "break_even" in rows[0]["metrics"]


def test_a_selection_with_only_the_baseline_says_what_to_select(layers):
    assert layers.adbench("rank", "--against", "numpy").refused("another backend")


HANGS_IN_ITS_SECOND_PAIR = """
import os, time
from adbench import Custom, Suite, Workload

def build():
    return lambda x: x @ x

def hanging():
    with open({log!r}, "a") as file:
        print(os.getpid(), file=file)
    if len(set(open({log!r}))) == 2:
        time.sleep(3600)
    return build()

class S(Suite):
    backends, passes = ["torch.eager"], ["forward"]
    workloads = [Workload(Custom("m", torch=dict(first=build, second=hanging)), (8, 8))]
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_a_stopped_ranking_carries_on(project, tmp_path, number):
    (log := tmp_path / "workers").touch()
    project.write("suites/s.py", HANGS_IN_ITS_SECOND_PAIR.format(log=str(log))).commit()
    driver = project.start("rank", "-k", "second", "--threshold", "50%")
    wait_until(lambda: len(set(log.read_text().split())) == 2)
    driver.send_signal(number)
    _, messages = driver.communicate()
    assert ("--resume" in messages) == (number == signal.SIGINT)
    result = project.json("rank", "-k", "second", "--threshold", "50%", "--resume")
    assert "after 1 saved pair" in result.err
    assert [row["compared"] for row in result.report["rows"]] == [True]
    assert list(project.root.glob("results/unfinished/*")) == []
