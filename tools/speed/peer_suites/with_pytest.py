"""The cases for pytest-benchmark."""

from typing import Any

import cases
import pytest


@pytest.mark.parametrize("name", cases.WORK)
def test_layer(benchmark: Any, name: str) -> None:
    call = cases.build(name)
    assert benchmark(call) is not None
    cases.time_by_hand(name, call)
