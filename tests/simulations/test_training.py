from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from planner_plugin.training import train_offline, train_plain_dqns
from policies import Uniform
from simulations.semester import simulate
from simulations.training import make_training_env, train_online
from simulations.truth import true_values


@pytest.fixture(scope="module")
def history():
    return simulate(1148, seed=0)


@pytest.fixture(scope="module")
def networks(history):
    return train_plain_dqns(history)


def compute_gain_over_expert(network):
    values = true_values({"dqn": network, "expert": Uniform()}, students=1000, seed=1).values
    return np.mean(values["dqn"] - values["expert"])


def compute_min_disagreement(networks, observations):
    actions = [network(observations).argmax(axis=1) for network in networks.values()]
    return min(np.mean(left != right) for left, right in combinations(actions, 2))


def test_train_plain_dqns_outperforms_expert_with_diverse_candidates(history, networks):
    assert list(networks) == ["dqn-1", "dqn-2", "dqn-3"]
    assert compute_gain_over_expert(networks["dqn-1"]) > 0.04
    assert compute_min_disagreement(networks, history.observations) > 0.3


@pytest.mark.slow
def test_train_online_outperforms_expert_with_diverse_candidates(history):
    networks = train_online()

    assert compute_gain_over_expert(networks["dqn-1"]) > 0.1
    assert compute_min_disagreement(networks, history.observations) > 0.2


def test_train_plain_dqns_ignores_held_out_students_and_episode_order(history, networks):
    training_mask = np.isin(history.fingerprints, networks["dqn-1"].trained_on)
    corrupted_rewards = np.where(training_mask[history.episode_indices], history.rewards, 9.0)
    reversed_logs = replace(history, rewards=corrupted_rewards).subset(
        np.arange(len(history))[::-1]
    )

    retrained = train_plain_dqns(reversed_logs)

    assert training_mask.sum() == 383
    for name, network in networks.items():
        assert all(map(np.array_equal, network.weights, retrained[name].weights))


@pytest.mark.slow
@pytest.mark.parametrize(("classroom", "min_value"), [("default", 0.135), ("interacting", 0.025)])
def test_train_offline_outperforms_every_constant_action(classroom, min_value):
    """The best constant action earns 0.123 in `default`, and -0.126 in `interacting`."""
    networks = train_offline(simulate(1148, classroom=classroom, seed=0), fold_count=0)

    truth = true_values(networks, classroom=classroom, students=1000, seed=1)

    assert truth.values["dqn-1"].mean() > min_value
    assert min(values.mean() for values in truth.values.values()) > 0.01  # The expert's value.


def test_make_training_env_students_differ_from_simulate_with_same_seed():
    initial_observations = make_training_env("default", 0).reset()
    semester = simulate(len(initial_observations), seed=0)
    assert not (initial_observations == semester.initial_observations).all(axis=1).any()
