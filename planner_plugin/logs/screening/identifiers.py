"""Detection of features that are identifiers or timestamps, not student state.

No new student shares an id or a date with the logs, so a plan that used such a feature would
classify every new student as out-of-distribution.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs

ID_NAME_PATTERN = re.compile(
    r"^(index|row)$|(^| )(user|student|u)?id$|\b(row|roll|student) (no|number)$"
)
TIME_NAME_PATTERN = re.compile(r"time|date|\b(ts|at|epoch)$")
DATE_PATTERN = re.compile(r"=(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{4}))($|[ T])")
ID_REASON = "it is an id"
DATE_REASON = "it is a date, which new students will not share"
MAX_EXACT_FLOAT32_INTEGER = 2**24


@dataclass(frozen=True)
class IdentifierSettings:
    """Thresholds of identifier detection.

    Attributes:
        min_student_count: With fewer observed values, no feature is classified as an id.
        min_distinct_fraction: Fraction of distinct values that an id exceeds.
    """

    min_student_count: int = 10
    min_distinct_fraction: float = 0.5


SETTINGS = IdentifierSettings()


def find_identifier_features(logs: Logs) -> dict[str, str]:
    """Find features that are ids or dates, by name and initial values.

    Args:
        logs: The logged episodes.

    Returns:
        The exclusion reason by feature name.
    """
    reasons = {}
    for feature, initial_values in zip(logs.features, logs.initial_observations.T, strict=True):
        name, values = normalize_header(feature), initial_values[~np.isnan(initial_values)]
        if DATE_PATTERN.search(feature) or (
            TIME_NAME_PATTERN.search(name) and is_unix_time(values)
        ):
            reasons[feature] = DATE_REASON
        elif ID_NAME_PATTERN.search(name) and _is_high_cardinality(values):
            reasons[feature] = ID_REASON
    return reasons


def normalize_header(header: str) -> str:
    """Convert a header such as userId or user_id to "user id"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", header).strip().casefold()


def is_unix_time(values: NDArray) -> bool:
    """Test whether `values` are Unix times from 2001 to 2096, all in seconds or milliseconds."""
    return len(values) > 0 and any(
        1e9 * unit <= values.min() and values.max() < 4e9 * unit for unit in (1, 1000)
    )


def _is_high_cardinality(values: NDArray) -> bool:
    """Test whether `values` are integers that mostly differ, or too large to differ in float32."""
    if len(values) < SETTINGS.min_student_count or (values % 1).any():
        return False
    is_mostly_distinct = len(np.unique(values)) > SETTINGS.min_distinct_fraction * len(values)
    return bool(is_mostly_distinct or values.min() > MAX_EXACT_FLOAT32_INTEGER)
