"""Offline training of Stable-Baselines3 DQNs on the rewards: the paper's kind of candidate."""

from dataclasses import replace
from functools import partial

from planner_plugin.data.dataset import Logs
from planner_plugin.training.training_set import sample_training_set
from policies import Network
from policies.training import Episodes, candidates, train_offline_dqn


def convert_to_episodes(logs: Logs) -> Episodes:
    """Extract the DQN training data from `logs`."""
    return Episodes(logs.observations, logs.taken, logs.rewards, logs.lengths, logs.weights)


def train_plain_dqns(logs: Logs, seed: int = 0, *, share: float = 1 / 3) -> dict[str, Network]:
    """Train three greedy DQNs on a fraction of the students, holding out the rest for evaluation.

    Args:
        logs: The logged episodes.
        seed: Random seed for the split and for training.
        share: Fraction of the students to train on.

    Returns:
        The networks by name, each with the fingerprints of its training episodes.
    """
    training_logs, trained_on = sample_training_set(logs, share, seed)
    train = partial(train_offline_dqn, convert_to_episodes(training_logs), len(logs.actions))
    return {
        name: replace(network, features=logs.features, actions=logs.actions, trained_on=trained_on)
        for name, network in candidates(train, seed=seed).items()
    }
