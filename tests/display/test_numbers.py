import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strop.display.text import numbers


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0.75, 1, 0], "0.750 1.000 0.000"),
        ([0.00009], "0.000090"),
        ([0.8996, 0.9], "0.8996 0.9000"),
        ([0.5, 0.0004], "0.5000 0.0004"),
        ([1234.56, 80], "1,234.6 80.0"),
        ([0.3, 0.1 + 0.2, -1e-17], "0.300 0.300 0.000"),
        ([None, math.nan, 2], "none none 2.000"),
    ],
)
def test_figures_get_the_digits_that_they_need(values, shown):
    assert " ".join(numbers(*values)) == shown


@given(st.lists(st.integers(-(10**9), 10**9), unique=True, max_size=5), st.integers(0, 9))
def test_different_figures_never_read_alike_or_as_zero(wholes, places):
    values = [whole / 10**places for whole in wholes]
    read = [float(text.replace(",", "")) for text in numbers(*values)]
    assert len(set(read)) == len(values)
    assert [x == 0 for x in read] == [x == 0 for x in values]
