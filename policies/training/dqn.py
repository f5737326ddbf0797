"""A Stable-Baselines3 DQN, trained in rounds on complete episodes."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from threadpoolctl import ThreadpoolController

from policies.loading.sb3 import build_network
from policies.network import Network
from policies.training.episodes import Episodes
from policies.training.replay_buffer import ReplayBuffer
from policies.training.settings import DQN_SETTINGS

thread_controller = ThreadpoolController()


class DQNLearner:
    """A DQN on standardized features and rewards.

    Args:
        episodes: The initial training data, which sets the scale of features and rewards.
        action_count: Size of the action space.
        rng: Generator for the initial weights and the batches. No global generator is modified.
    """

    def __init__(self, episodes: Episodes, action_count: int, rng: np.random.Generator) -> None:
        self.scaling = episodes.fit_scaling()
        # One reward's part of the std of returns. The Huber loss is quadratic only below 1.
        self.reward_scale = (
            episodes.compute_returns().std() / episodes.rewards_per_episode**0.5 or 1.0
        )
        self.rng = rng
        self.scaled_episodes: list[Episodes] = []
        self.model = _build_dqn(len(self.scaling.center), action_count, int(rng.integers(2**32)))
        self.add_episodes(episodes)

    def add_episodes(self, episodes: Episodes) -> None:
        """Add `episodes` to the replay buffer and update the weight decay."""
        scaled = replace(
            episodes,
            observations=self.scaling(episodes.observations),
            rewards=episodes.rewards / self.reward_scale,
        )
        combined = Episodes.concatenate([*self.scaled_episodes, scaled])
        self.scaled_episodes = [combined]
        replay_buffer: Any = ReplayBuffer(combined, self.rng)
        self.model.replay_buffer = replay_buffer
        self.episode_count = int(np.count_nonzero(combined.weights))
        self.model.policy.optimizer.param_groups[0]["weight_decay"] = min(
            DQN_SETTINGS.prior_precision / self.episode_count, DQN_SETTINGS.max_weight_decay
        )

    def train_round(self, round_index: int, gradient_steps: int) -> float:
        """Synchronize the target network, then train for one round.

        Args:
            round_index: Zero-based index of the round, which sets the learning rate.
            gradient_steps: Number of gradient steps.

        Returns:
            The mean Huber loss of the round.
        """
        model = self.model
        model.q_net_target.load_state_dict(model.q_net.state_dict())  # `DQN.train` does not.
        remaining_fraction = 1 - round_index / DQN_SETTINGS.round_count
        model.lr_schedule = lambda _: DQN_SETTINGS.learning_rate * remaining_fraction
        # One thread is faster at this size, and makes the result independent of the core count.
        with thread_controller.limit(limits=1):
            model.train(gradient_steps, DQN_SETTINGS.batch_size)
        return float(model.logger.name_to_value["train/loss"])

    def to_network(self) -> Network:
        """Return the current greedy policy."""
        tensors = self.model.policy.state_dict()
        return build_network({key: value.numpy() for key, value in tensors.items()}, self.scaling)


class _PlaceholderEnv(gym.Env):
    """Supplies the spaces from which SB3 infers the network's shape. It is never stepped."""

    def __init__(self, feature_count: int, action_count: int) -> None:
        bound = DQN_SETTINGS.max_z_score
        self.observation_space = gym.spaces.Box(-bound, bound, (feature_count,))
        self.action_space = gym.spaces.Discrete(action_count)


def _build_dqn(feature_count: int, action_count: int, seed: int) -> DQN:
    """Build a DQN under a forked generator, because `DQN(seed=)` reseeds the global ones."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = DQN(
            "MlpPolicy",
            _PlaceholderEnv(feature_count, action_count),
            gamma=1.0,
            buffer_size=1,
            policy_kwargs={
                "net_arch": list(DQN_SETTINGS.hidden_sizes),
                "optimizer_kwargs": {"fused": True},
            },
            device="cpu",
        )
    for parameter in model.q_net.q_net[-1].parameters():
        torch.nn.init.zeros_(parameter)  # All actions start with equal Q-values.
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model
