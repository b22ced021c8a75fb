"""Growing the arguments of a test's call, and putting back what the call changes."""

import io
import random
from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from adbench.model.calls import Variation
from adbench.sources.unit_tests import growing, state
from adbench.sources.unit_tests.arguments import Arguments, size_of

REPEATED = partial(growing.grown, variation=Variation.NONE)


def grown(*shapes, varied=()):
    """With the first alternative of each way to grow, as if the call accepted anything."""
    taken = []
    for first, *_ in growing.candidates(shapes, varied):
        if not any(axis in each for each in taken for axis in first):
            taken.append(first)
    return growing.doubled(shapes, taken, growing.most_steps(shapes, taken))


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
        given.described({"eps": 0.5}, bool)
        == "x=(2, 3), path=str, mode='same', k=[3, 3], many=list of 9"
    )


def test_one_array_that_is_given_twice_is_grown_once():
    x = np.array([0, 1, 0])
    first, (second,) = Arguments((x, [x]), {}).resized([(6,)], REPEATED).positional
    assert first is second and first.tolist() == [0, 1, 0] * 2


@dataclass(frozen=True, slots=True)
class Frozen:
    inner: object


def test_text_is_shown_only_if_the_code_spells_it_out_and_it_is_no_password():
    given = Arguments(
        ("mean", "hunter2", "abc", ["hunter2"]), {}, ("mode", "word", "password", "x")
    )
    told = given.described({}, lambda text: text in ("mean", "abc"))
    assert told == "mode='mean', word=str, password=str, x=[str]"


def test_calls_that_differ_in_layout_have_other_names():
    x = np.ones((2, 3), "float32")
    assert Arguments((x, x.T), {}).described({}, bool) == "(2, 3), (3, 2) non-contiguous"


class Holder:
    def __init__(self, x):
        self.x, self.name = x, "kept"


def test_arrays_grow_inside_a_record_and_inside_self_only_for_want_of_others():
    weights, data = np.ones((9, 9)), np.ones(2)
    given = Arguments((Holder(weights), Frozen(data)), {}, ("self", "batch"))
    model, batch = given.resized([(4,)], REPEATED).positional
    assert (model.x is weights, batch.inner.shape, data.shape) == (True, (4,), (2,))
    alone = Arguments((Holder(data),), {}, ("self",))
    (twin,) = alone.resized([(4,)], REPEATED).positional
    assert (twin.x.shape, twin.name, alone.positional[0].x is data) == ((4,), "kept", True)
    assert alone.described({}, bool, [(4,)]) == "self=Holder with (4,) float64"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([2, 0, 2], [2, 0, 2, 5, 3, 5]),
        ([(0, 1), (1, 0)], [(0, 1), (1, 0), (2, 3), (3, 2)]),
        (["a", "b"], ["a", "a1", "b", "b1"]),  # which was sorted
        ({"a": 1}, {"a": 1, "a1": 1}),
        ({1, 2}, {1, 2, 4, 5}),
        ({0: [1], 1: []}, {0: [1], 1: [], 2: [3], 3: []}),
        ({"a": {"b"}, "b": {"a"}}, {"a": {"b"}, "b": {"a"}, "a1": {"b1"}, "b1": {"a1"}}),
    ],
)
def test_a_container_gets_new_items(value, expected):
    assert growing.grown(value, (2 * len(value),), Variation.ALL) == expected


def test_a_graph_grows_by_separate_copies_with_all_that_is_kept_by_node():
    edge, place = {"weight": 2}, {"at": np.ones(3)}
    graph = Holder(({0: {1: edge}, 1: {0: edge}}, {1: place, 0: {}}))
    given = Arguments((graph, {0: 0.5, 1: 0.25}, {"other": 1}), {})
    larger = partial(growing.grown, variation=Variation.ALL)
    twin, ranks, other = given.resized([(4,)] * 3, larger).positional
    assert twin.x[0] == {0: {1: edge}, 1: {0: edge}, 2: {3: edge}, 3: {2: edge}}
    assert [node for node, own in twin.x[1].items() if own is place] == [1, 3]
    assert (ranks, other, len(graph.x[0])) == ({0: 0.5, 1: 0.25, 2: 0.5, 3: 0.25}, {"other": 1}, 2)


def test_a_graph_grows_to_fewer_elements_than_a_list():
    def length(value):
        shapes, doublings = [(len(value),)], [((0, 0),)]
        steps = growing.most_steps(shapes, doublings, growing.realistic_size([value]))
        return growing.elements(shapes, doublings, steps)

    assert 1000 < length({0: [1], 1: [0]}) < length([0, 1]) / 10


@pytest.mark.parametrize("value", [{"a": {"b": {}}}, {"a": [[1]], "b": ["a"]}, {0: [], 1: []}])
def test_nested_containers_that_do_not_link_their_keys_are_no_graph(value):
    assert all(each is not value for each in Arguments((value,), {}).growable())


@pytest.mark.parametrize("variation", Variation)
def test_sorted_values_stay_sorted_and_in_their_dtype(variation):
    edges = growing.grown(np.array([[0, 0, 2], [2, 1, 0]], "int32"), (2, 12), variation)
    assert edges.dtype == "int32" and edges[0].tolist() == sorted(edges[0])
    assert len(set(edges[0])) == (8 if variation == Variation.ALL else 2)


def test_floats_are_varied_within_their_range_and_masks_are_not():
    made = growing.grown(np.array([0.25, 1, 0.5, 0], "float32"), (4000,), Variation.FLOATS)
    assert len(set(made)) > 1000 and made.dtype == "float32"
    assert (set(made[1::4]), set(made[3::4])) == ({1}, {0})


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:, ::2], lambda x: x[1:3, 1:3]])
def test_an_array_keeps_its_layout(view):
    small = view(np.arange(24.0).reshape(4, 6))
    made = growing.grown(small, tuple(2 * n for n in small.shape), Variation.NONE)
    flags = [(x.flags.c_contiguous, x.flags.f_contiguous) for x in (small, made)]
    assert flags[0] == flags[1] and sorted(made.ravel()) == sorted(np.tile(small, (2, 2)).ravel())


def test_the_size_of_a_result_counts_what_its_parts_hold():
    result = {"rows": [np.ones(1000) for _ in range(1000)], "other": Holder(np.ones(10**6))}
    assert size_of(result) == pytest.approx(16e6, rel=0.05)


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


def test_a_slot_that_a_property_hides_is_no_state():
    """As in the paths of Python 3.13."""

    class Base:
        __slots__ = ("text",)

    class Hiding(Base):
        text = property(lambda self: ["made anew"])

    assert not any(each.has_changed() for each in state.of_arguments([Hiding()], []))
