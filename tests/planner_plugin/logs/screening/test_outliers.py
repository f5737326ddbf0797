"""Detection of missing-value codes and unit errors among the rewards."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs
from planner_plugin.logs.screening.outliers import find_isolated_values, find_sentinels


def build_columns(rewards):
    students = np.arange(len(rewards))
    return {"student": students, "action": students % 2, "reward": rewards}


@pytest.mark.parametrize(("value", "count"), [(85, 1), (-999, 1), (-99, 150)])
def test_read_logs_rejects_implausible_reward_unless_declared(value, count):
    rewards = np.random.default_rng(0).random(500)
    rewards[40 : 40 + count] = value
    with pytest.raises(ValueError, match=rf"row 4\d, column 'reward': {value} is far"):
        read_logs(build_columns(rewards))
    assert read_logs(build_columns(rewards), max_score=abs(value)).rewards[40] == value


def test_read_logs_rejects_semesters_in_different_units():
    rewards = np.random.default_rng(0).random((2, 100))
    with pytest.raises(ValueError, match="different units"):
        read_logs([build_columns(rewards[0]), build_columns(100 * rewards[1])])


def test_outlier_checks_accept_skewed_and_rare_outcomes():
    rng = np.random.default_rng(0)
    for _ in range(50):
        binary = 100.0 * (rng.random(600) < 0.01)
        for values in (rng.lognormal(0, 1, 600), rng.lognormal(0, 2, 600).round(), binary):
            assert not (find_isolated_values(values) | find_sentinels(values)).any()
