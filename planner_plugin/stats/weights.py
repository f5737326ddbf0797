"""Arithmetic on sample weights and importance weights."""

import numpy as np
from numpy.typing import NDArray


def compute_effective_sample_size(weights: NDArray) -> NDArray:
    """Compute Kish's effective sample size, (Σw)² / Σw².

    Args:
        weights: (samples, ...) non-negative weights.

    Returns:
        (...) effective sample sizes; 0 where every weight is 0.
    """
    return divide_or_zero(weights.sum(axis=0) ** 2, (weights**2).sum(axis=0))


def divide_or_zero(numerator: NDArray, denominator: NDArray) -> NDArray:
    """Divide elementwise, returning 0 where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def exponentiate_log_weights(log_weights: NDArray) -> NDArray:
    """Compute exp(log w - max log w), which neither overflows nor underflows for all samples.

    Args:
        log_weights: (samples, ...) logarithms of the weights.

    Returns:
        (samples, ...) weights divided by their maximum over samples; 0 if all are 0.
    """
    maximum = log_weights.max(axis=0)
    return np.exp(log_weights - np.where(np.isfinite(maximum), maximum, 0))
