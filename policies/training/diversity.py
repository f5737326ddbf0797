"""Diversification of DQN policies, at the minimum loss of estimated Q-value.

Different seeds tend to converge to the same policy, and a planner gains nothing from duplicates.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policies.network import Network
from policies.training.settings import DIVERSITY_SETTINGS


def diversify_policy(network: Network, others: Sequence[Network], observations: NDArray) -> Network:
    """Shift one action's output bias so that `network` disagrees with each of `others`.

    Among the shifts that reach `DiversitySettings.min_disagreement`, or else come closest, selects
    the one whose greedy actions have the highest unshifted Q-values. A network that already
    disagrees enough is therefore unchanged.

    Args:
        network: The policy to modify.
        others: The policies to differ from.
        observations: (decisions, features), on which disagreement is measured.

    Returns:
        A copy of `network` with the shifted bias.
    """
    q_values = network.q_values(observations)
    other_actions = [other(observations).argmax(axis=1) for other in others]

    def score_shift(shift: NDArray) -> tuple[float, float]:
        actions = (q_values + shift).argmax(axis=1)
        disagreements = (np.mean(actions != other) for other in other_actions)
        disagreement = min([DIVERSITY_SETTINGS.min_disagreement, *disagreements])
        return disagreement, q_values[np.arange(len(observations)), actions].mean(dtype=float)

    shift = max(_enumerate_shifts(q_values), key=score_shift)
    return replace(network, biases=(*network.biases[:-1], network.biases[-1] + shift))


def _enumerate_shifts(q_values: NDArray) -> NDArray:
    """Return (shifts, actions): zero, then those that make each action greedy in 0-100% of rows."""
    action_count = q_values.shape[1]
    fractions = np.linspace(0, 1, DIVERSITY_SETTINGS.quantile_count)
    shifts = [np.zeros((1, action_count))]
    for action, direction in enumerate(np.eye(action_count)):
        action_gaps = np.delete(q_values, action, axis=1).max(axis=1) - q_values[:, action]
        bounds = [action_gaps.min() - 1, action_gaps.max() + 1]
        shifts.append(np.outer(np.quantile([*action_gaps, *bounds], fractions), direction))
    return np.concatenate(shifts, dtype=np.float32)
