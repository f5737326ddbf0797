"""Standardization of features that may have missing values."""

import numpy as np
from numpy.typing import NDArray


def compute_moments(observations: NDArray) -> tuple[NDArray, NDArray]:
    """Compute each feature's mean and standard deviation, ignoring missing values.

    Args:
        observations: (students, features), NaN where missing.

    Returns:
        (features,) means and (features,) standard deviations. The latter is 1 for a constant.
    """
    is_missing = ~np.isfinite(observations)
    values = np.where(is_missing, np.float64(np.nan), observations)
    is_varying = np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf)
    counts = np.maximum(len(values) - is_missing.sum(axis=0), 1)
    values[is_missing] = 0
    means = values.sum(axis=0) / counts
    values -= means
    values[is_missing] = 0
    variances = np.square(values, out=values).sum(axis=0) / counts
    return means, np.where(is_varying, np.sqrt(variances), 1)


def standardize(observations: NDArray) -> NDArray:
    """Convert each feature to z-scores.

    Args:
        observations: (students, features), NaN where missing.

    Returns:
        (students, features) z-scores, 0 where missing.
    """
    mean, std = compute_moments(observations)
    z_scores = observations - mean
    z_scores /= std
    return np.nan_to_num(z_scores, copy=False)
