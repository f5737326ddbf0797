"""Confidence intervals."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.stats.weights import compute_effective_sample_size

CONFIDENCE_LEVEL = 0.95
LOWER_QUANTILE, UPPER_QUANTILE = 0.025, 0.975  # Of a two-sided interval at CONFIDENCE_LEVEL.
MAX_LEVERAGE = 0.5  # Keeps the correction of a dominant cluster finite.


def compute_welch_degrees_of_freedom(variances: NDArray, sizes: NDArray) -> float:
    """Compute the Welch-Satterthwaite degrees of freedom of a difference in means.

    Args:
        variances: (2,), the variance of each arm's mean.
        sizes: (2,), the sample size of each arm.

    Returns:
        The approximate degrees of freedom.
    """
    return float(variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum())


def compute_t_correction(sample_size: float) -> float:
    """Compute the small-sample correction of a bootstrap interval for a normal mean.

    Args:
        sample_size: Number of observations, or their effective number. Must exceed 1.

    Returns:
        The width of Student's t interval divided by that of the percentile interval.
    """
    from scipy.special import ndtri, stdtrit  # Slow import; loading a plan must avoid it.

    quantile_ratio = stdtrit(sample_size - 1, UPPER_QUANTILE) / ndtri(UPPER_QUANTILE)
    return quantile_ratio * np.sqrt(sample_size / (sample_size - 1))


def compute_cluster_margin(
    influence: NDArray,
    weights: NDArray,
    clusters: NDArray,
    *,
    min_variance: float = 0.0,
    extra_variance: float = 0.0,
    is_cluster_randomized: bool = False,
) -> float:
    """Compute the half-width of a cluster-robust t interval for a weighted mean.

    The degrees of freedom are the effective number of clusters, which is below their count where
    their weights are unequal, minus 1 for each arm.

    Args:
        influence: (students,), each one's contribution to the error of the mean.
        weights: (students,), their weights in the mean.
        clusters: (students,) indices of the independent units.
        min_variance: A lower bound on the estimated variance.
        extra_variance: Variance from another source, to be added.
        is_cluster_randomized: Whether each cluster is in one of two arms. It then has twice its
            weight in its arm's mean, and its residual is corrected for that leverage as in the
            jackknife (CR3; MacKinnon, Nielsen and Webb 2023).

    Returns:
        The half-width at `CONFIDENCE_LEVEL`.
    """
    from scipy.special import stdtrit  # Slow import; loading a plan must avoid it.

    cluster_weights, totals = np.bincount(clusters, weights), np.bincount(clusters, influence)
    mean_count = 2 if is_cluster_randomized else 1
    degrees_of_freedom = max(float(compute_effective_sample_size(cluster_weights)) - mean_count, 1)
    if is_cluster_randomized:
        leverages = np.minimum(2 * cluster_weights / cluster_weights.sum(), MAX_LEVERAGE)
        variance = np.square(totals / (1 - leverages)).sum()
    else:
        variance = np.square(totals).sum() * (1 + 1 / degrees_of_freedom)
    variance = max(variance, min_variance) + extra_variance
    return float(stdtrit(degrees_of_freedom, UPPER_QUANTILE) * np.sqrt(variance))
