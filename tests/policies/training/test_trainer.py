from collections import deque
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from policies.training import Episodes, online, train_offline_dqn


def train_network(trainer):
    return deque(trainer(np.random.default_rng(0)), maxlen=1)[0].network


def compute_accuracy(network, observations):
    return np.mean(network(observations).argmax(axis=1) == (observations[:, 0] > 0))


def test_online_learns_optimal_policy(sign_env, logged_episodes):
    network = train_network(partial(online, sign_env, cohort=32, steps=20))
    assert compute_accuracy(network, logged_episodes.observations) == 1


def test_train_offline_dqn_handles_missing_values_and_censored_episodes(logged_episodes):
    """Zero-weight episodes have negated rewards, which would invert the policy if sampled."""
    has_outcome = np.arange(len(logged_episodes.lengths)) % 2
    observations = np.column_stack(
        [logged_episodes.observations, np.full(len(logged_episodes.action_indices), np.nan)]
    )
    observations[::7, 1] = np.nan
    rewards = np.where(
        np.repeat(has_outcome, logged_episodes.lengths),
        logged_episodes.rewards,
        -5 * logged_episodes.rewards,
    )
    episodes = replace(
        logged_episodes, observations=observations, rewards=rewards, weights=2.0 * has_outcome
    )

    assert (
        compute_accuracy(train_network(partial(train_offline_dqn, episodes, 2)), observations) == 1
    )


def test_train_offline_dqn_prefers_larger_delayed_reward():
    """Action 0 has immediate reward 1; action 1 leads to a state where action 0 has reward 5."""
    first_actions, second_actions = np.random.default_rng(0).integers(2, size=(2, 300))
    observations = np.column_stack(
        [0 * first_actions, 0 * first_actions, 1 + 0 * first_actions, first_actions]
    ).reshape(-1, 2)
    action_indices = np.column_stack([first_actions, second_actions]).ravel()
    rewards = np.column_stack(
        [1 - first_actions, first_actions * np.where(second_actions, -5, 5)]
    ).ravel()
    episodes = Episodes(
        observations.astype(float), action_indices, rewards, np.full(300, 2), np.ones(300)
    )

    network = train_network(partial(train_offline_dqn, episodes, 2))

    assert network(np.array([[0, 0], [1, 1]])).argmax(axis=1).tolist() == [1, 0]


def test_train_offline_dqn_learns_from_long_episodes_with_dense_rewards():
    rng = np.random.default_rng(0)
    observations, action_indices = rng.normal(size=(12_000, 5)), rng.integers(2, size=12_000)
    rewards = 1.0 * (action_indices == (observations[:, 0] > 0))
    episodes = Episodes(observations, action_indices, rewards, np.full(30, 400), np.ones(30))

    assert (
        compute_accuracy(train_network(partial(train_offline_dqn, episodes, 2)), observations)
        > 0.95
    )


def test_online_rejects_continuous_action_space():
    with pytest.raises(ValueError, match="Discrete actions"):
        train_network(partial(online, DummyVecEnv([lambda: gym.make("Pendulum-v1")])))
