"""The size of a randomized trial that would confirm an unproven gain."""

import math
from statistics import NormalDist

from planner_plugin.stats.disclosure import round_significant
from planner_plugin.stats.intervals import UPPER_QUANTILE

POWER = 0.8
MIN_STUDENT_COUNT = 20  # The normal approximation understates smaller trials.


def compute_trial_size(gain: float, spread: float, moved_fraction: float = 1.0) -> int:
    """Compute how many students a trial with two equal arms must enroll, to two digits.

    n = 4 (z_0.975 + z_power)² spread² moved_fraction / gain², since only the students whose policy
    changes are compared, and their mean gain is gain / moved_fraction.

    Args:
        gain: The true mean gain over all students.
        spread: The outcome's standard deviation, inflated for clustering and dropout.
        moved_fraction: The fraction of students whose policy is not the baseline.
    """
    quantile_sum = NormalDist().inv_cdf(UPPER_QUANTILE) + NormalDist().inv_cdf(POWER)
    student_count = 4 * (quantile_sum * spread / gain) ** 2 * moved_fraction
    return math.ceil(round_significant(max(student_count, MIN_STUDENT_COUNT / moved_fraction), 2))
