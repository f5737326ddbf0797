from itertools import combinations

import numpy as np
import pytest

from policies import Network
from policies.network import Scaling
from policies.training.diversity import diversify_policy


@pytest.mark.parametrize("action_count", [2, 3, 25])
def test_diversify_policy_makes_identical_networks_disagree(action_count):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(2000, 4))
    weights, biases = (rng.normal(size=(4, action_count)),), (20 * np.eye(action_count)[0],)
    original = Network(weights, biases, Scaling(np.zeros(4), np.ones(4)))

    networks = []
    for _ in range(3):
        networks.append(diversify_policy(original, networks, observations))

    greedy_actions = [network(observations).argmax(axis=1) for network in networks]
    assert np.array_equal(networks[0].biases[0], biases[0])
    assert all(np.mean(one != other) >= 1 / 3 for one, other in combinations(greedy_actions, 2))
    assert np.mean(greedy_actions[0] != greedy_actions[1]) < 0.4
