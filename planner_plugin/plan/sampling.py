"""Action sampling, shared by `PlannerWrapper` and the live tutor."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.availability import mask_unavailable_actions
from planner_plugin.plan import Plan


def sample_action(
    plan: Plan,
    policy: str,
    state: NDArray,
    uniform_sample: float,
    action_mask: Sequence[bool] | None = None,
) -> tuple[int, NDArray]:
    """Draw one action by inverting the policy's distribution function.

    Args:
        plan: Holds the policy.
        policy: Its name.
        state: (features,), as `Plan.encode` gives it.
        uniform_sample: A uniform draw from [0, 1).
        action_mask: Whether each action is available, or None if all are.

    Returns:
        The action's index in `plan.actions`, and (actions,), π(·|s) after masking.
    """
    probabilities = mask_unavailable_actions(
        plan.compute_probabilities(policy, state[None]),
        None if action_mask is None else np.array([action_mask]),
    )[0]
    cumulative = np.cumsum(probabilities, dtype=np.float64)
    return int(
        cumulative.searchsorted(uniform_sample * cumulative[-1], side="right")
    ), probabilities
