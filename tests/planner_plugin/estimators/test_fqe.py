"""Values, intervals, cross-fitting and density ratios of fitted Q evaluation."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.estimators import Task, estimate
from planner_plugin.estimators.fqe import LinearQ, cross_fit_q, estimate_fqe


@pytest.mark.parametrize("name", ["fqe", "fqe-neural"])
def test_fqe_averages_over_stochastic_policy(estimate_value, make_logs, make_constant_target, name):
    actions = np.tile([[0], [1], [2]], (1000, 1))
    logs = make_logs(actions, actions == 0, np.full(3, 1 / 3))
    assert estimate_value(logs, make_constant_target(logs, 0.4, 0.3, 0.3), name) == pytest.approx(
        0.4, abs=0.02
    )


def test_fqe_fits_step_dependent_q_values(estimate_value, make_logs):
    actions = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (2, 1))
    rewards = np.column_stack([1.0 * (actions[:, 0] == 0), 2.0 * (actions[:, 1] == 1)])
    logs = make_logs(actions, rewards, [0.5, 0.5])
    assert estimate_value(logs, np.eye(2)[logs.steps], "fqe", gamma=0.5) == pytest.approx(
        1 + 0.5 * 2
    )
    assert estimate_value(logs, np.eye(2)[1 - logs.steps], "fqe") == pytest.approx(0, abs=1e-6)


def test_cross_fit_q_excludes_held_out_rewards(wide_logs, make_constant_target):
    changed = replace(wide_logs, rewards=wide_logs.rewards + 50 * (wide_logs.episode_indices == 0))
    before, after = (
        cross_fit_q(Task.from_logs(logs, {"target": make_constant_target(wide_logs, 0, 1)}, 1, 0))
        for logs in (wide_logs, changed)
    )
    np.testing.assert_allclose(
        before[wide_logs.episode_indices == 0], after[wide_logs.episode_indices == 0]
    )
    assert not np.allclose(before, after)


def test_linear_q_density_ratios_match_enumeration(mdp):
    states, actions, probabilities = mdp.enumerate_trajectories(mdp.behavior)
    logs = mdp.build_logs(states, actions, weights=probabilities)
    task = Task.from_logs(logs, mdp.compute_targets(logs), mdp.gamma, 0)
    ratios = (
        LinearQ.fit(task, logs.weights, penalty=1e-9).density_ratios[:, 0].reshape(states.shape)
    )

    for step, pairs in enumerate((2 * states + actions).T):
        expected = np.bincount(pairs, mdp.enumerate_trajectories(mdp.stochastic)[2]) / np.bincount(
            pairs, probabilities
        )
        np.testing.assert_allclose(ratios[:, step], expected[pairs], rtol=1e-6)


def test_fqe_interval_includes_fitting_error_with_constant_initial_state(
    make_logs, make_constant_target
):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(800, 1))
    logs = make_logs(actions, actions + rng.normal(size=(800, 1)), [0.5, 0.5])
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, "fqe")["b"]
    assert actual.high - actual.low == pytest.approx(2 * 1.96 / np.sqrt(400), rel=0.15)


def test_fqe_interval_covers_bias_under_mild_partial_observability(make_logs, make_constant_target):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(4000, 5))
    rewards = np.outer(actions.sum(axis=1) + rng.normal(0, 15, 4000), [0, 0, 0, 0, 1])
    logs = make_logs(actions, rewards, [0.5, 0.5])
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, "fqe")["b"]
    assert actual.value == pytest.approx(3, abs=0.7)  # Q captures only the last action.
    assert actual.low < 5 < actual.high


def test_fqe_resamples_match_refitting(mdp):
    logs = mdp.sample_logs(1000)
    task = Task.from_logs(logs, mdp.compute_targets(logs), mdp.gamma, 0)
    (sample_weights,) = task.generate_resamples(10, np.random.default_rng(0))
    repeated = (
        np.repeat(np.arange(1000), (row * 1000).round().astype(int)) for row in sample_weights
    )
    samples = map(logs.subset, repeated)
    refitted = np.array(
        [
            estimate_fqe(Task.from_logs(s, mdp.compute_targets(s), mdp.gamma, 0)).values
            for s in samples
        ]
    )
    errors = estimate_fqe(task).resampled(sample_weights) - refitted
    assert (np.sqrt((errors**2).mean(axis=0)) < 0.25 * refitted.std(axis=0)).all()
