"""Comparison of the students randomized to the plan's policy and to the baseline."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from planner_plugin.review.results import Observed
from planner_plugin.review.settings import SETTINGS
from planner_plugin.stats.intervals import UPPER_QUANTILE, compute_welch_degrees_of_freedom
from planner_plugin.stats.weights import divide_or_zero

MIN_ARM_SIZE = 3  # Independent units required in each arm.


@dataclass(frozen=True)
class Arms:
    """The two arms of a randomized trial of the plan against the baseline.

    Only a reassigned student can have a nonzero gain, so other students have weight 0 in both arms.

    Attributes:
        is_reassigned: (students,) True where the plan selects a policy other than the baseline.
        weights: (2, students) inverse probability weights of the reassigned students: row 0 for
            those assigned the plan's policy, and row 1 for those assigned the baseline.
        clusters: (students,) indices of the independent units.
        sample_weights: (students,) each student's weight in the population.
    """

    is_reassigned: NDArray
    weights: NDArray
    clusters: NDArray
    sample_weights: NDArray

    @classmethod
    def from_masks(
        cls,
        is_reassigned: NDArray,
        arm_masks: NDArray,
        propensities: NDArray,
        clusters: NDArray | None = None,
        sample_weights: NDArray | None = None,
    ) -> Self:
        """Build the arms with inverse probability weights.

        Args:
            is_reassigned: (students,) True where the planned policy is not the baseline.
            arm_masks: (2, students) who drew the planned policy, and who drew the baseline.
            propensities: (students,) probability of that draw.
            clusters: (students,) cluster indices. By default, students are independent.
            sample_weights: (students,) sampling weights. By default, 1.

        Returns:
            The arms over the same students.
        """
        count = len(is_reassigned)
        clusters = np.arange(count) if clusters is None else clusters
        sample_weights = np.ones(count) if sample_weights is None else sample_weights
        weights = arm_masks * is_reassigned * sample_weights / propensities
        return cls(is_reassigned, weights, clusters, sample_weights)

    def multiply_weights(self, weights: NDArray) -> Self:
        """Return the arms with their weights multiplied by the (students,) `weights`."""
        return replace(self, weights=self.weights * weights)

    def select_students(self, student_mask: NDArray) -> Self:
        """Return the arms restricted to the (students,) boolean `student_mask`."""
        return type(self)(
            self.is_reassigned[student_mask],
            self.weights[:, student_mask],
            self.clusters[student_mask],
            self.sample_weights[student_mask],
        )

    def sum_by_cluster(self, values: NDArray) -> NDArray:
        """Sum (rows, students) `values` within each cluster, to (rows, clusters)."""
        return np.array([np.bincount(self.clusters, row) for row in values])

    @property
    def normalized_weights(self) -> NDArray:
        """(2, students) weights that sum to 1 in each arm."""
        return self.weights / self.weights.sum(axis=1, keepdims=True)

    @property
    def reassigned_fraction(self) -> float:
        """The weighted fraction of students whose planned policy is not the baseline."""
        return float(np.average(self.is_reassigned, weights=self.sample_weights))

    @property
    def unit_counts(self) -> NDArray:
        """(2,) number of independent units in each arm."""
        return np.count_nonzero(self.sum_by_cluster(self.weights), axis=1)


def estimate_contrast(arms: Arms, outcomes: NDArray) -> Observed:
    """Estimate the plan's gain per student, with a cluster-robust Welch 95% confidence interval.

    gain = P(reassigned) (m_plan - m_baseline), where m = Σ w y / Σ w is an arm's inverse
    probability weighted mean. Every reassigned student needs a positive probability of both arms.

    Args:
        arms: The weights w.
        outcomes: (students,) outcomes y.

    Returns:
        The arm sizes, and either the estimate or the reason why there is none.
    """
    student_counts = np.count_nonzero(arms.weights, axis=1)
    result = Observed(with_plan=student_counts[0], with_baseline=student_counts[1])
    if (unit_counts := arms.unit_counts).min() < MIN_ARM_SIZE:
        unit = "" if (unit_counts == student_counts).all() else " clusters"
        reason = (
            f"Of the students whom the plan moves off the baseline, {unit_counts[0]}{unit} drew "
            f"its policy and {unit_counts[1]} the baseline. Each arm needs at least {MIN_ARM_SIZE}."
        )
        return result.model_copy(update={"reason": reason})

    weights = arms.normalized_weights
    means = weights @ outcomes
    residuals = weights * (outcomes - means[:, None])
    if np.abs(residuals).sum() < 1e-12 * max(1, *np.abs(means)):
        return result.model_copy(update={"reason": "Within each arm, all students ended alike."})

    variance, degrees_of_freedom = compute_difference_variance(
        arms.sum_by_cluster(weights), arms.sum_by_cluster(residuals)
    )
    fraction, difference = arms.reassigned_fraction, means[0] - means[1]
    fraction_errors = np.bincount(
        arms.clusters, arms.sample_weights * (arms.is_reassigned - fraction)
    )
    fraction_variance = np.square(fraction_errors / arms.sample_weights.sum()).sum()
    variance = fraction**2 * variance + difference**2 * fraction_variance
    gain = float(fraction * difference)
    margin = float(stdtrit(degrees_of_freedom, UPPER_QUANTILE) * np.sqrt(variance))
    return result.model_copy(update={"gain": gain, "low": gain - margin, "high": gain + margin})


def compute_difference_variance(weights: NDArray, residuals: NDArray) -> tuple[float, float]:
    """Compute the sandwich variance of a difference in weighted means.

    Args:
        weights: (2, clusters) each cluster's share of each arm.
        residuals: (2, clusters) each cluster's sum of weighted residuals in each arm.

    Returns:
        The variance, and its Welch-Satterthwaite degrees of freedom on effective cluster counts.
    """
    effective_sizes = 1 / np.square(weights).sum(axis=1)  # Kish's formula.
    norms = np.linalg.norm(residuals, axis=1)
    # Add one pseudo-observation of the pooled variance: a small arm can have variance 0 by chance.
    pooled_variance = np.square(effective_sizes * norms).sum() / (effective_sizes - 1).sum()
    variances = norms**2 + max(pooled_variance, 1e-100) / effective_sizes**2
    # A cluster with students in both arms correlates the two means.
    correlation = divide_or_zero(residuals[0] @ residuals[1], norms.prod())
    variance = max(variances.sum() - 2 * correlation * np.sqrt(variances.prod()), 0)
    overlap = weights[0] @ weights[1] * np.sqrt(effective_sizes.prod())
    degrees_of_freedom = compute_welch_degrees_of_freedom(variances, effective_sizes)
    return float(variance), float(degrees_of_freedom / (1 + overlap**2))


def run_balance_test(
    arms: Arms, observations: NDArray, rng: np.random.Generator
) -> tuple[NDArray, float]:
    """Test the largest difference between the arms' feature means, by a wild cluster bootstrap.

    Args:
        arms: The arm weights.
        observations: (students, features) standardized initial observations.
        rng: Source of the random signs.

    Returns:
        The (features,) differences, plan arm minus baseline arm, and the p-value.
    """
    plan_weights, baseline_weights = arms.normalized_weights
    centered = observations - observations[arms.weights.any(axis=0)].mean(axis=0)
    terms = arms.sum_by_cluster((plan_weights - baseline_weights) * centered.T).T
    differences, terms = terms.sum(axis=0), terms[terms.any(axis=1)]
    batches = (
        rng.choice([-1.0, 1.0], (SETTINGS.resample_batch_size, len(terms)))
        for _ in range(SETTINGS.resample_batch_count)
    )
    null_statistics = np.concatenate([abs(signs @ terms).max(axis=1) for signs in batches])
    exceedance_count = np.count_nonzero(null_statistics >= abs(differences).max() - 1e-9)
    return differences, (1 + exceedance_count) / (1 + len(null_statistics))
