import pytest
from support import SMALL

from adbench.commands.binary_search import search


@pytest.mark.parametrize("culprit", range(1, 17))
def test_the_search_takes_four_steps_for_sixteen_commits(culprit):
    asked = []
    assert search(17, lambda index: asked.append(index) or index >= culprit) == (
        culprit - 1,
        culprit,
    )
    assert len(asked) == 4


def test_commits_that_do_not_build_widen_the_answer_only_when_they_touch_it():
    def is_slow(broken):
        return lambda index: None if index in broken else index >= 11

    assert search(17, is_slow({7, 8, 9, 12})) == (10, 11)
    assert search(17, is_slow({10, 11})) == (9, 12)


@pytest.mark.slow
def test_bisect_finds_the_commit_and_leaves_the_working_tree_alone(layers):
    good, steps = layers.git("rev-parse", "HEAD"), "adbench/backends/numpy/steps.py"
    for index in range(1, 17):
        if index in (8, 9):  # the first commit tried does not import
            layers.edit(steps, *["import numpy", "import nothing"][:: 1 if index == 8 else -1])
        if index == 11:
            culprit = layers.slow_down().commit("The culprit")
        else:
            layers.commit(f"Commit {index}")
    status = layers.write("notes.txt", "mine").git("status", "--porcelain", "--branch")
    result = layers.adbench("bisect", good, "HEAD", "-k", SMALL)
    assert (result.status, result.out.splitlines()[0]) == (
        0,
        f"First slow commit: {culprit} The culprit",
    )
    assert "Commit 8: stepped over" in result.err
    assert layers.git("status", "--porcelain", "--branch") == status
