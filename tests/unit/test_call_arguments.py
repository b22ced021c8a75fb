"""Growing the arguments of a test's call, and putting back what the call changes."""

import io
import random
from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np
import pytest

from adbench.sources.unit_tests import arguments, state
from adbench.sources.unit_tests.arguments import Arguments


def grown(*shapes, varied=()):
    """With the first alternative of each way to grow, as if the call accepted anything."""
    taken = []
    for first, *_ in arguments.candidates(shapes, varied):
        if not any(axis in each for each in taken for axis in first):
            taken.append(first)
    return arguments.doubled(shapes, taken, arguments.most_steps(shapes, taken))


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(1, 3, 4, 4)], [(16, 3, 64, 64)]),
        ([(3, 4, 2)], [(24576, 4, 2)]),  # boxes keep their four corners
        ([(2, 8), (2,)], [(256, 1024), (256,)]),
    ],
)
def test_related_axes_grow_together_and_small_ones_stay(shapes, expected):
    assert grown(*shapes) == expected


def test_a_small_axis_grows_if_it_varies_between_the_tests_calls():
    assert grown((2, 4, 2), varied={(0, 1)})[0] == (256, 512, 2)


def test_a_name_has_shapes_and_simple_values_but_no_defaults_or_paths():
    given = Arguments(
        (object(), np.zeros((2, 3), "float32"), 0.5, "/tmp/x"),
        {"mode": "same", "k": (3, 3), "many": list(range(9))},
        ("self", "x", "eps", "path"),
    )
    assert (
        given.described({"eps": 0.5}) == "x=(2, 3), path=str, mode='same', k=[3, 3], many=list of 9"
    )


def test_one_array_that_is_given_twice_is_grown_once():
    x = np.arange(2)
    first, (second,) = Arguments((x, [x]), {}).resized([(4,)]).positional
    assert first is second and first.tolist() == [0, 1, 0, 1]


@dataclass(frozen=True, slots=True)
class Frozen:
    inner: object


class Logged(dict):
    """Keeps more state beside its items, as a document with comments does."""

    def __init__(self):
        self.log = ["made"]

    def __setitem__(self, key, value):
        self.log.append(key)
        super().__setitem__(key, value)

    def clear(self):
        self.log.append("cleared")
        super().clear()


class Growing(list):
    def clear(self):
        raise TypeError("nothing is ever removed")


@pytest.mark.parametrize(
    ("value", "change", "read"),
    [
        ([1, 2], list.clear, list),
        ({"a": [1]}, lambda d: d["a"].append(2), repr),
        (OrderedDict(a=1, b=2), OrderedDict.popitem, repr),
        (OrderedDict(a=1, b=2), lambda d: d.move_to_end("a"), repr),
        (Logged(), lambda d: dict.update(d, a=1), lambda d: (dict(d), list(d.log))),
        (Growing([1]), lambda items: items.append(2), list),
        (bytearray(b"ab"), bytearray.pop, bytes),
        ({1}, set.pop, sorted),
        (deque([1]), deque.pop, list),
        (np.zeros(3), lambda x: x.fill(1), list),
        (Frozen([1]), lambda f: object.__setattr__(f, "inner", f.inner.pop()), repr),
        (random.Random(0), random.Random.random, random.Random.getstate),
        (np.random.default_rng(0), lambda g: g.random(), lambda g: g.bit_generator.state),
        (io.StringIO("text"), io.StringIO.read, io.StringIO.tell),
    ],
)
def test_what_a_call_changes_is_put_back_in_place(value, change, read):
    before, saved = read(value), state.of_arguments([value], [])
    assert not any(each.has_changed() for each in saved)
    change(value)
    changed = [each for each in saved if each.has_changed()]
    for each in changed:
        each.restore()
    assert changed and read(value) == before
