"""The restriction of a policy to the actions that the tutor can take."""

import numpy as np
from numpy.typing import NDArray


def mask_unavailable_actions(probabilities: NDArray, available: NDArray | None) -> NDArray:
    """Condition action probabilities on the available actions.

    Args:
        probabilities: (..., actions).
        available: (..., actions) mask with at least one action in each row. None allows all.

    Returns:
        (..., actions) probabilities, uniform over the available actions where they had no mass.

    Examples:
        >>> mask_unavailable_actions(np.eye(3)[:2], np.array([False, True, True])).tolist()
        [[0.0, 0.5, 0.5], [0.0, 1.0, 0.0]]
    """
    if available is None:
        return probabilities
    masked = probabilities * available
    masked = np.where(masked.any(axis=-1, keepdims=True), masked, available)
    return masked / masked.sum(axis=-1, keepdims=True)
