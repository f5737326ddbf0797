"""The action probabilities of candidates in the logged states."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin import candidates
from policies import Always


def test_compute_targets_honors_available_actions(make_toy_logs):
    logs = make_toy_logs(np.zeros((2, 1)), [0, 0, 0], steps=1)
    logs = replace(logs, available=np.array([[True, True, True], [False, True, True]]))
    targets = candidates.compute_targets(candidates.bind({"a": Always("a")}, logs), logs)
    assert targets["a"].tolist() == [[1, 0, 0], [0, 0.5, 0.5]]


def test_compute_targets_rejects_batch_dependent_policy(make_toy_logs):
    def split_at_median(observations):
        return np.eye(2)[(observations[:, 0] > np.median(observations[:, 0])).astype(int)]

    split_at_median.actions = ("a", "b")
    logs = make_toy_logs(np.arange(40.0)[:, None], [0, 0])
    with pytest.raises(ValueError, match="that row alone"):
        candidates.compute_targets(candidates.bind({"median": split_at_median}, logs), logs)


def test_compute_targets_rejects_too_many_candidates(make_toy_logs):
    logs = make_toy_logs(np.zeros((2500, 1)), np.zeros(26))
    policies = {f"policy {index}": Always("a") for index in range(110)}
    with pytest.raises(ValueError, match="above the limit of 102"):
        candidates.compute_targets(candidates.bind(policies, logs), logs)
