"""Training data: complete episodes, from a log or collected in a VecEnv."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv

from policies.network import Scaling
from policies.training.settings import DQN_SETTINGS

MAX_EPISODE_LENGTH = 10_000


@dataclass(frozen=True, eq=False)
class Episodes:
    """Variable-length episodes, concatenated along the decision axis.

    Attributes:
        observations: (decisions, features), the state before each decision. NaN is a missing value.
        action_indices: (decisions,), index of the action taken.
        rewards: (decisions,), reward after each decision.
        lengths: (episodes,), decisions in each episode.
        weights: (episodes,), sample weights: 0 for an episode without an outcome.
    """

    observations: NDArray
    action_indices: NDArray
    rewards: NDArray
    lengths: NDArray
    weights: NDArray

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the episodes of all `batches`, in order."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in names))

    @property
    def rewards_per_episode(self) -> float:
        """The mean number of nonzero rewards in an episode, and at least 1."""
        return max(float(np.count_nonzero(self.rewards) / len(self.lengths)), 1)

    def compute_returns(self) -> NDArray:
        """Return the undiscounted return of each episode that has a positive weight."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.add.reduceat(self.rewards, starts)[self.weights > 0]

    def fit_scaling(self) -> Scaling:
        """Return the scaling of each feature to mean 0 and std 1, ignoring missing values."""
        is_observed = ~np.isnan(self.observations)
        counts = np.maximum(is_observed.sum(axis=0), 1)
        mean = self.observations.sum(axis=0, where=is_observed, dtype=float) / counts
        std = np.sqrt(((self.observations - mean) ** 2).sum(axis=0, where=is_observed) / counts)
        return Scaling(mean, np.where(std > 1e-6 * np.abs(mean), std, 1), DQN_SETTINGS.max_z_score)


def collect_episodes(env: VecEnv, select_actions: Callable[[NDArray], NDArray]) -> Episodes:
    """Collect one complete episode from each sub-environment.

    Args:
        env: The vectorized environment. It is reset first.
        select_actions: Maps (envs, features) observations to (envs,) action indices.

    Returns:
        `env.num_envs` episodes, each with weight 1.

    Raises:
        ValueError: If an episode exceeds `MAX_EPISODE_LENGTH` steps.
    """
    steps: list[tuple[NDArray, ...]] = []
    observations = np.asarray(env.reset())
    is_active = np.ones(env.num_envs, bool)
    while is_active.any():
        if len(steps) == MAX_EPISODE_LENGTH:
            raise ValueError(
                f"An episode of env has not ended after {MAX_EPISODE_LENGTH:,} steps. "
                "Add a time limit, such as gymnasium.wrappers.TimeLimit."
            )
        actions = select_actions(observations)
        next_observations, rewards, dones, _ = env.step(actions)
        steps.append((is_active, observations, actions, rewards))
        is_active, observations = is_active & ~dones, np.array(next_observations)
    mask, *arrays = (np.stack(values, axis=1) for values in zip(*steps, strict=True))
    observations, actions, rewards = (array[mask] for array in arrays)
    return Episodes(observations, actions, rewards, mask.sum(axis=1), np.ones(env.num_envs))


def sample_training_mask(fingerprints: NDArray, fraction: float, seed: int) -> NDArray:
    """Sample the training set, independently of the row order of the log.

    Args:
        fingerprints: (students,), hash of each student's episode.
        fraction: Fraction of the distinct fingerprints to select, in (0, 1].
        seed: Seed of the sample.

    Returns:
        (students,), True for the students in the training set.
    """
    if not 0 < fraction <= 1:
        raise ValueError(f"The training share must be above 0 and at most 1, got {fraction}.")
    shuffled = np.random.default_rng(seed).permutation(np.unique(fingerprints))
    return np.isin(fingerprints, shuffled[: round(fraction * len(shuffled))])
