"""The policy interface, and metadata declared for a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from policies.stored_names import register_stored_names

Policy: TypeAlias = Callable[[NDArray], NDArray]
"""From (rows, features) observations to (rows, actions) probabilities."""


@register_stored_names(
    "Declared",
    {"policy": "policy", "features": "features", "actions": "actions", "trained_on": "trained_on"},
)
@dataclass(frozen=True, eq=False)
class Declared:
    """A policy with declared metadata. Create one with `declare`.

    Attributes:
        policy: The policy itself, never another `Declared`.
        features: Names of its inputs, in order. Empty: every feature of the log, in its order.
        actions: Names of its outputs, in order. Empty: every action of the log, in its order.
        trained_on: (students,), fingerprints of the episodes used for training.
    """

    policy: Policy
    features: tuple[str, ...]
    actions: tuple[str, ...]
    trained_on: NDArray

    def __call__(self, observations: NDArray) -> NDArray:
        return self.policy(observations)


def declare(
    policy: Policy,
    *,
    features: Sequence[str] = (),
    actions: Sequence[str] = (),
    trained_on: ArrayLike = (),
) -> Declared:
    """Attach feature names, action names and training episodes to a policy.

    Args:
        policy: The policy to wrap.
        features: Input names, in order. Defaults to `policy.features`, if present.
        actions: Output names, in order. Defaults to `policy.actions`, if present.
        trained_on: Episode fingerprints, added to `policy.trained_on`, if present.

    Returns:
        The wrapped policy.

    Examples:
        >>> declare(lambda observations: observations, actions=["hint", "example"]).actions
        ('hint', 'example')
    """
    existing_fingerprints = np.asarray(getattr(policy, "trained_on", ()), np.uint64)
    return Declared(
        policy=policy.policy if isinstance(policy, Declared) else policy,
        features=tuple(features) or tuple(getattr(policy, "features", ())),
        actions=tuple(map(str, tuple(actions) or getattr(policy, "actions", ()))),
        trained_on=np.union1d(existing_fingerprints, np.asarray(trained_on, np.uint64)),
    )


def encode_one_hot(action_indices: NDArray, action_count: int) -> NDArray:
    """Convert (rows,) `action_indices` to one-hot (rows, `action_count`) probabilities."""
    return np.eye(action_count)[action_indices]
