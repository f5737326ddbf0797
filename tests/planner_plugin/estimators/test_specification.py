"""The specification test rejects wrong Q-functions, and seldom a correct one."""

import numpy as np
import pytest

from planner_plugin.estimators import estimate


def sample_interaction_logs(make_logs, interaction, seed=0):
    """Action b raises x. The reward is x, plus `interaction` times a nonlinear term of x and y."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(500, 4))
    x = rng.normal(size=(500, 1)) + 0.3 * (actions.cumsum(axis=1) - actions)
    y = rng.normal(size=(500, 4))
    rewards = x + interaction * np.sign(x * y) + rng.normal(size=(500, 4))
    return make_logs(actions, rewards, [0.5, 0.5], observations=np.stack([x, y, x + y], axis=-1))


@pytest.mark.parametrize("name", ["fqe", "dualdice"])
def test_estimate_rejects_misspecified_model(make_logs, make_constant_target, name):
    logs = sample_interaction_logs(make_logs, interaction=3)
    targets = {"b": make_constant_target(logs, 0, 1), "logged": logs.behavior}
    actual, logged = estimate(logs, targets, name).values()
    assert (actual.supported, actual.low) == (False, None)
    assert "misspecified" in actual.diagnostic
    assert logged.supported


def test_estimate_accepts_correct_model(make_logs, make_constant_target):
    for seed in range(10):
        logs = sample_interaction_logs(make_logs, interaction=0, seed=seed)
        targets = {"b": make_constant_target(logs, 0, 1)}
        assert estimate(logs, targets, "fqe", draws=0)["b"].supported


@pytest.mark.parametrize("name", ["fqe", "dualdice"])
def test_estimate_rejects_states_that_hide_earlier_actions(make_logs, make_constant_target, name):
    actions = np.random.default_rng(0).integers(2, size=(1000, 5))
    logs = make_logs(actions, np.outer(actions.sum(axis=1), [0, 0, 0, 0, 1]), [0.5, 0.5])
    assert not estimate(logs, {"b": make_constant_target(logs, 0, 1)}, name)["b"].supported
