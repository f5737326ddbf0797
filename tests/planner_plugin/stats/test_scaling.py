import numpy as np
import pytest

from planner_plugin.stats.scaling import compute_moments


def test_compute_moments_ignores_missing_values():
    nan = np.nan
    observations = np.array([[1, 7, nan], [nan, 7, nan], [5, nan, nan], [np.inf, 7, nan]], "f4")

    means, stds = compute_moments(observations)

    assert means == pytest.approx([3, 7, 0])
    assert stds == pytest.approx([2, 1, 1])
