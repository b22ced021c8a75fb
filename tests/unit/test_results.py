"""Whatever a plain call returns, as an answer."""

import dataclasses
import decimal
import math
import pathlib

import numpy as np
import pytest

from adbench.worker import calls


@dataclasses.dataclass(eq=False)
class Node:
    parent: object
    children: list


def tree(leaves):
    root = Node(None, [])
    root.children = [Node(root, []) for _ in range(leaves)]
    return root


@pytest.mark.parametrize(
    "make",
    [
        lambda n: ("total", decimal.Decimal(n)),
        lambda n: math.factorial(3000) + n,
        lambda n: tree(60 + n),
        lambda n: {i: (i, 0.5 + (99 * n if i == 2999 else 0)) for i in range(3000)},
        lambda n: [str(i + (n if i == 999 else 0)) for i in range(1000)],
        lambda n: np.arange(10**5) + n,
        lambda n: [None] * n,
    ],
)
def test_a_result_agrees_with_itself_and_with_no_other(make):
    one, again, other = (calls.sketch(make(n)) for n in (1, 1, 2))
    assert (calls.agree(one, again), calls.agree(one, other), one.passed_over) == (True, False, "")


class Unreadable:
    def __array__(self, *args, **keywords):
        raise RuntimeError


@pytest.mark.parametrize(("part", "words"), [(object(), "object"), (Unreadable(), "RuntimeError")])
def test_what_cannot_be_read_is_said(part, words):
    assert words in calls.sketch([1, part]).passed_over


def test_the_folder_of_a_version_is_no_part_of_its_answer():
    base, head = (calls.sketch(pathlib.Path(root, "data"), root) for root in ("/v/0", "/v/1"))
    assert calls.agree(base, head)
