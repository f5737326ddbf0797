"""Deterministic subsampling, which bounds the cost of a test on a large log."""

import numpy as np
from numpy.typing import NDArray


def subsample_rows(rows: NDArray, max_row_count: int) -> NDArray:
    """Return a deterministic sample of at most `max_row_count` of the sorted indices `rows`."""
    if len(rows) <= max_row_count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_row_count, replace=False))
