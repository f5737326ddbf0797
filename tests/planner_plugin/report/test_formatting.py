import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin.findings import (
    Gain,
    Trait,
)
from planner_plugin.report.formatting import Axis, format_number, format_percent, format_trait_means


@given(st.floats(-1e12, 1e12).filter(lambda value: abs(value) > 1e-200), st.integers(-3, 6))
def test_format_number_preserves_sign(value, decimals):
    parsed = float(format_number(value, decimals).replace("−", "-").replace(",", ""))
    assert parsed != 0
    assert (parsed > 0) == (value > 0)


def test_format_percent_reserves_0_and_100_for_exact_values():
    fractions = [0, 0.001, 0.5, 0.999, 1 - 1e-9]
    assert list(map(format_percent, fractions)) == ["0%", "under 1%", "50%", "over 99%", "100%"]


@given(st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 9)), min_size=3, max_size=3))
def test_axis_contains_zero_and_interval(values):
    low, gain, high = sorted(values)
    axis = Axis.from_gains([Gain(gain=gain, low=low, high=high)])
    assert 0 in axis.ticks
    assert 2 <= len(axis.ticks) <= 6
    assert all(axis.start < value < axis.stop for value in [*values, *axis.ticks])


@pytest.mark.parametrize(
    ("feature", "expected"), [("school=north", ["0%", "46%"]), ("hints", ["0", "0.464"])]
)
def test_format_trait_means_formats_percentages_and_drops_round_off(feature, expected):
    assert (
        format_trait_means(Trait(feature=feature, mean=-2.2e-16, overall=0.464, deviations=-1))
        == expected
    )
