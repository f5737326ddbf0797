from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from planner_plugin.effects.blips.basis import Basis
from planner_plugin.effects.blips.rollout import ActionHistoryModel
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings


def test_basis_matches_enumeration(make_toy_logs):
    """Over all paths, centered features have mean 0, and importance weights give expectations."""
    behavior, target = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.7])
    paths = np.array(list(product(range(3), repeat=3)))
    logs = make_toy_logs(np.zeros((27, 1)), [0, 0, 0], 3, behavior=behavior)
    logs = replace(logs, taken=paths.ravel())
    targets = {"target": np.tile(target, (81, 1)), "logged": logs.behavior}
    basis = Basis.from_problem(Problem.from_logs(logs, targets, 1.0, EffectSettings()))
    probabilities = behavior[paths].prod(axis=1)
    ratios = (target / behavior)[logs.taken, None]

    totals = logs.sum_by_episode(basis.centered_features)
    assert probabilities @ totals == pytest.approx(0, abs=1e-7)
    assert probabilities @ logs.sum_by_episode(ratios * basis.centered_features) == pytest.approx(
        probabilities @ basis.logged_expectations[:, 0], abs=1e-7
    )


def test_roll_out_policies_follows_alternating_policy(make_toy_logs):
    logs = make_toy_logs(np.zeros((2000, 1)), [0, 0], 6)
    alternating = np.eye(2)[np.where(logs.steps == 0, 0, 1 - np.roll(logs.taken, 1))]

    paths = ActionHistoryModel.fit(logs, alternating[:, None]).roll_out_policies()[:, 0]

    assert paths == pytest.approx(np.eye(2)[logs.steps % 2], abs=0.1)
