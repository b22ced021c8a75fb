import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from adbench.judge import student

FREEDOM = st.floats(1, 5000)


@given(FREEDOM, st.floats(0, 1e4))
def test_the_tail_is_that_of_scipy(freedom, t):
    expected = stats.t.sf(t, freedom)
    assert student.tail(freedom, t) == pytest.approx(expected, rel=1e-7, abs=1e-250)


@given(FREEDOM, st.floats(-12, -0.5))
def test_a_critical_value_is_that_of_scipy(freedom, exponent):
    expected = stats.t.isf(10**exponent, freedom)
    assert student.critical_value(freedom, 10**exponent) == pytest.approx(expected, rel=1e-6)
