"""A replay buffer of complete episodes, with precomputed n-step returns."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from policies.training.episodes import Episodes
from policies.training.settings import DQN_SETTINGS


def compute_n_step_returns(
    rewards: NDArray, lengths: NDArray, weights: NDArray, n: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Compute r_t + ... + r_{t+n-1} + φ(t + n) - φ(t), undiscounted and truncated at termination.

    φ(t) is the mean return-to-go at step t, and 0 after termination. Potential-based shaping (Ng,
    Harada and Russell, 1999) preserves the optimal actions, and this φ keeps every target near 0.

    Args:
        rewards: (decisions,), reward after each decision.
        lengths: (episodes,), decisions in each episode.
        weights: (episodes,), sample weights in φ.
        n: Rewards to sum before bootstrapping from the target network.

    Returns:
        Three (decisions,) arrays: the n-step return, the row index to bootstrap from, and whether
        the episode terminates within n steps.
    """
    rows = np.arange(len(rewards))
    stops = np.repeat(np.cumsum(lengths), lengths)
    steps = rows - (stops - np.repeat(lengths, lengths))
    cumulative_rewards = np.concatenate([[0], np.cumsum(rewards, dtype=float)])
    returns_to_go = cumulative_rewards[stops] - cumulative_rewards[rows]
    row_weights = np.repeat(weights, lengths)
    step_weights = np.bincount(steps, row_weights).clip(1e-12)
    potential = np.bincount(steps, row_weights * returns_to_go) / step_weights
    shaped_returns = returns_to_go - potential[steps]
    dones = rows + n >= stops
    next_indices = np.where(dones, rows, rows + n)
    return shaped_returns - np.where(dones, 0, shaped_returns[next_indices]), next_indices, dones


class ReplayBuffer:
    """The buffer that `DQN.train` samples from.

    Args:
        episodes: The transitions. Each is sampled in proportion to its episode's weight.
        rng: Generator for the batches.
    """

    def __init__(self, episodes: Episodes, rng: np.random.Generator) -> None:
        steps_per_reward = episodes.lengths.mean() / episodes.rewards_per_episode
        n = math.ceil(steps_per_reward / DQN_SETTINGS.backups_per_reward)
        returns, self.next_indices, dones = compute_n_step_returns(
            episodes.rewards, episodes.lengths, episodes.weights, n
        )
        self.observations = episodes.observations
        self.action_indices = episodes.action_indices.astype(np.int64)[:, None]
        self.returns = returns.astype(np.float32)[:, None]
        self.dones = dones.astype(np.float32)[:, None]
        row_weights = np.repeat(episodes.weights, episodes.lengths)
        self.cumulative_weights = np.cumsum(row_weights, dtype=float)
        self.rng = rng

    def sample(self, batch_size: int, env: None = None) -> ReplayBufferSamples:
        """Sample `batch_size` transitions with replacement. SB3 passes `env`, which is unused."""
        uniform_samples = self.rng.uniform(0, self.cumulative_weights[-1], batch_size)
        rows = self.cumulative_weights.searchsorted(uniform_samples, side="right")
        return ReplayBufferSamples(
            observations=torch.from_numpy(self.observations[rows]),
            actions=torch.from_numpy(self.action_indices[rows]),
            next_observations=torch.from_numpy(self.observations[self.next_indices[rows]]),
            dones=torch.from_numpy(self.dones[rows]),
            rewards=torch.from_numpy(self.returns[rows]),
        )
