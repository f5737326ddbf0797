"""G-test of independence between a binned feature and the logged action."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class GTestSettings:
    """Settings of the G-test.

    Attributes:
        min_bin_count: Quantile bins per feature, unless there are more actions than this.
    """

    min_bin_count: int = 8


SETTINGS = GTestSettings()


def compute_quantile_bins(values: NDArray, bin_count: int) -> NDArray:
    """Discretize values by quantile.

    Args:
        values: (rows,). NaN gets a separate bin, as does a value that is tied at a quantile.
        bin_count: Number of quantile intervals.

    Returns:
        (rows,) bin indices.
    """
    observed = np.sort(values[~np.isnan(values)])
    if not len(observed):
        return np.zeros(len(values), dtype=int)
    quantiles = observed[len(observed) * np.arange(1, bin_count) // bin_count]
    tied = quantiles[
        observed.searchsorted(quantiles, "right") - observed.searchsorted(quantiles) > 1
    ]
    edges = np.unique(np.concatenate([quantiles, np.nextafter(tied, np.inf), [np.inf]]))
    return np.searchsorted(edges, values, "right")


def bin_features(observations: NDArray, action_count: int) -> list[NDArray]:
    """Discretize each feature into at least as many quantile intervals as there are actions.

    Args:
        observations: (rows, features).
        action_count: Number of actions.

    Returns:
        (rows,) bin indices for each feature.
    """
    bin_count = max(SETTINGS.min_bin_count, action_count)
    return [compute_quantile_bins(x, bin_count) for x in np.ascontiguousarray(observations.T)]


def compute_log_likelihood(bin_indices: NDArray, action_indices: NDArray) -> tuple[float, int]:
    """Compute the log-likelihood of the actions under each bin's empirical distribution.

    Args:
        bin_indices: (rows,) bin of each row.
        action_indices: (rows,) logged actions.

    Returns:
        The log-likelihood, and the degrees of freedom of the contingency table.
    """
    action_count = action_indices.max() + 1
    cell_count = (bin_indices.max() + 1) * action_count
    counts = np.bincount(bin_indices * action_count + action_indices, minlength=cell_count)
    counts = counts.reshape(-1, action_count)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    degrees_of_freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(counts[counts > 0] @ np.log(frequencies[counts > 0])), degrees_of_freedom


def compute_null_log_likelihood(action_indices: NDArray) -> float:
    """Return the log-likelihood of (rows,) `action_indices` under their marginal distribution."""
    return compute_log_likelihood(np.zeros_like(action_indices), action_indices)[0]


def compute_log_likelihood_ratios(
    binned_features: Sequence[NDArray], action_indices: NDArray
) -> tuple[NDArray, NDArray]:
    """Compare each feature's conditional model of the action with the marginal model.

    Args:
        binned_features: (rows,) bin indices for each feature.
        action_indices: (rows,) logged actions.

    Returns:
        (features,) log-likelihood ratios and (features,) degrees of freedom.
    """
    results = [compute_log_likelihood(bins, action_indices) for bins in binned_features]
    log_likelihoods, degrees_of_freedom = np.reshape(results, (-1, 2)).T
    return log_likelihoods - compute_null_log_likelihood(action_indices), degrees_of_freedom


def compute_g_test_z_score(
    log_likelihood_ratio: NDArray | float, degrees_of_freedom: NDArray | int
) -> NDArray:
    """Convert a log-likelihood ratio to a z-score by the Wilson-Hilferty approximation.

    Under the null hypothesis, 2 * `log_likelihood_ratio` is asymptotically chi-squared (Wilks).

    Args:
        log_likelihood_ratio: Log-likelihood of the full model minus that of the null model.
        degrees_of_freedom: Difference in parameter count. Values below 1 are treated as 1.

    Returns:
        z-scores, approximately standard normal under the null hypothesis.
    """
    degrees_of_freedom = np.maximum(degrees_of_freedom, 1)
    variance = 2 / (9 * degrees_of_freedom)
    cube_root = np.cbrt(2 * log_likelihood_ratio / degrees_of_freedom)
    return (cube_root - 1 + variance) / np.sqrt(variance)
