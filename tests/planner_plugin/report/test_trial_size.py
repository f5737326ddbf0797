import pytest
from scipy import stats

from planner_plugin.report.trial_size import compute_trial_size


@pytest.mark.parametrize(("gain", "moved_fraction"), [(0.2, 1), (0.05, 0.25)])
def test_compute_trial_size_gives_a_t_test_80_percent_power(gain, moved_fraction):
    arm_size = compute_trial_size(gain, 1.5, moved_fraction) * moved_fraction / 2
    noncentrality = gain / moved_fraction / (1.5 * (2 / arm_size) ** 0.5)
    critical_value = stats.t.isf(0.025, 2 * arm_size - 2)

    power = stats.nct.sf(critical_value, 2 * arm_size - 2, noncentrality)
    assert power == pytest.approx(0.8, abs=0.02)
