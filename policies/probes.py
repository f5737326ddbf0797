"""A function's outputs on synthetic observations, which detect changes that its digest misses."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from policies.interface import Policy


@dataclass(frozen=True)
class ProbeSettings:
    """Settings for generating and comparing probes.

    Attributes:
        row_count: The number of synthetic observations.
        wide_scale_factor: The multiple of the feature scale in the second half of the rows.
        tolerance: Absolute, in probability. It allows float32 rounding across platforms.
    """

    row_count: int = 128
    wide_scale_factor: float = 3.0
    tolerance: float = 1e-4


SETTINGS = ProbeSettings()


@dataclass(frozen=True, eq=False)
class Probe:
    """Synthetic observations, and the probabilities that a policy returned for them.

    Attributes:
        observations: (rows, features).
        probabilities: (rows, actions).
    """

    observations: NDArray
    probabilities: NDArray

    def matches_policy(self, policy: Policy) -> bool:
        """Return whether `policy` reproduces `probabilities`."""
        actual = _evaluate_rows(policy, self.observations, self.probabilities.shape[1])
        return np.allclose(actual, self.probabilities, rtol=0, atol=SETTINGS.tolerance)


def generate_observations(
    mean: NDArray, scale: NDArray, features: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> NDArray:
    """Draw seeded observations from summary statistics alone.

    Rows lie at 1 and 3 times `scale`, since later steps vary more than first observations.
    Half are rounded, to exercise counts and flags, and each text column is one-hot.

    Args:
        mean: (features,), the feature means.
        scale: (features,), the feature standard deviations.
        features: The feature names.
        categories: The values of each text column.

    Returns:
        (rows, features), float32.
    """
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(SETTINGS.row_count, len(features)))
    noise[SETTINGS.row_count // 2 :] *= SETTINGS.wide_scale_factor
    observations = mean + scale * noise
    observations[::2] = observations[::2].round()
    for column, values in categories.items():
        indices = np.flatnonzero(np.isin(features, [f"{column}={value}" for value in values]))
        if len(indices):
            observations[:, indices] = indices == rng.choice(indices, (SETTINGS.row_count, 1))
    return observations.astype(np.float32)


def record_probe(policy: Policy, observations: NDArray, action_count: int) -> Probe | None:
    """Record a policy's outputs on the rows that it accepts.

    Args:
        policy: The policy to call.
        observations: (rows, features).
        action_count: The number of actions.

    Returns:
        The probe, or None if a second run gives different outputs.
    """
    probabilities = _evaluate_rows(policy, observations, action_count)
    accepted = ~np.isnan(probabilities).any(axis=1)
    probe = Probe(observations[accepted], probabilities[accepted])
    return probe if probe.matches_policy(policy) else None


def _evaluate_rows(policy: Policy, observations: NDArray, action_count: int) -> NDArray:
    """Call `policy` on one row at a time. A row that raises ValueError yields NaN."""
    probabilities = np.full((len(observations), action_count), np.nan)
    for index, row in enumerate(observations):
        with suppress(ValueError), np.errstate(all="ignore"):
            probabilities[index] = policy(row[None])[0]
    return probabilities
