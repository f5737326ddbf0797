from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.paper.augmentation import synthesize_episodes


def estimate_action_effect(logs):
    return np.polyfit(logs.sum_by_episode(logs.taken) / logs.lengths, logs.returns(), 1)[0]


def test_synthesize_episodes_matches_held_out_moments(make_two_type_logs):
    training, held_out = (
        make_two_type_logs(1200, step_count=3, seed=seed).subset(np.arange(1200) % 4 > 0)
        for seed in (0, 1)
    )

    synthetic = synthesize_episodes(training, episode_count=3000)

    synthetic_states, real_states = (
        logs.pad_episodes(logs.observations) for logs in (synthetic, held_out)
    )
    assert synthetic_states.mean(axis=0) == pytest.approx(real_states.mean(axis=0), abs=0.06)
    assert synthetic_states.std(axis=0) == pytest.approx(real_states.std(axis=0), abs=0.06)
    assert synthetic.mean_return == pytest.approx(held_out.mean_return, abs=0.06)
    assert synthetic.returns().std() == pytest.approx(held_out.returns().std(), rel=0.15)
    assert estimate_action_effect(synthetic) == pytest.approx(
        estimate_action_effect(held_out), rel=0.2
    )
    assert not synthetic.pad_episodes(synthetic.rewards)[:, :-1].any()


def test_synthesize_episodes_samples_and_records_behavior_policy(make_logs):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(300, 2, 1))
    probability = np.where(states[..., 0] > 0, 0.9, 0.2)
    action_indices = (rng.random(probability.shape) < probability).astype(int)
    logs = make_logs(
        states, action_indices, states[..., 0], np.stack([1 - probability, probability], axis=-1)
    )

    synthetic = synthesize_episodes(
        replace(logs, columns={"own_b": probability.ravel()}), episode_count=2000
    )

    is_positive = synthetic.observations[:, 0] > 0
    assert np.mean(synthetic.behavior[:, 1] == np.where(is_positive, 0.9, 0.2)) > 0.98
    assert [
        synthetic.taken[is_positive].mean(),
        synthetic.taken[~is_positive].mean(),
    ] == pytest.approx([0.9, 0.2], abs=0.04)
    assert synthetic.propensities == pytest.approx(
        synthetic.behavior[np.arange(4000), synthetic.taken]
    )
    assert synthetic.columns["own_b"] == pytest.approx(synthetic.behavior[:, 1])


def test_synthesize_episodes_is_seeded_and_ignores_censored_episodes(make_two_type_logs):
    logs = replace(make_two_type_logs(40), weights=(np.arange(40) < 30).astype(float))
    corrupted = replace(logs, rewards=np.where(logs.episode_indices < 30, logs.rewards, 99))

    assert np.array_equal(
        synthesize_episodes(logs, 1).rewards, synthesize_episodes(corrupted, 1).rewards
    )
    assert not np.array_equal(
        synthesize_episodes(logs, 1).rewards, synthesize_episodes(logs, 2).rewards
    )
