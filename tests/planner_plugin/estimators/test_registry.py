"""Point estimates of all estimators, against SCOPE-RL, enumeration and reference sums."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin.estimators import ESTIMATORS, Task, estimate, estimate_all
from planner_plugin.estimators.fqe import compute_initial_values

FAST_ESTIMATORS = {name: name for name in ESTIMATORS if name != "fqe-neural"}
SCOPE_RL_NAMES = {
    "is": "TIS",
    "wis": "SNTIS",
    "pdis": "PDIS",
    "wpdis": "SNPDIS",
    "dr": "DR",
    "wdr": "SNDR",
}


def bind_q_values(name, q):
    return partial(ESTIMATORS[name], model=lambda _: q[:, None]) if "dr" in name else name


def test_estimators_match_scope_rl(estimate_value, shared, make_logs):
    oracle = json.loads((shared / "data" / "estimator_oracle.json").read_text())
    logs = make_logs(oracle["actions"], oracle["rewards"], np.full(3, 1 / 3))
    logs = replace(logs, propensities=np.ravel(oracle["behavior_prob"]))
    target, q = (np.reshape(oracle[key], (-1, 3)) for key in ("target_probs", "q_values"))

    for name, peer_name in SCOPE_RL_NAMES.items():
        actual = estimate_value(logs, target, bind_q_values(name, q), gamma=oracle["gamma"])
        assert actual == pytest.approx(oracle["expected"][peer_name], abs=1e-8), name
    direct = compute_initial_values(
        Task.from_logs(logs, {"target": target}, 1, 0), q[:, None]
    ).mean()
    assert direct == pytest.approx(oracle["expected"]["DM"], abs=1e-8)


@pytest.mark.parametrize("name", [*SCOPE_RL_NAMES, "fqe"])
def test_estimators_recover_true_value_on_enumerated_trajectories(estimate_value, mdp, name):
    states, actions, probabilities = mdp.enumerate_trajectories(mdp.behavior)
    logs = mdp.build_logs(states, actions, weights=probabilities / probabilities.mean())
    misspecified_q = np.sin(logs.observations + np.arange(2))

    for policy, target in mdp.compute_targets(logs).items():
        actual = estimate_value(logs, target, bind_q_values(name, misspecified_q), gamma=mdp.gamma)
        assert actual == pytest.approx(
            mdp.compute_value(getattr(mdp, policy)), abs=0.02 * (name == "fqe") + 1e-12
        )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_converge_to_true_value(mdp, name):
    logs = mdp.sample_logs(20_000)
    for policy, actual in estimate(
        logs, mdp.compute_targets(logs), name, gamma=mdp.gamma, draws=0
    ).items():
        assert actual.supported
        tolerance = 0.08 if name in ("is", "pdis") else 0.03
        assert actual.value == pytest.approx(mdp.compute_value(getattr(mdp, policy)), abs=tolerance)


def compute_reference_value(name, episodes, gamma):
    """Compute the published sums on episodes of (ρ, r, Q, V) padded with an absorbing state."""
    step_count = max(map(len, episodes))
    padded = np.array([[*e, *[(1, 0, 0, 0)] * (step_count - len(e))] for e in episodes])
    ratios, rewards, q, v = padded.transpose(2, 0, 1)
    weights = np.column_stack([np.ones(len(ratios)), ratios.cumprod(axis=1)])
    weights /= weights.sum(axis=0) if name.startswith("w") else len(ratios)
    terms = {
        "is": weights[:, -1:] * rewards,
        "pdis": weights[:, 1:] * rewards,
        "dr": weights[:, 1:] * (rewards - q) + weights[:, :-1] * v,
    }
    return (terms[name.removeprefix("w")] * gamma ** np.arange(step_count)).sum()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.floats(0.1, 1), st.integers(0, 99))
def test_estimators_match_reference_on_ragged_episodes(
    estimate_value, make_logs, lengths, gamma, seed
):
    rng, row_count = np.random.default_rng(seed), sum(lengths)
    behavior, target = rng.dirichlet([3, 3, 3], (2, row_count))
    q = rng.normal(size=(row_count, 3))
    logs = make_logs(
        rng.integers(3, size=row_count), rng.normal(size=row_count), behavior, lengths=lengths
    )
    logged_indices = np.arange(row_count), logs.taken
    decisions = np.column_stack(
        [
            target[logged_indices] / behavior[logged_indices],
            logs.rewards,
            q[logged_indices],
            (target * q).sum(1),
        ]
    )

    for name in SCOPE_RL_NAMES:
        expected = compute_reference_value(name, np.split(decisions, logs.starts[1:]), gamma)
        assert estimate_value(logs, target, bind_q_values(name, q), gamma=gamma) == pytest.approx(
            expected
        )


@pytest.mark.parametrize("step_count", [400, 700])
def test_estimators_return_mean_for_behavior_policy_on_long_episodes(make_logs, step_count):
    rng = np.random.default_rng(0)
    rewards = np.zeros((20, step_count))
    rewards[:, -1] = rng.normal(1, 0.2, 20)
    logs = make_logs(rng.integers(3, size=(20, step_count)), rewards, np.full(3, 1 / 3))

    actual = estimate_all(logs, {"same": logs.behavior}, FAST_ESTIMATORS)
    for name, estimates in actual.items():
        same, exact = estimates["same"], name.endswith("is")
        assert same.value == pytest.approx(logs.mean_return, abs=1e-12 if exact else 0.05), name
        assert same.supported
        assert same.low < logs.mean_return < same.high


@pytest.mark.parametrize("name", FAST_ESTIMATORS)
def test_estimators_evaluate_behavior_policy_from_propensities_alone(estimate_value, mdp, name):
    logs = mdp.sample_logs(200)
    estimated_logs = replace(logs, behavior=np.full_like(logs.behavior, 0.5))
    actual = estimate_value(estimated_logs, estimated_logs.behavior, name)
    assert actual == pytest.approx(logs.mean_return, abs=0.02 if name == "magic" else 1e-9)


@pytest.mark.parametrize("name", FAST_ESTIMATORS)
def test_estimators_correct_for_censoring(estimate_value, make_logs, make_constant_target, name):
    rng = np.random.default_rng(0)
    ability, actions = rng.integers(2, size=(2, 8000, 1))
    retention_probabilities = np.where(ability | actions, 1, 0.25)[:, 0]
    has_outcome = rng.random(8000) < retention_probabilities
    rewards = ability * has_outcome[:, None]
    logs = make_logs(
        actions,
        rewards,
        [0.5, 0.5],
        observations=ability,
        weights=has_outcome / retention_probabilities,
    )
    assert estimate_value(logs, make_constant_target(logs, 1, 0), name) == pytest.approx(
        0.5, abs=0.04
    )


@pytest.mark.parametrize("name", ["fqe", "fqe-neural", "dualdice", "wdr"])
def test_estimators_are_equivariant_to_feature_and_reward_scale(
    estimate_value, wide_logs, make_constant_target, name
):
    target = make_constant_target(wide_logs, 0.2, 0.8)
    wide_logs = replace(wide_logs, observations=wide_logs.filled)  # Imputed values are rounded.
    scales = np.resize(np.float32([1000, 1, 0.001]), 117)
    scaled = replace(
        wide_logs,
        observations=(wide_logs.observations + 5) * scales,
        rewards=wide_logs.rewards * 100,
    )
    assert estimate_value(scaled, target, name) == pytest.approx(
        100 * estimate_value(wide_logs, target, name), rel=1e-3
    )
