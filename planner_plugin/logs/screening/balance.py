"""Detection of post-treatment features by their imbalance between randomized treatments."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.logs.design.treatments import derive_arm_probabilities, get_trial_mask
from planner_plugin.nuisance.strata import sum_by_group
from planner_plugin.stats.sampling import subsample_rows
from planner_plugin.stats.scaling import standardize


@dataclass(frozen=True)
class BalanceSettings:
    """Settings of the balance test.

    Attributes:
        false_positive_rate: Probability that any valid feature of a log is flagged.
        max_cell_count: Rows are sampled so that the test reads at most this many values.
        max_standardized_value: Standardized features are clipped to this magnitude.
    """

    false_positive_rate: float = 0.01
    max_cell_count: int = 2_000_000
    max_standardized_value: float = 3


SETTINGS = BalanceSettings()


def find_imbalanced_features(logs: Logs) -> list[str]:
    """Find features that correlate with the random draw on their own row.

    For any x known before the draw, x (1[a] - β(a|s)) has mean 0. A policy is drawn before the
    first decision, so it is tested against the initial observation.

    Args:
        logs: Episodes with their clusters, and with NaN for unknown `behavior`.

    Returns:
        Feature names.
    """
    is_imbalanced = _test_balance(logs, np.arange(len(logs.taken)), logs.taken, logs.behavior)
    if get_trial_mask(logs).any():
        is_imbalanced |= _test_balance(logs, logs.starts, *derive_arm_probabilities(logs)[1:])
    return [logs.features[index] for index in np.flatnonzero(is_imbalanced)]


def _test_balance(logs: Logs, rows: NDArray, drawn: NDArray, probabilities: NDArray) -> NDArray:
    """Return a (features,) mask, by a self-normalized score test of each feature and treatment."""
    feature_count, treatment_count = len(logs.features), probabilities.shape[1]
    max_row_count = SETTINGS.max_cell_count // max(feature_count, 1)
    sample = subsample_rows(np.flatnonzero(probabilities.max(axis=1) < 1), max_row_count)
    if not len(sample) or not feature_count:
        return np.zeros(feature_count, dtype=bool)
    rows, limit = rows[sample], SETTINGS.max_standardized_value
    values = standardize(logs.observations[rows]).clip(-limit, limit)
    values -= values.mean(axis=0)
    residuals = np.eye(treatment_count)[drawn[sample]] - probabilities[sample]
    residuals = residuals[:, int(treatment_count == 2) :]  # Two treatments give one contrast.
    if logs.design.level == "cluster":
        units = logs.cluster_indices[logs.episode_indices[rows]]
        scores = [sum_by_group(values * residual[:, None], units) for residual in residuals.T]
        variances = np.square(scores).sum(axis=1).T
    else:
        # The design's own variance guards against a skewed feature and a rare treatment.
        bernoulli = (probabilities[sample] * (1 - probabilities[sample]))[:, -residuals.shape[1] :]
        variances = np.maximum(values.T**2 @ residuals**2, values.T**2 @ bernoulli)
    z_scores = np.abs(values.T @ residuals) / np.sqrt(variances + 1e-9)
    threshold = NormalDist().inv_cdf(1 - SETTINGS.false_positive_rate / (2 * z_scores.size))
    return z_scores.max(axis=1) > threshold
