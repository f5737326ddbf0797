"""Safeguards of the paper's selection against differential attrition."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from planner_plugin.findings import Gain
from planner_plugin.paper.gains import SubgroupGains


class Attrition(Protocol):
    """Effects on dropout and truncation, as `effects.attrition.AttritionModel` estimates them."""

    @property
    def estimator(self) -> object | None:
        """The estimator of effects on dropout. None if nobody left."""

    def estimate_extra_dropout(
        self, chosen: NDArray | int, other: NDArray | int, members: NDArray | None = None
    ) -> Gain:
        """Return the dropout rate under `chosen` minus that under `other`."""

    def bound_gain_bias(self, chosen: int, other: int, members: NDArray) -> float:
        """Bound the bias that differential dropout or truncation may cause in a gain."""


def add_attrition_biases(
    gains: SubgroupGains, attrition: Attrition, policy_indices: list[int], member_mask: NDArray
) -> SubgroupGains:
    """Widen each policy's interval by the bias that differential dropout or truncation may cause.

    Args:
        gains: The gains in one subgroup.
        attrition: The attrition model.
        policy_indices: The index in `attrition` of each policy of `gains`, the baseline first.
        member_mask: (students,) True for the subgroup's students.

    Returns:
        `gains` with its `attrition_biases`.
    """
    biases = [attrition.bound_gain_bias(i, policy_indices[0], member_mask) for i in policy_indices]
    return replace(gains, attrition_biases=np.array(biases))
