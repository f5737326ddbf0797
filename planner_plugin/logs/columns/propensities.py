"""Logged propensities: parsing, the behavior policy that they imply, and calibration tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.schema import PROPENSITY_PREFIX
from planner_plugin.logs.columns.actions import compute_rounding_tolerance
from planner_plugin.logs.columns.episodes import read_probabilities
from planner_plugin.tables.table import Table


@dataclass(frozen=True)
class PropensityCheckSettings:
    """Settings of the consistency tests on logged propensities.

    Attributes:
        match_tolerance: Absolute difference within which two probabilities are equal.
        false_positive_rate: Bound on the probability that one test rejects correct propensities.
        min_relative_error: Relative deviation that a count must exceed, at any sample size.
        max_inverse_propensity: Inverse propensity weights are clipped to this value.
    """

    match_tolerance: float = 1e-3
    false_positive_rate: float = 1e-6
    min_relative_error: float = 0.1
    max_inverse_propensity: float = 20


SETTINGS = PropensityCheckSettings()


def read_propensities(
    table: Table, actions: Sequence[str], action_indices: NDArray, behavior: NDArray | None
) -> NDArray:
    """Read the probability of each logged action.

    Args:
        table: The log table, with an optional `propensity` column.
        actions: Action names.
        action_indices: (rows,) logged actions.
        behavior: (rows, actions) values of the `propensity_<action>` columns, if present.

    Returns:
        (rows,) propensities, NaN for a source that logs none.

    Raises:
        ValueError: If a propensity is out of range, inconsistent, or missing on only some rows.
    """
    propensities = read_probabilities(table, "propensity", "the tutor's action")
    if behavior is not None:
        implied = behavior[np.arange(len(action_indices)), action_indices]
        table.raise_if_any(
            (implied == 0) & np.isnan(propensities),
            f"{PROPENSITY_PREFIX}<action>",
            lambda row: (
                f"{actions[action_indices[row]]} was taken, but has probability 0. "
                "Correct the action or the probability."
            ),
        )
        table.raise_if_any(
            np.abs(implied - propensities) > compute_rounding_tolerance(2),
            "propensity",
            lambda row: (
                f"{propensities[row]:g} differs from {implied[row]:g} in "
                f"{PROPENSITY_PREFIX}{actions[action_indices[row]]}. Correct one of them."
            ),
        )
        propensities = np.where(np.isnan(propensities), implied, propensities)
    source_has_propensities = np.bincount(table.source_indices, ~np.isnan(propensities)) > 0
    table.raise_if_any(
        np.isnan(propensities) & source_has_propensities[table.source_indices],
        "propensity",
        lambda _: (
            "the propensity is missing. Fill it in, or estimate all with --ignore propensity."
        ),
    )
    return propensities


def derive_behavior_policy(logs: Logs, policy_probabilities: Mapping[str, NDArray]) -> NDArray:
    """Derive β(·|s) wherever the logged values determine it exactly.

    Args:
        logs: Logs with NaN for unlogged `propensities`.
        policy_probabilities: (decisions, actions) probabilities by column prefix.

    Returns:
        (decisions, actions) probabilities, NaN on undetermined rows.
    """
    action_count = len(logs.actions)
    behavior = (
        policy_probabilities[PROPENSITY_PREFIX].copy()
        if PROPENSITY_PREFIX in policy_probabilities
        else np.full((len(logs.taken), action_count), np.nan)
    )
    is_deterministic = (logs.propensities == 1) & np.isnan(behavior[:, 0])
    behavior[is_deterministic] = np.eye(action_count)[logs.taken[is_deterministic]]
    is_unresolved = np.isnan(behavior[:, 0]) & ~np.isnan(logs.propensities)
    available = np.ones(behavior.shape, dtype=bool) if logs.available is None else logs.available
    keys = logs.cohort_indices
    if logs.available is not None:  # Each set of available actions has its own probabilities.
        keys = keys * len(keys) + np.unique(available, axis=0, return_inverse=True)[1]
    for key in np.unique(keys[is_unresolved]):
        rows = np.flatnonzero(is_unresolved & (keys == key))
        actions = np.flatnonzero(available[rows[0]])
        policies = [values[np.ix_(rows, actions)] for values in policy_probabilities.values()]
        behavior[rows] = 0
        behavior[np.ix_(rows, actions)] = _derive_cohort_policy(
            actions.searchsorted(logs.taken[rows]), logs.propensities[rows], len(actions), policies
        )
    return behavior / behavior.sum(axis=1, keepdims=True)


def check_unavailable_probabilities(table: Table, logs: Logs) -> None:
    """Raise ValueError if `logs.behavior` gives probability to an unavailable action."""
    if logs.available is not None:
        table.raise_if_any(
            (logs.behavior * ~logs.available).sum(axis=1) > SETTINGS.match_tolerance,
            f"{PROPENSITY_PREFIX}<action>",
            lambda _: (
                "an unavailable action has a positive probability. Record the probabilities with "
                "which the tutor drew among the available actions."
            ),
        )


def find_propensity_miscalibration(logs: Logs) -> str | None:
    """Test the logged propensities against the logged actions, overall and in each cohort.

    Args:
        logs: Logs with NaN for unknown `propensities` and `behavior`.

    Returns:
        A description of the first test that fails, or None.
    """
    is_random, cohorts = logs.propensities < 1, logs.cohort_indices
    masks = [is_random & (cohorts == cohort) for cohort in np.unique(cohorts[is_random])]
    for mask in [is_random, *masks] if len(masks) > 1 else masks:
        action_indices, propensities = logs.taken[mask], logs.propensities[mask]
        behavior, row_count = logs.behavior[mask], len(action_indices)
        is_known = ~np.isnan(behavior[:, 0])
        for index, action in enumerate(logs.actions):
            probabilities = behavior[is_known, index]
            count, expected = (action_indices[is_known] == index).sum(), probabilities.sum()
            variance = probabilities @ (1 - probabilities)
            if _exceeds_bernstein_bound(abs(count - expected), variance, expected):
                return (
                    f"{action} was taken in {count / is_known.sum():.0%} of {is_known.sum():,} "
                    f"random decisions, but the propensities say {probabilities.mean():.0%}"
                )
            # For any state, E[1{a} / β(a|s)] ≤ 1.
            inverse_propensities = 1 / propensities[action_indices == index]
            weights = np.minimum(inverse_propensities, SETTINGS.max_inverse_propensity)
            if _exceeds_bernstein_bound(weights.sum() - row_count, weights @ weights, row_count):
                return (
                    f"{action} was taken in {len(weights) / row_count:.0%} of {row_count:,} "
                    "random decisions, more than its propensities allow"
                )
        # Each selection of an action with β > 1/2 implies (1 - β) / β expected other selections.
        majority = propensities[propensities > 0.5]
        expected, count = ((1 - majority) / majority).sum(), (propensities <= 0.5).sum()
        if _exceeds_bernstein_bound(expected - count, expected + count, expected):
            return (
                f"the propensities call for at least {expected:,.0f} decisions against the "
                f"likeliest action, but the log has {count:,}"
            )
    return None


def _derive_cohort_policy(
    action_indices: NDArray, propensities: NDArray, action_count: int, policies: Sequence[NDArray]
) -> NDArray | float:
    """Return β(·|s) from a matching policy, binary actions or constant propensities, else NaN."""
    for probabilities in policies:
        implied = probabilities[np.arange(len(action_indices)), action_indices]
        if (np.abs(implied - propensities) <= SETTINGS.match_tolerance).all():
            return probabilities
    if action_count == 2:
        is_logged = np.eye(2, dtype=bool)[action_indices]
        return np.where(is_logged, propensities[:, None], 1 - propensities[:, None])
    counts = np.bincount(action_indices, minlength=action_count)
    means = np.bincount(action_indices, propensities, minlength=action_count) / counts.clip(1)
    if np.abs(means[action_indices] - propensities).max() > SETTINGS.match_tolerance:
        return np.nan
    remainder, is_unobserved = 1 - means.sum(), counts == 0
    if abs(remainder) <= compute_rounding_tolerance(action_count):
        return means
    if remainder > 0 and is_unobserved.any():
        return means + is_unobserved * remainder / is_unobserved.sum()
    return np.nan


def _exceeds_bernstein_bound(excess: float, variance: float, expected: float) -> bool:
    """Test whether a sum's `excess` over `expected` is both large and statistically significant."""
    bound = -2 * np.log(SETTINGS.false_positive_rate) * (variance + excess / 3)
    return bool(excess > SETTINGS.min_relative_error * expected and excess**2 > bound)
