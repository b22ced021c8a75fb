"""Whatever a plain call returns, as an answer."""

import collections
import copy
import dataclasses
import decimal
import math
import os
import pathlib
import tracemalloc

import numpy as np
import pytest

from adbench.answers import comparison, reading
from adbench.model.answers import CHUNK
from adbench.worker import calls


@pytest.fixture
def gap(tmp_path):
    def between(was, now):
        return comparison.difference(*(calls.answer(each, str(tmp_path)) for each in (was, now)))

    return between


@dataclasses.dataclass(eq=False)
class Node:
    parent: object
    children: list


def tree(leaves):
    root = Node(None, [])
    root.children = [Node(root, []) for _ in range(leaves)]
    return root


class Table:
    def __init__(self, columns):
        self.columns = (columns,)

    def __array__(self, *args, **keywords):
        return np.ones(3)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: ("total", decimal.Decimal(n)),
        lambda n: math.factorial(3000) + n,
        lambda n: tree(60 + n),
        lambda n: {i: (i, 0.5 + (99 * n if i == 2999 else 0)) for i in range(3000)},
        lambda n: [str(i + (n if i == 999 else 0)) for i in range(1000)],
        lambda n: np.arange(10**5) + n,
        lambda n: np.array([10**17 + n]),
        lambda n: [None] * n,
        lambda n: (1_000_000, 0.4 * n),
        lambda n: (1_000_000 + n, 0.5),
        lambda n: [1e9, 0.4 * n],
        lambda n: (2.5, 1e-9 * n),
        lambda n: {str(n): 2},
        lambda n: {(1 if n == 1 else "1"): 2},
        lambda n: [[1, 2], [3]] if n == 1 else [[1], [2, 3]],
        lambda n: np.ones(4) if n == 1 else None,
        lambda n: object() if n == 1 else None,
        lambda n: np.ones((2, 3) if n == 1 else (3, 2)),
        lambda n: np.array([1, np.nan if n == 1 else np.inf]),
        lambda n: np.array([1e-9 * n]),
        lambda n: np.array([1j * n, 1]),
        lambda n: np.array(["a", "b" * n]),
        lambda n: np.ma.array([1.0, 0.0], mask=[False, n == 1]),
        lambda n: Table(f"column {n}"),
        lambda n: {1, 2, 2 + n},
        lambda n: np.linspace(1, 2, 99).astype(np.float32 if n == 1 else np.float16),
    ],
)
def test_a_result_agrees_with_itself_and_with_no_other(gap, make):
    assert gap(make(1), make(1)) is None
    assert gap(make(1), make(2))


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ({"a": 1}, collections.OrderedDict(a=1)),
        (np.float32(0.1), 0.1),
        (np.int32(3), 3),
        ([0.5, 1.5], [np.float32(0.5), np.float32(1.5)]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (np.arange(6.0).reshape(2, 3), np.asfortranarray(np.arange(6.0).reshape(2, 3))),
        (np.eye(3, dtype=np.float32) + 3e-8, np.eye(3, dtype=np.float32) - 2e-8),
        (float("nan"), float("nan")),
    ],
)
def test_the_same_values_in_another_form_agree(gap, was, now):
    assert (gap(was, now), gap(now, was)) == (None, None)


@pytest.mark.parametrize(
    ("was", "now", "told"),
    [
        ([1, 2.5], (1, 2.5), "output was of the class list and is of the class tuple"),
        ([0.5], np.array([0.5]), "output was of the class list and is of the class ndarray"),
        (
            [KeyError()],
            [OSError()],
            "output[0] was of the class KeyError and is of the class OSError",
        ),
        (10**6, 1e6, "output held an integer and holds a float"),
        (np.arange(3), np.arange(3.0), "output held an integer and holds a float"),
    ],
)
def test_the_same_values_in_another_class_differ(gap, was, now, told):
    assert gap(was, now) == told


def test_the_state_of_the_arguments_is_part_of_the_answer(tmp_path):
    was, now = (calls.answer(1, str(tmp_path), "", {"x": np.full(3, n)}) for n in (1, 2))
    assert comparison.difference(was, now) == "after the call, the argument x[0] was 1 and is 2"


def test_of_a_huge_array_only_a_share_is_stored_and_it_still_shows_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_BYTES_OF_AN_ARRAY", 8 * CHUNK)
    values = np.arange(4.0 * CHUNK).reshape(-1, 4096)[:, :4000]
    changed = values.copy()
    changed[-1, -1], changed[10, 3] = -1, 0
    was, now, same = (calls.answer(x, str(tmp_path)) for x in (values, changed, values + 1e-9))
    assert os.path.getsize(was.file) == 8 * CHUNK
    assert comparison.difference(was, now) == "output[10, 3] was 40963 and is 0"
    assert comparison.difference(was, same) is None


def random_result(rng, depth=0):
    kind = rng.integers(2 if depth == 0 else 0, 4 if depth < 3 else 2)
    if kind == 0:
        return [int(rng.integers(10**9)), float(10.0 ** rng.uniform(-3, 9))][rng.integers(2)]
    if kind == 1:
        shape = rng.integers(2, 9, rng.integers(1, 4))
        array = (rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9)).astype(np.float32)
        if 1e-2 < abs(array).max() < 1e4:
            array[rng.random(shape) < rng.choice([0, 0.1, 0.9])] = -1e9
        return array
    parts = [random_result(rng, depth + 1) for _ in range(rng.integers(1, 5))]
    return parts if kind == 2 else {f"key {n}": part for n, part in enumerate(parts)}


def places(part):
    """Each container, with each of its keys."""
    for key in part if isinstance(part, dict) else range(len(part)):
        yield part, key
        if isinstance(part[key], dict | list):
            yield from places(part[key])


def rounded_otherwise(result, rng):
    """As if each float were a sum that was added up in another order."""
    for holder, key in places(result := copy.deepcopy(result)):
        if isinstance(x := holder[key], float):
            holder[key] = float(np.float32(x))
        elif isinstance(x, np.ndarray):
            plain = x[x != -1e9]
            noise = 3e-7 * (abs(x) + (np.median(abs(plain)) if plain.size else 0))
            holder[key] = (x + noise * rng.uniform(-1, 1, x.shape)).astype(np.float32)
    return result


def with_one_change(result, rng):
    found = list(places(result := copy.deepcopy(result)))
    holder, key = found[rng.integers(len(found))]
    if isinstance(holder, dict) and rng.random() < 0.3:
        holder["renamed"] = holder.pop(key)
    elif isinstance(x := holder[key], dict | list):
        holder[key] = [x]
    elif not isinstance(x, np.ndarray):
        holder[key] = x + 1 if isinstance(x, int) else x * 1.01
    elif rng.random() < 0.3:
        holder[key] = x[..., None]
    else:
        plain = x[x != -1e9]
        at = rng.integers(x.size)
        x.flat[at] += 0.01 * (abs(x.flat[at]) + (abs(plain).max() if plain.size else 0))
    return result


@pytest.mark.parametrize("seed", range(300))
def test_any_one_change_is_found_and_rounding_is_not(gap, seed):
    result = random_result(rng := np.random.default_rng(seed))
    assert gap(result, rounded := rounded_otherwise(result, rng)) is None
    assert gap(result, with_one_change(result, rng))
    assert gap(result, with_one_change(rounded, rng))


@pytest.mark.parametrize("seed", range(5))
def test_real_rounding_is_no_change(gap, seed):
    x = np.random.default_rng(seed).standard_normal((500, 500), np.float32) * 10.0 ** (seed - 2)
    assert gap(x.sum(1), x.cumsum(1)[:, -1]) is None
    assert gap((x @ x) @ x, x @ (x @ x)) is None


def test_a_large_result_is_compared_in_little_memory_down_to_one_element(gap):
    was = np.ones((4000, 4000), np.float32).T
    (now := was.copy())[3999, 17] = 1.01
    tracemalloc.start()
    try:
        assert gap(was, now) == "output[3999, 17] was 1 and is 1.01"
        assert tracemalloc.get_traced_memory()[1] < was.nbytes / 4
    finally:
        tracemalloc.stop()


class Unreadable:
    def __array__(self, *args, **keywords):
        raise RuntimeError


@pytest.mark.parametrize(("part", "words"), [(object(), "object"), (Unreadable(), "RuntimeError")])
def test_what_cannot_be_read_is_said(tmp_path, part, words):
    assert words in calls.answer([1, part], str(tmp_path)).passed_over


def test_the_folder_of_a_version_is_no_part_of_its_answer(tmp_path):
    sides = (calls.answer(pathlib.Path(root, "data"), str(tmp_path), root) for root in ("/0", "/1"))
    assert comparison.difference(*sides) is None
