from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.advantages import AdvantageSettings, estimate_advantages

SETTINGS = AdvantageSettings()


def compute_contrasts(logs, settings=SETTINGS):
    """Return (decisions,), the advantage of action 1 over action 0 in the unit of the reward."""
    return estimate_advantages(logs, settings).lower_bounds @ [-1, 1] * logs.returns().std()


def test_advantages_recover_effect_that_depends_on_student(make_toy_logs):
    observations = np.random.default_rng(0).normal(size=(600, 3))
    effects = np.where(observations[:, [0]] > 0, [0, 0.6], [0.6, 0])
    logs = make_toy_logs(observations, effects, steps=3, noise=0.1)

    expected = (effects @ [-1, 1] / 3)[logs.episode_indices]
    assert np.abs(compute_contrasts(logs) - expected).mean() < 0.04


def test_advantages_recover_effect_that_depends_on_current_state(make_toy_logs):
    rng = np.random.default_rng(0)
    logs = make_toy_logs(np.zeros((600, 2)), [0, 0], steps=4, noise=0.1)
    states = rng.normal(size=2400)
    counts = logs.compute_lag_and_cumsum(logs.taken)[1]  # These rule out Bellman backups.
    rewards = logs.rewards.copy()
    rewards[logs.ends] += logs.sum_by_episode(0.2 * states * (logs.taken - 0.5))
    observations = np.column_stack([states, counts]).astype(np.float32)
    logs = replace(logs, observations=observations, rewards=rewards)

    assert np.abs(compute_contrasts(logs) - 0.2 * states).mean() < 0.04


def test_rollout_credits_action_that_prepares_a_better_one(make_toy_logs):
    """The four sequences earn 00: 0.6, 01: 0.6, 10: 1 and 11: -0.4."""
    logs = make_toy_logs(np.zeros((800, 1)), [0, 0], steps=2, noise=0.1)
    rewards = logs.rewards.copy()
    rewards[logs.ends] += np.array([[0.6, 0.6], [1, -0.4]])[logs.taken[::2], logs.taken[1::2]]
    logs = replace(logs, rewards=rewards)

    without_rollout = compute_contrasts(logs, replace(SETTINGS, max_rollout_cost=0))
    assert without_rollout[logs.starts] == pytest.approx(0.3 - 0.6, abs=0.06)
    assert compute_contrasts(logs)[logs.starts] == pytest.approx(1 - 0.6, abs=0.12)


def simulate_chain(student_count, rng):
    """Action 1 advances along a chain, and state 4 pays 1. Action 0 pays 0.04 and restarts."""
    rows, lengths = [], rng.integers(12, 17, student_count)
    for index, max_length in enumerate(lengths):
        state = 0
        for step in range(max_length):
            action = rng.integers(2)
            next_state = (state + 1) * action
            rows.append((state, action, (next_state == 4) + 0.04 * (1 - action)))
            if (state := next_state) == 4:
                lengths[index] = step + 1
                break
    states, actions, rewards = np.array(rows).T
    return Logs(
        features=("state",),
        actions=("restart", "advance"),
        students=np.arange(student_count).astype(str),
        lengths=lengths,
        observations=states[:, None].astype(np.float32),
        taken=actions.astype(int),
        rewards=rewards,
        propensities=np.full(len(rows), 0.5),
        behavior=np.full((len(rows), 2), 0.5),
        weights=np.ones(student_count),
    )


def test_bellman_backups_find_optimal_policy_of_chain():
    """The optimal policy collects 0.04 while there is time, and advances for the last steps."""
    logs = simulate_chain(600, np.random.default_rng(0))
    states, contrasts = logs.observations[:, 0], compute_contrasts(logs)

    assert contrasts[(states == 3) & (logs.steps > 11)].mean() > 0.7
    assert contrasts[(states == 0) & (logs.steps < 3)].mean() == pytest.approx(-0.04, abs=0.02)
    assert contrasts[(states == 0) & (logs.steps == 10)].mean() > 0.05
