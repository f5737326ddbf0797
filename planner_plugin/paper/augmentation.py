"""Synthetic episodes for Algorithm 1's line 5 and for AugRRS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin

from planner_plugin.data.dataset import PER_DECISION_FIELDS, PER_STUDENT_FIELDS, Logs
from planner_plugin.paper import vae


@dataclass(frozen=True)
class AugmentationSettings:
    """Settings for training the VAE and sampling from it.

    Attributes:
        epoch_count: Passes over the training episodes, within the two bounds on updates.
        min_update_count: Minimum number of gradient updates.
        max_update_count: Maximum number of gradient updates.
        max_decision_count: Larger logs are subsampled to about this many decisions.
        max_neighbor_count: Logged states per step that are searched for the nearest neighbor.
    """

    epoch_count: int = 32
    min_update_count: int = 100
    max_update_count: int = 600
    max_decision_count: int = 100_000
    max_neighbor_count: int = 500


SETTINGS = AugmentationSettings()


@dataclass(frozen=True)
class GroupScaler:
    """Standardizes values separately within each group of rows.

    Attributes:
        mean: (groups, ...).
        std: (groups, ...). Exactly 0 for a constant, so that it is generated exactly.
    """

    mean: NDArray
    std: NDArray

    @classmethod
    def from_values(cls, values: NDArray, groups: NDArray, group_count: int) -> Self:
        """Compute the moments of (rows, ...) `values` by their (rows,) group indices."""
        mean, std = np.zeros((2, group_count, *values.shape[1:]), values.dtype)
        for group in np.unique(groups):
            group_values = values[groups == group].astype(np.float64)
            mean[group] = group_values.mean(axis=0)
            std[group] = group_values.std(axis=0) * (np.ptp(group_values, axis=0) > 0)
        return cls(mean, std)

    def transform(self, values: NDArray, groups: NDArray) -> NDArray:
        """Standardize (rows, ...) `values`. Constants map to 0."""
        std = np.where(self.std > 0, self.std, np.inf)
        return ((values - self.mean[groups]) / std[groups]).astype(np.float32)

    def inverse_transform(self, values: NDArray, groups: NDArray) -> NDArray:
        """Map standardized (rows, ...) `values` back to the original units."""
        return self.mean[groups] + self.std[groups] * values


def _flag_terminal_steps(logs: Logs) -> NDArray:
    """Return (decisions,) flags: 1 on an episode's last row and 0 elsewhere."""
    return (logs.steps == logs.lengths[logs.episode_indices] - 1).astype(int)


def synthesize_episodes(logs: Logs, seed: int = 0, *, episode_count: int | None = None) -> Logs:
    """Train the VAE on the episodes that have an outcome, and sample synthetic episodes.

    Episode lengths are resampled from the real ones. The behavior policy is known in logged states
    only, so each synthetic state copies β(·|s), and the columns of any `columns:` policy, from
    the nearest logged state of the same step. Its action is sampled from those probabilities.

    Args:
        logs: Real episodes.
        seed: Seed of training and sampling.
        episode_count: Number of synthetic episodes. None is `len(logs)`.

    Returns:
        The synthetic episodes.
    """
    rng = np.random.default_rng(seed)
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    outcome_indices = rng.permutation(np.flatnonzero(logs.has_outcome))
    if not len(outcome_indices):
        raise ValueError("logs must contain at least one episode with an outcome to train the VAE.")
    max_episode_count = max(1, int(SETTINGS.max_decision_count / logs.lengths.mean()))
    real_logs = logs.subset(outcome_indices[:max_episode_count])
    is_terminal = _flag_terminal_steps(real_logs)
    state_scaler = GroupScaler.from_values(
        real_logs.filled, real_logs.steps, real_logs.lengths.max()
    )
    reward_scaler = GroupScaler.from_values(real_logs.rewards, is_terminal, 2)
    standardized_states = state_scaler.transform(real_logs.filled, real_logs.steps)

    columns = (
        standardized_states,
        real_logs.taken.astype(np.int64),
        reward_scaler.transform(real_logs.rewards, is_terminal),
        np.ones(len(standardized_states), bool),
        (state_scaler.std > 0).astype(np.float32)[real_logs.steps],
        reward_scaler.std[is_terminal] > 0,
    )
    episodes = vae.EpisodeBatch(
        *(torch.tensor(real_logs.pad_episodes(c).swapaxes(0, 1)) for c in columns)
    )
    batch_count = SETTINGS.epoch_count * len(real_logs) / vae.SETTINGS.batch_size
    update_count = int(np.clip(batch_count, SETTINGS.min_update_count, SETTINGS.max_update_count))
    weights = torch.tensor(real_logs.weights)
    model = vae.train_vae(episodes, weights, len(real_logs.actions), update_count, generator)

    episode_count = episode_count or len(logs)
    probabilities = real_logs.weights / real_logs.weights.sum()
    template_logs = real_logs.subset(rng.choice(len(real_logs), episode_count, p=probabilities))
    states, neighbor_indices, action_indices, rewards = roll_out_model(
        model, template_logs, real_logs, standardized_states, state_scaler.std > 0
    )
    states = state_scaler.inverse_transform(states, template_logs.steps)
    rewards = reward_scaler.inverse_transform(rewards, _flag_terminal_steps(template_logs))
    return replace(
        template_logs,
        students=np.array([f"synthetic-{seed}-{index}" for index in range(episode_count)]),
        observations=states.clip(real_logs.filled.min(0), real_logs.filled.max(0)),
        taken=action_indices,
        rewards=rewards.clip(real_logs.rewards.min(), real_logs.rewards.max()),
        propensities=real_logs.behavior[neighbor_indices, action_indices],
        behavior=real_logs.behavior[neighbor_indices],
        weights=np.ones(episode_count),
        assigned_policies=None
        if real_logs.assigned_policies is None
        else np.full(episode_count, ""),
        assigned_propensities=None
        if real_logs.assigned_policies is None
        else np.ones(episode_count),
        columns={name: values[neighbor_indices] for name, values in real_logs.columns.items()},
    )


def roll_out_model(
    model: vae.SequentialVAE,
    template_logs: Logs,
    real_logs: Logs,
    standardized_states: NDArray,
    is_varying: NDArray,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Sample episodes from the decoders.

    Args:
        model: The trained VAE.
        template_logs: Supplies the episode lengths.
        real_logs: Supplies the behavior policy's probabilities.
        standardized_states: (training decisions, features), the states of `real_logs`.
        is_varying: (steps, features), False where a feature is constant at a step.

    Returns:
        For each decision of `template_logs`: the standardized state, the index of the nearest row
        of `real_logs`, the action index, and the standardized reward.
    """
    states = np.empty_like(template_logs.observations)
    rewards = np.empty_like(template_logs.rewards)
    neighbor_indices, action_indices = np.empty((2, len(rewards)), np.int64)
    latents = model.get_prior(len(template_logs)).sample(model.generator)
    for step in range(template_logs.lengths.max()):
        is_active = template_logs.lengths > step
        active_mask = torch.from_numpy(is_active)
        rows = template_logs.starts[is_active] + step
        logged_rows = np.flatnonzero(real_logs.steps == step)[: SETTINGS.max_neighbor_count]
        state_distribution = model.decode_state(latents[active_mask], is_initial=step == 0)
        states[rows] = state_distribution.sample(model.generator).numpy() * is_varying[step]
        nearest = pairwise_distances_argmin(states[rows], standardized_states[logged_rows])
        neighbor_indices[rows] = logged_rows[nearest]
        behavior = torch.tensor(real_logs.behavior[neighbor_indices[rows]])
        actions = torch.multinomial(behavior, 1, generator=model.generator)[:, 0]
        transition = model.predict_transition(latents[active_mask], actions)
        latents[active_mask] = transition.sample(model.generator)
        action_indices[rows] = actions.numpy()
        rewards[rows] = model.decode_reward(latents[active_mask]).sample(model.generator).numpy()
    return states, neighbor_indices, action_indices, rewards


def concatenate_logs(parts: Sequence[Logs]) -> Logs:
    """Concatenate the episodes of logs that have the same features, actions and columns."""
    names = [
        name
        for name in (*PER_DECISION_FIELDS, *PER_STUDENT_FIELDS)
        if getattr(parts[0], name) is not None
    ]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    columns = {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns}
    return replace(parts[0], columns=columns, **arrays)
