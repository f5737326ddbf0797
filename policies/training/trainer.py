"""Online and offline DQN training loops, and training of three diverse candidates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv

from policies.network import Network
from policies.training.diversity import diversify_policy
from policies.training.dqn import DQNLearner
from policies.training.episodes import Episodes, collect_episodes
from policies.training.settings import DIVERSITY_SETTINGS, DQN_SETTINGS

CANDIDATE_NAMES = ("dqn-1", "dqn-2", "dqn-3")
MIN_STUDENT_COUNT = 2


@dataclass(frozen=True)
class Progress:
    """The state of a DQN after one round: a point of its learning curve.

    Attributes:
        network: The current policy.
        states: (decisions, features), the observations of the log or of the round's new episodes.
        gradient_steps: Cumulative number of gradient steps.
        students: Number of episodes with a positive weight in the replay buffer.
        loss: The round's mean training loss, on standardized targets.
        mean_return: Mean return of the round's new episodes, exploration included. None offline.
    """

    network: Network
    states: NDArray
    gradient_steps: int
    students: int
    loss: float
    mean_return: float | None


Trainer: TypeAlias = Callable[[np.random.Generator], Iterator[Progress]]
"""Trains one DQN, and yields its progress after each round."""

ProgressCallback: TypeAlias = Callable[[str, Progress], Any]
"""Receives a candidate's name and progress after each round."""


def candidates(
    trainer: Trainer, *, seed: int = 0, callback: ProgressCallback | None = None
) -> dict[str, Network]:
    """Train three DQNs, and diversify each from the earlier ones.

    Args:
        trainer: The training loop, such as `functools.partial(online, env)`.
        seed: Seed from which each candidate's generator is spawned.
        callback: Callback invoked after each round.

    Returns:
        The greedy policies, keyed by `CANDIDATE_NAMES`.

    Examples:
        >>> from functools import partial
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> env = make_vec_env("CartPole-v1", n_envs=2, seed=0)
        >>> list(candidates(partial(online, env, cohort=2, steps=1), seed=0))
        ['dqn-1', 'dqn-2', 'dqn-3']
    """
    networks: dict[str, Network] = {}
    for name, rng in zip(
        CANDIDATE_NAMES, np.random.default_rng(seed).spawn(len(CANDIDATE_NAMES)), strict=True
    ):
        for progress in trainer(rng):
            if callback:
                callback(name, progress)
        rows = rng.permutation(len(progress.states))[: DIVERSITY_SETTINGS.max_observation_count]
        observations = progress.states[rows]
        networks[name] = diversify_policy(progress.network, list(networks.values()), observations)
    return networks


def check_student_count(student_count: int) -> None:
    """Raise ValueError if `student_count` students with an outcome are too few to train on."""
    if student_count < MIN_STUDENT_COUNT:
        raise ValueError(
            f"Training needs at least {MIN_STUDENT_COUNT} students with an outcome, and has "
            f"{student_count}. Supply a larger log, or train on a larger share of it."
        )


def train_offline_dqn(
    episodes: Episodes, action_count: int, rng: np.random.Generator
) -> Iterator[Progress]:
    """Train one DQN on logged episodes.

    Args:
        episodes: The training data.
        action_count: Size of the action space.
        rng: Generator for the initial weights and the batches.

    Yields:
        The progress after each round.

    Raises:
        ValueError: If fewer than `MIN_STUDENT_COUNT` episodes have an outcome.
    """
    check_student_count(student_count := int(np.count_nonzero(episodes.weights)))
    total_steps = np.clip(
        DQN_SETTINGS.epoch_count * len(episodes.action_indices) / DQN_SETTINGS.batch_size,
        DQN_SETTINGS.min_gradient_steps,
        DQN_SETTINGS.max_gradient_steps,
    )
    steps_per_round = int(total_steps) // DQN_SETTINGS.round_count
    learner = DQNLearner(episodes, action_count, rng)
    for round_index in range(DQN_SETTINGS.round_count):
        loss = learner.train_round(round_index, steps_per_round)
        yield Progress(
            network=learner.to_network(),
            states=episodes.observations,
            gradient_steps=(round_index + 1) * steps_per_round,
            students=student_count,
            loss=loss,
            mean_return=None,
        )


def online(
    env: VecEnv, rng: np.random.Generator, *, cohort: int = 512, steps: int = 80
) -> Iterator[Progress]:
    """Train one DQN with ε-greedy exploration, uniformly random in the first round.

    Args:
        env: An episodic environment with a one-dimensional Box observation and Discrete actions.
        rng: Generator for the initial weights, the exploration and the batches.
        cohort: New episodes in each round, rounded up to a multiple of `env.num_envs`.
        steps: Gradient steps in each round.

    Yields:
        The progress after each round.

    Examples:
        >>> import numpy as np
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> env = make_vec_env("CartPole-v1", n_envs=2, seed=0)
        >>> progress = next(online(env, np.random.default_rng(0), cohort=4, steps=5))
        >>> progress.students, progress.gradient_steps
        (4, 5)
    """
    action_count = _count_actions(env)

    def select_actions(network: Network | None, epsilon: float, observations: NDArray) -> NDArray:
        random_actions = rng.integers(action_count, size=len(observations))
        greedy_actions = network(observations).argmax(axis=1) if network else random_actions
        return np.where(rng.random(len(observations)) < epsilon, random_actions, greedy_actions)

    def collect_cohort(network: Network | None, epsilon: float) -> Episodes:
        policy = partial(select_actions, network, epsilon)
        batches = [collect_episodes(env, policy) for _ in range(0, cohort, env.num_envs)]
        return Episodes.concatenate(batches)

    episodes = collect_cohort(None, 1)
    learner = DQNLearner(episodes, action_count, rng)
    epsilons = np.linspace(1, DQN_SETTINGS.final_exploration_rate, DQN_SETTINGS.round_count)
    for round_index, epsilon in enumerate(epsilons):
        if round_index:
            episodes = collect_cohort(learner.to_network(), epsilon)
            learner.add_episodes(episodes)
        loss = learner.train_round(round_index, steps)
        yield Progress(
            network=learner.to_network(),
            states=episodes.observations,
            gradient_steps=(round_index + 1) * steps,
            students=learner.episode_count,
            loss=loss,
            mean_return=float(episodes.compute_returns().mean()),
        )


def _count_actions(env: VecEnv) -> int:
    """Return the size of the action space, or raise ValueError if a space is unsupported."""
    match env.observation_space, env.action_space:
        case spaces.Box(shape=[_]), spaces.Discrete(start=0, n=action_count) if action_count > 1:
            return int(action_count)
    raise ValueError(
        f"env has observation_space {env.observation_space} and action_space {env.action_space}. "
        "Training requires a one-dimensional Box, and two or more Discrete actions with start=0."
    )
