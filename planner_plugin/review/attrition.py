"""Trimming bounds (Lee 2009) on the bias that differential attrition may cause in a trial."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.review.contrast import Arms, estimate_contrast
from planner_plugin.review.results import Observed

MAX_TRIMMED_FRACTION = 0.99


def estimate_bounded_gain(arms: Arms, outcomes: NDArray, censoring_weights: NDArray) -> Observed:
    """Estimate the plan's gain, with an interval that allows for differential attrition.

    The arm that retained more students may hold some who would have left in the other arm. The
    interval covers the cases in which those are its best students, and its worst.

    Args:
        arms: The arms, including the students without an outcome.
        outcomes: (students,) outcomes; any finite value where missing.
        censoring_weights: (students,) 1 / P(outcome observed), or 0 if the outcome is missing.

    Returns:
        The estimate, or the reason why there is none.
    """
    observed_arms = arms.multiply_weights(censoring_weights)
    result = estimate_contrast(observed_arms, outcomes)
    if result.low is None or result.high is None:
        return result
    has_outcome = censoring_weights > 0
    retention_rates = arms.normalized_weights @ has_outcome
    retention = estimate_contrast(arms, has_outcome)
    if retention.gain is None or retention.high is None:
        return result

    standard_error = (retention.high - retention.gain) / 2 / arms.reassigned_fraction
    fraction = compute_trimmed_fraction(
        np.ptp(retention_rates), standard_error, retention_rates.max()
    )
    arm_index = retention_rates.argmax()
    weights = observed_arms.normalized_weights[arm_index]
    # Trimming the plan arm's best outcomes lowers the gain, as does trimming the baseline's worst.
    signed_outcomes = -outcomes if arm_index else outcomes
    decrease, increase = (
        arms.reassigned_fraction * compute_trimming_shift(values, weights, float(fraction))
        for values in (signed_outcomes, -signed_outcomes)
    )
    bounds = {"low": result.low - decrease, "high": result.high + increase}
    return result.model_copy(update={**bounds, "attrition_bias": decrease})


def compute_trimmed_fraction(
    difference: NDArray | float, standard_error: float, retention_rate: float
) -> NDArray:
    """Compute the fraction of an arm's outcomes that the other arm may have lost.

    Args:
        difference: The absolute difference between the arms' retention rates. Within one standard
            error of 0 it counts as none. Beyond that, one standard error is added.
        standard_error: The standard error of `difference`.
        retention_rate: The higher of the two rates.

    Returns:
        The fraction to trim, of the shape of `difference`.
    """
    fraction = np.where(difference > standard_error, difference + standard_error, 0)
    return np.minimum(fraction / retention_rate, MAX_TRIMMED_FRACTION)


def compute_trimming_shift(values: NDArray, weights: NDArray, fraction: float) -> float:
    """Return how far a weighted mean falls when the top `fraction` of the weight is removed.

    Args:
        values: (students,) the values.
        weights: (students,) weights that sum to 1.
        fraction: In [0, 1).
    """
    if fraction == 0:
        return 0.0
    order = np.argsort(values)
    kept_weights = np.diff(np.minimum(weights[order].cumsum(), 1 - fraction), prepend=0)
    return max(float(weights @ values - np.average(values[order], weights=kept_weights)), 0.0)
