"""Fold assignment for cross-fitting."""

import numpy as np
from numpy.typing import NDArray


def assign_folds(unit_count: int, fold_count: int, seed: int) -> NDArray:
    """Split units at random into folds whose sizes differ by at most 1.

    Args:
        unit_count: Number of independent units, such as students.
        fold_count: Number of folds.
        seed: Seed of the permutation.

    Returns:
        (units,) fold indices in range(`fold_count`).
    """
    return np.random.default_rng(seed).permutation(unit_count) % fold_count
