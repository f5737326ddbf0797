"""Estimates without sufficient overlap are marked as unsupported."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.estimators import ESTIMATORS, estimate, estimate_all

FAST_ESTIMATORS = {name: name for name in ESTIMATORS if name != "fqe-neural"}


def test_support_requires_model_when_no_episode_matches(make_logs, make_constant_target):
    rng = np.random.default_rng(0)
    rewards = np.outer(rng.normal(1, 0.1, 200), np.eye(12)[-1])
    logs = make_logs(rng.integers(3, size=(200, 12)), rewards, np.full(3, 1 / 3))
    actual = estimate_all(logs, {"a": make_constant_target(logs, 1, 0, 0)}, FAST_ESTIMATORS)

    for name in ("is", "wis", "pdis", "wpdis"):
        assert (
            str(actual[name]["a"]) == "no value (unsupported: no logged episode matches the policy)"
        )
    for name in ("dr", "wdr", "magic"):
        assert (actual[name]["a"].supported, actual[name]["a"].low) == (False, None)
    for name in ("fqe", "dualdice"):
        assert actual[name]["a"].supported
        assert actual[name]["a"].low < 1 < actual[name]["a"].high


@pytest.mark.parametrize("name", ESTIMATORS)
def test_support_rejects_actions_with_zero_propensity(make_logs, make_constant_target, name):
    rng = np.random.default_rng(0)
    logs = make_logs(rng.integers(2, size=(200, 2)), rng.normal(size=(200, 2)), [0.5, 0.5, 0])
    targets = {
        "never": make_constant_target(logs, 0, 0, 1),
        "partly": make_constant_target(logs, 0.4, 0.3, 0.3),
    }
    never, partly = estimate(logs, targets, name).values()
    assert (never.value, never.supported) == (None, False)
    assert (partly.low, partly.supported) == (None, False)


@pytest.mark.parametrize("name", FAST_ESTIMATORS)
def test_support_accepts_only_behavior_policy_with_unit_propensities(
    make_logs, make_constant_target, name
):
    rng = np.random.default_rng(0)
    logs = make_logs(rng.integers(2, size=(200, 2)), rng.normal(size=(200, 2)), [0.5, 0.5])
    logs = replace(logs, propensities=np.ones(400))
    actual = estimate(
        logs, {"behavior": np.eye(2)[logs.taken], "a": make_constant_target(logs, 1, 0)}, name
    )
    assert (actual["behavior"].supported, actual["a"].supported) == (True, False)


def test_episode_support_rejects_low_mean_weight(make_logs, make_constant_target):
    lengths = np.repeat([1, 30], 200)
    actions = np.random.default_rng(0).integers(2, size=lengths.sum())
    logs = make_logs(actions, np.ones(len(actions)), [0.5, 0.5], lengths=lengths)
    actual = estimate(logs, {"a": make_constant_target(logs, 1, 0)}, "wis")["a"]
    assert (actual.value, actual.supported, actual.low) == (pytest.approx(1), False, None)


@pytest.mark.parametrize("name", ["fqe", "dualdice"])
@pytest.mark.parametrize("step_count", [5, 20])
def test_model_support_rejects_unobserved_state_action_pairs(
    make_logs, make_constant_target, name, step_count
):
    actions = (np.random.default_rng(0).random((400, step_count)) < 0.1).astype(int)
    rewards = np.outer(actions.sum(axis=1), np.eye(step_count)[-1])
    logs = make_logs(actions, rewards, [0.9, 0.1], observations=actions.cumsum(axis=1) - actions)
    targets = {
        "rare": make_constant_target(logs, 0, 1),
        "frequent": make_constant_target(logs, 1, 0),
    }
    rare, frequent = estimate(logs, targets, name).values()
    assert (rare.supported, rare.low) == (False, None) and "paths" in rare.diagnostic
    assert "paths" not in frequent.diagnostic
    assert frequent.supported or name == "dualdice"  # Its fixed penalty biases it on these logs.


def test_model_support_rejects_value_outside_reward_range(make_logs, make_constant_target):
    rng = np.random.default_rng(0)
    actions = (rng.random((400, 20)) < 0.1).astype(int)
    states = actions.cumsum(axis=1) - actions + rng.normal(size=(400, 1))
    rewards = np.outer(states[:, -1], np.eye(20)[-1])
    logs = make_logs(actions, rewards, [0.9, 0.1], observations=states)
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, "fqe")["b"]
    assert actual.value > rewards.max()
    assert (actual.supported, actual.low) == (False, None)
