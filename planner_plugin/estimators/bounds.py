"""The range that a policy's value can have, as far as the logged rewards show it."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs

MIN_TIE_COUNT = 3  # An extreme reward that this many students share is a limit of the scale.


def infer_value_bounds(logs: Logs, gamma: float) -> tuple[float, float]:
    """Return the lowest and the highest possible mean return, each of which may be infinite.

    A return that accumulates over the steps is bounded by its sign, and by the number of steps if
    that is fixed. A return that is mostly one final score is bounded by the limits of its scale.

    Args:
        logs: Episodes that all have an outcome.
        gamma: Discount factor in (0, 1].
    """
    discounts = gamma**logs.steps
    last_rewards = logs.rewards[logs.ends]
    early_sums = logs.returns(gamma) - last_rewards * discounts[logs.ends]
    if early_sums.std() <= last_rewards.std() / 2:
        limits = np.outer(_find_scale_limits(last_rewards), discounts[logs.ends])
        return limits[0].min() + early_sums.min(), limits[1].max() + early_sums.max()
    low, high = _find_scale_limits(logs.rewards)
    if np.ptp(logs.lengths):
        return (low if low >= 0 else -np.inf), (high if high <= 0 else np.inf)
    horizon = discounts[: logs.lengths[0]].sum()
    return low * horizon, high * horizon


def _find_scale_limits(rewards: NDArray) -> tuple[float, float]:
    """Return the extremes that students share, else 0 and 1 where all rewards respect them."""
    low, high = float(rewards.min()), float(rewards.max())
    is_fraction = low >= 0 and high <= 1
    if np.count_nonzero(rewards == low) < MIN_TIE_COUNT:
        low = 0.0 if low >= 0 else -np.inf
    if np.count_nonzero(rewards == high) < MIN_TIE_COUNT:
        high = 0.0 if high <= 0 else 1.0 if is_fraction else np.inf
    return low, high
