"""Kish's design effect, by which the review's secondary checks allow for clusters."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.stats.weights import divide_or_zero


def compute_design_effects(values: NDArray, clusters: NDArray) -> NDArray:
    """Compute each mean's cluster-robust variance divided by its variance under independence.

    Args:
        values: (students, variables), NaN where missing.
        clusters: (students,) cluster indices.

    Returns:
        (variables,) ratios, at least 1.
    """
    masked = np.ma.masked_invalid(values.astype(float))
    residuals = (masked - masked.mean(axis=0)).filled(0)
    totals = np.array([np.square(np.bincount(clusters, column)).sum() for column in residuals.T])
    return np.maximum(divide_or_zero(totals, np.square(residuals).sum(axis=0)), 1)
