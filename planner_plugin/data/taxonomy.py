"""The paper's feature taxonomy (Eq. 4)."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs

FeatureKind = Literal["system-static", "student-centric", "interaction-driven"]
FEATURE_KINDS: tuple[FeatureKind, ...] = ("system-static", "student-centric", "interaction-driven")


def classify_features(logs: Logs) -> dict[str, FeatureKind]:
    """Classify the features by the step at which they first vary between students.

    A feature is system-static if all students share its value at every step, student-centric if
    it varies in the initial observation, and interaction-driven if it varies only later. Missing
    values are ignored.

    Args:
        logs: The logged episodes.

    Returns:
        The kind of each feature, by feature name.
    """
    is_varying = np.array(
        [_find_varying_features(logs, step) for step in range(logs.lengths.max())]
    )
    kinds = np.where(is_varying[0], 1, np.where(is_varying.any(axis=0), 2, 0))
    return {
        feature: FEATURE_KINDS[kind] for feature, kind in zip(logs.features, kinds, strict=True)
    }


def _find_varying_features(logs: Logs, step: int) -> NDArray:
    """Return a (features,) mask of the features that vary between students at `step`."""
    observations = logs.observations[logs.starts[logs.lengths > step] + step]
    return np.fmin.reduce(observations) < np.fmax.reduce(observations)
