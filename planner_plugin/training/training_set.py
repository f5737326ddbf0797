"""Selection of the students who train."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from policies.training import sample_training_mask
from policies.training.trainer import check_student_count


def sample_training_set(logs: Logs, share: float, seed: int) -> tuple[Logs, NDArray]:
    """Sample whole clusters of students, independently of the row order of the log.

    Args:
        logs: The logged episodes.
        share: Fraction of the clusters, or else of the students, to select.
        seed: Seed of the sample.

    Returns:
        The episodes in the order of their fingerprints, and those (students,) fingerprints.

    Raises:
        ValueError: If `share` is out of range, or the sample cannot train a Q-network.
    """
    if not logs.features or len(logs.actions) < 2:
        raise ValueError(
            f"A DQN needs a feature to act on and two actions to choose from, and the log has "
            f"{len(logs.features)} and {len(logs.actions)}. See what `eduplanner inspect` reads."
        )
    unit_keys = logs.fingerprints if logs.clusters is None else logs.cluster_indices
    indices = np.flatnonzero(sample_training_mask(unit_keys, share, seed))
    check_student_count(int(logs.has_outcome[indices].sum()))
    indices = indices[np.argsort(logs.fingerprints[indices], kind="stable")]
    return logs.subset(indices), logs.fingerprints[indices]
