"""Numerical range of the importance sampling estimators."""

import numpy as np
import pytest


def test_importance_sampling_handles_weight_overflow_and_underflow(
    estimate_value, make_logs, make_constant_target
):
    logs = make_logs(np.zeros((3, 700), int), np.eye(700)[[-1] * 3] * [[1], [2], [3]], [0.1, 0.9])
    for target in (make_constant_target(logs, 1, 0), make_constant_target(logs, 0.01, 0.99)):
        assert estimate_value(logs, target, "wis") == pytest.approx(2)
        assert estimate_value(logs, target, "is") is None
