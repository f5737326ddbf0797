"""An anytime-valid confidence sequence for the difference between two randomized arms."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PRIOR_PRECISION = 4.0  # The sequence is tightest for effects of about 1 / sqrt(4) std.


@dataclass(frozen=True)
class SequentialInterval:
    """The current interval of a confidence sequence for the plan's arm minus the baseline's.

    Attributes:
        with_plan: Number of students in the plan's arm.
        with_baseline: Number of students in the baseline's arm.
        difference: The point estimate, or None while an arm has fewer than 2 clusters.
        low: The lower bound, or None while the interval is unbounded.
        high: The upper bound, likewise.
    """

    with_plan: int
    with_baseline: int
    difference: float | None = None
    low: float | None = None
    high: float | None = None


def compute_critical_value(information: float, degrees_of_freedom: float, alpha: float) -> float:
    """Return the |t| at which the Bayesian t-test's Bayes factor reaches 1 / `alpha`.

    With a normal prior of precision g on the standardized effect, and r = g / (g + information),

        B = sqrt(r) * ((1 + t² / ν) / (1 + r t² / ν)) ** ((ν + 1) / 2).

    For normal outcomes, B is a martingale under the null hypothesis. By Ville's inequality it ever
    reaches 1 / `alpha` with probability at most `alpha`. For other outcomes that is asymptotic.

    Args:
        information: The outcome's variance over that of the estimate: 1 / (1 / n₁ + 1 / n₂).
        degrees_of_freedom: ν, of the variance estimate.
        alpha: The two-sided error rate over all looks.

    Returns:
        The critical value, or infinity if no t is extreme enough yet.
    """
    shrinkage = PRIOR_PRECISION / (PRIOR_PRECISION + information)
    bound = (shrinkage * alpha**2) ** (1 / (degrees_of_freedom + 1))
    if bound <= shrinkage:
        return math.inf
    return math.sqrt(degrees_of_freedom * (1 - bound) / (bound - shrinkage))


def estimate_difference(
    outcomes: NDArray, arm_weights: NDArray, clusters: NDArray, alpha: float
) -> SequentialInterval:
    """Compare two inverse probability weighted means, with a cluster-robust variance.

    Args:
        outcomes: (students,), NaN where not yet known.
        arm_weights: (2, students), 1 / P(assignment) in the plan's arm and in the baseline's, and
            0 outside the arm.
        clusters: (students,) non-negative cluster indices.
        alpha: The two-sided error rate over all looks.

    Returns:
        The current interval.
    """
    is_included = ~np.isnan(outcomes) & arm_weights.any(axis=0)
    outcomes, clusters = outcomes[is_included], clusters[is_included]
    arm_weights = arm_weights[:, is_included]
    plan_count, baseline_count = np.count_nonzero(arm_weights, axis=1).tolist()
    if min(np.count_nonzero(np.bincount(clusters, row)) for row in arm_weights) < 2:
        return SequentialInterval(plan_count, baseline_count)

    weights = arm_weights / arm_weights.sum(axis=1, keepdims=True)
    means = weights @ outcomes
    cluster_weights = np.array([np.bincount(clusters, row) for row in weights])
    cluster_residuals = np.array(
        [np.bincount(clusters, row) for row in weights * (outcomes - means[:, None])]
    )
    sizes = 1 / np.square(cluster_weights).sum(axis=1)  # Kish's effective number of clusters.
    sums_of_squares = np.square(sizes[:, None] * cluster_residuals).sum(axis=1)
    # A small arm can miss a rare outcome, so no arm's variance is below the pooled one. That
    # includes one pseudo-observation of the total variance, since both arms can be constant.
    pooled_variance = (sums_of_squares.sum() + outcomes.var()) / (sizes.sum() - 1)
    variances = np.maximum(sums_of_squares / (sizes - 1), pooled_variance)

    difference = float(means[0] - means[1])
    critical_value = compute_critical_value(1 / (1 / sizes).sum(), sizes.min() - 1, alpha)
    if math.isinf(critical_value) or np.ptp(outcomes) == 0:
        return SequentialInterval(plan_count, baseline_count, difference)
    margin = critical_value * math.sqrt((variances / sizes).sum())
    return SequentialInterval(
        plan_count, baseline_count, difference, difference - margin, difference + margin
    )
