"""Small logs whose true values are known by enumeration or hand calculation."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest

from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import estimate


def build_logs(actions, rewards, behavior, *, observations=None, lengths=None, weights=None):
    """Build logs from (students, steps) arrays, or from flat ones with `lengths`."""
    actions = np.asarray(actions)
    lengths = np.full(len(actions), actions.shape[1]) if lengths is None else np.asarray(lengths)
    actions = actions.ravel()
    action_count = np.shape(behavior)[-1]
    behavior = np.broadcast_to(
        np.reshape(behavior, (-1, action_count)), (len(actions), action_count)
    )
    if observations is None:
        observations = np.zeros((len(actions), 0))
    observations = np.asarray(observations, np.float32)
    observations = observations.reshape(len(actions), observations.size // len(actions))
    return Logs(
        features=tuple(f"x{index}" for index in range(observations.shape[1])),
        actions=tuple("abcde"[:action_count]),
        students=np.arange(len(lengths)).astype(str),
        lengths=lengths,
        observations=observations,
        taken=actions,
        rewards=np.ravel(rewards).astype(float),
        propensities=behavior[np.arange(len(actions)), actions],
        behavior=behavior,
        weights=np.ones(len(lengths)) if weights is None else np.asarray(weights, float),
    )


@dataclass(frozen=True)
class Mdp:
    """Three states, two actions and three steps. The model is nonlinear in the state index."""

    initial_distribution = np.array([0.5, 0.3, 0.2])
    transitions = np.array(
        [
            [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2]],
            [[0.5, 0.1, 0.4], [0.1, 0.6, 0.3]],
            [[0.2, 0.2, 0.6], [0.6, 0.3, 0.1]],
        ]
    )
    mean_rewards = np.array([[0.0, 0.3], [1.0, -0.5], [-0.4, 0.8]])
    behavior = np.array([[0.6, 0.4], [0.3, 0.7], [0.5, 0.5]])
    stochastic = np.array([[0.2, 0.8], [0.8, 0.2], [0.3, 0.7]])
    deterministic = np.array([[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
    horizon = 3
    gamma = 0.9

    def enumerate_trajectories(self, policy):
        """Return every trajectory's states, actions and probability under `policy`."""
        states, actions = np.array(
            list(product(product(range(3), range(2)), repeat=self.horizon))
        ).T
        states, actions = states.T, actions.T
        transitions = self.transitions[states[:, :-1], actions[:, :-1], states[:, 1:]].prod(axis=1)
        return (
            states,
            actions,
            self.initial_distribution[states[:, 0]]
            * policy[states, actions].prod(axis=1)
            * transitions,
        )

    def compute_value(self, policy):
        states, actions, probabilities = self.enumerate_trajectories(policy)
        return (
            probabilities
            @ self.mean_rewards[states, actions]
            @ self.gamma ** np.arange(self.horizon)
        )

    def sample_logs(self, student_count, seed=0, noise_std=0.3):
        rng = np.random.default_rng(seed)
        states, actions, probabilities = self.enumerate_trajectories(self.behavior)
        indices = rng.choice(len(probabilities), student_count, p=probabilities)
        return self.build_logs(
            states[indices],
            actions[indices],
            rng.normal(0, noise_std, (student_count, self.horizon)),
        )

    def build_logs(self, states, actions, noise=0.0, weights=None):
        rewards = self.mean_rewards[states, actions] + noise
        return build_logs(
            actions, rewards, self.behavior[states], observations=states, weights=weights
        )

    def compute_targets(self, logs):
        states = logs.observations[:, 0].astype(int)
        return {"stochastic": self.stochastic[states], "deterministic": self.deterministic[states]}


@pytest.fixture(scope="session")
def mdp():
    return Mdp()


@pytest.fixture(scope="session")
def make_logs():
    return build_logs


@pytest.fixture(scope="session")
def make_constant_target():
    """Build a target with the same probabilities at every decision."""
    return lambda logs, *probabilities: np.tile(probabilities, (len(logs.taken), 1)).astype(float)


@pytest.fixture(scope="session")
def estimate_value():
    """Return the point estimate of a single target."""

    def compute_value(logs, target, estimator, **options):
        return estimate(logs, {"target": target}, estimator, draws=0, **options)["target"].value

    return compute_value


@pytest.fixture
def wide_logs():
    """24 students with 117 features, some constant, duplicated or missing."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(24, 4, 117))
    states[:, :, 1], states[:, :, 2], states[::5, :, 3] = 0.1, states[:, :, 0], np.nan
    actions = rng.integers(2, size=(24, 4))
    return build_logs(actions, states[:, :, 0] + actions, [0.5, 0.5], observations=states)
