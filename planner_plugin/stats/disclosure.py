"""Statistical disclosure control: summaries too coarse to reveal one student's value."""

import numpy as np
from numpy.typing import NDArray

MIN_CELL_SIZE = 5  # No value or summary of fewer students is stored.
MIN_RELATIVE_STEP = 1 / 16  # The finest rounding step of a mean, in standard deviations.
STUDENT_INFLUENCE = 4  # One student moves a mean by about this many standard deviations / count.


def winsorize(values: NDArray) -> NDArray:
    """Replace the values that only a few students have by less extreme ones.

    Args:
        values: (students,), NaN where missing.

    Returns:
        The observed values, sorted, with up to `MIN_CELL_SIZE - 1` clipped at each end. They are
        constant if fewer than `MIN_CELL_SIZE` differ from the median, and [0] if too few are left.
    """
    values = np.sort(values).astype(np.float64, copy=False)
    values = values[: values.searchsorted(np.nan)]
    if len(values) < MIN_CELL_SIZE:
        return np.zeros(1)
    at_median = values[values == values[len(values) // 2]]
    if len(values) - len(at_median) < MIN_CELL_SIZE:
        return at_median if len(at_median) >= MIN_CELL_SIZE else np.zeros(1)
    clip_count = min(MIN_CELL_SIZE - 1, len(values) // 10)
    return values.clip(values[clip_count], values[-1 - clip_count])


def round_significant(value: float, digit_count: int) -> float:
    """Round `value` to `digit_count` significant digits."""
    return float(f"{value:.{digit_count}g}")


def compute_rounding_step(std: float, student_count: int) -> float:
    """Return a power of 2 that exceeds one student's usual influence on a mean."""
    relative_step = max(MIN_RELATIVE_STEP, STUDENT_INFLUENCE / student_count)
    return float(2 ** np.ceil(np.log2(std * relative_step)))


def compute_coarse_moments(observations: NDArray) -> tuple[NDArray, NDArray]:
    """Compute each feature's winsorized mean and standard deviation, and round them.

    Args:
        observations: (students, features), NaN where missing.

    Returns:
        (features,) means and (features,) standard deviations. The latter is 1 for a constant.
    """
    means, stds = np.zeros(observations.shape[1]), np.ones(observations.shape[1])
    for index, values in enumerate(map(winsorize, observations.T)):
        if values[0] == values[-1]:
            means[index] = values[0]
            continue
        step = compute_rounding_step(values.std(), len(values))
        means[index] = np.round(values.mean() / step) * step
        stds[index] = max(np.round(values.std() / step), 1) * step
    return means, stds


def compute_coarse_range(observations: NDArray, margin: float) -> tuple[NDArray, NDArray]:
    """Compute round bounds around each feature's winsorized range.

    Args:
        observations: (students, features), NaN where missing.
        margin: The bounds extend the range by at least this multiple of it on each side.

    Returns:
        (features,) lower and (features,) upper bounds, multiples of a power of 10.
    """
    ends = [winsorize(values)[[0, -1]] for values in observations.T]
    low, high = np.reshape(ends, (-1, 2)).T
    extension = margin * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    step = 10 ** np.floor(np.log10(extension))
    bounds = np.floor((low - extension) / step) * step, np.ceil((high + extension) / step) * step
    # Without this, 3 * 0.1 would be printed as 0.30000000000000004.
    low, high = (np.array([round_significant(value, 12) for value in side]) for side in bounds)
    return low, high
