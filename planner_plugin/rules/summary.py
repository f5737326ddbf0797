"""Coarse per-feature statistics of the initial observations that a rule was fitted on."""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.stats.disclosure import compute_coarse_moments, compute_coarse_range

RANGE_MARGIN = 3.0  # The bounds extend the observed range by this multiple of it on each side.
MIN_MISSING_FRACTION = 0.01  # A feature is optional if at least this fraction of students lack it.


class ColdStart(NamedTuple):
    """Why a rule does not apply to an observation.

    Attributes:
        cause: A required value is missing, a value is out of range, or no cluster is near.
        features: The indices of the features at fault.
    """

    cause: Literal["missing", "range", "distance"]
    features: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    """What a plan retains of each feature, for drift and out-of-distribution tests.

    Attributes:
        center, scale: (features,), the rounded mean and standard deviation.
        low, high: (features,), the bounds of an in-distribution value.
        optional: (features,), whether a missing value is in distribution.
    """

    center: NDArray
    scale: NDArray
    low: NDArray
    high: NDArray
    optional: NDArray

    def __post_init__(self) -> None:
        """Raise ValueError for inconsistent arrays, such as those of a corrupt file."""
        shape = (len(self.center),)
        for field in fields(self):
            if (array := getattr(self, field.name)).shape != shape or not np.isfinite(array).all():
                raise ValueError(f"the rule's {field.name} must be finite, and of shape {shape}")
        if self.optional.dtype != bool:
            raise ValueError(f"the rule's optional must be boolean, got {self.optional.dtype}")

    @classmethod
    def from_observations(cls, initial_observations: NDArray) -> Self:
        """Summarize (students, features) observations, which are NaN where missing."""
        center, scale = compute_coarse_moments(initial_observations)
        low, high = compute_coarse_range(initial_observations, RANGE_MARGIN)
        optional = np.isnan(initial_observations).mean(axis=0) >= MIN_MISSING_FRACTION
        return cls(center, scale, low, high, optional)

    def find_invalid_values(self, observations: NDArray) -> NDArray:
        """Mark the (students, features) values that are out of range, or missing but required."""
        is_out_of_range = (observations < self.low) | (observations > self.high)
        return is_out_of_range | (np.isnan(observations) & ~self.optional)
