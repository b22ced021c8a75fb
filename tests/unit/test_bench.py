"""`adbench.bench`, on effects too large to miss."""

import itertools
import os
import threading
import time

import brief
import pytest

import adbench


def slow(n):
    return [sum(range(n)) for _ in range(30)].pop()


def quick(n):
    return sum(range(n))


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    brief.shorten_the_search_for_rare_costs(monkeypatch.setattr)


def test_each_function_is_paired_with_the_first_at_each_size():
    result = adbench.bench(slow, quick, sizes=[100, 1000], threshold="100%")
    rows = [(row["name"], row["verdict"], row["answer"]) for row in result.to_dict()["rows"]]
    assert rows == [("quick/100", "faster", "same"), ("quick/1000", "faster", "same")]
    assert [len(line.get_xdata()) for line in result.plot().axes[0].lines] == [2, 2]
    assert "one process only" in repr(result)
    assert os.listdir() == []


def test_a_wrong_answer_is_said_and_a_name_stays_text():
    result = adbench.bench({"a": quick, "<b>": lambda n: n}, setup=lambda: 100, budget=0.01)
    assert result.to_dict()["rows"][0]["answer"] == "differs"
    assert "&lt;b&gt;" in result._repr_html_()


def test_one_function_has_no_ratio():
    (row,) = adbench.bench(quick, setup=lambda: 10).to_dict()["rows"]
    assert (row["ratio"], row["current"] > 0) == (None, True)


def test_a_result_in_place_of_a_function_says_what_to_pass():
    with pytest.raises(TypeError, match="pass `f`"):
        adbench.bench(quick(3))


def test_a_function_that_writes_to_its_arguments_gets_them_afresh_and_spoils_no_others():
    shared, seen = [3, 1, 2], set()

    def sorting(items):
        seen.add(tuple(items))
        items.sort()
        return items

    def reading(items):
        seen.add(tuple(items))
        return sorted(items)

    result = adbench.bench(sorting, reading, setup=lambda: shared, budget=0.01)
    assert (seen, shared) == ({(3, 1, 2)}, [3, 1, 2])
    assert result.to_dict()["rows"][0]["answer"] == "same"


@pytest.mark.slow
def test_a_cost_that_only_some_calls_have_is_seen():
    calls = itertools.count(1)

    def periodic():
        if next(calls) % 2000 == 0:
            time.sleep(0.5)
        return quick(100)

    (row,) = adbench.bench(lambda: slow(100), periodic).to_dict()["rows"]
    assert row["verdict"] in ("slower", "unsure")


def test_a_functions_own_error_reaches_the_caller_from_its_own_thread():
    def failing():
        raise KeyError(threading.current_thread().name)

    with pytest.raises(KeyError, match=threading.current_thread().name):
        adbench.bench(failing, failing)
