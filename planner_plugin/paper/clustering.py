"""Algorithm 1, lines 1 to 3: distill the features, and partition the students."""

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from planner_plugin.data.dataset import Logs
from planner_plugin.data.taxonomy import classify_features
from planner_plugin.paper.ticc.estimator import SETTINGS, TICC
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.stats.scaling import standardize


def select_student_centric_features(logs: Logs) -> NDArray:
    """Return the indices of the features that Eq. 4 does not classify as system-static."""
    categories = classify_features(logs)
    return np.flatnonzero([categories[feature] != "system-static" for feature in logs.features])


def find_varying_columns(standardized: NDArray, columns: NDArray) -> NDArray:
    """Return the indices in `columns` where (rows, features) `standardized` is not constant."""
    return columns[standardized[:, columns].any(axis=0)]


def fit_partition(
    logs: Logs, *, distill: bool = True, clusterer: BaseEstimator | None = None, seed: int = 0
) -> GaussianRule:
    """Cluster the students into subgroups.

    Args:
        logs: Logged episodes.
        distill: Use the student-sensitive features only. False is the "max. features" ablation.
        clusterer: Any scikit-learn clusterer. None is TICC, with its cluster count by silhouette.
        seed: Used if the clusterer's `random_state` is None.

    Returns:
        The rule that assigns an initial observation to a subgroup.
    """
    observations = logs.initial_observations
    features = select_student_centric_features(logs) if distill else np.arange(len(logs.features))
    standardized = standardize(observations)
    columns = find_varying_columns(standardized, features)
    if not len(columns) or len(logs) < 2 * SETTINGS.min_cluster_size:
        return GaussianRule.from_labels(observations, columns, np.zeros(len(logs), int))

    model = TICC() if clusterer is None else clone(clusterer)
    if model.get_params().get("random_state", seed) is None:
        model.set_params(random_state=seed)
    if isinstance(model, TICC) and model.window > 1:
        labels = _label_initial_windows(logs, features, model)
    else:
        labels = model.fit_predict(standardized[:, columns])
        if isinstance(model, TICC):
            rule = GaussianRule.from_gaussians(
                observations, columns, model.means_, model.precisions_, np.log(model.weights_)
            )
            return _drop_small_clusters(rule, observations)
    rule = GaussianRule.from_labels(observations, columns, labels)
    return _drop_small_clusters(rule, observations)


def _label_initial_windows(logs: Logs, features: NDArray, model: TICC) -> NDArray:
    """Fit `model` to each episode's first `model.window` windows, and label the first one.

    Episodes shorter than `model.window` form a separate cluster, labeled -1.
    """
    lengths = np.minimum(logs.lengths, 2 * model.window - 1) * (logs.lengths >= model.window)
    if not lengths.any():
        raise ValueError(
            f"TICC's window={model.window} exceeds every episode's length. Decrease window."
        )
    row_mask = logs.steps < lengths[logs.episode_indices]
    standardized = standardize(logs.observations[row_mask])
    columns = find_varying_columns(standardized, features)
    model.fit(standardized[:, columns], lengths=lengths[lengths > 0])
    labels = np.full(len(logs), -1)
    labels[lengths > 0] = model.labels_[logs.steps[row_mask] == 0]
    return labels


def _drop_small_clusters(rule: GaussianRule, observations: NDArray) -> GaussianRule:
    """Drop components below `min_cluster_size`; their members go to the next most probable."""
    while len(rule) > 1:
        sizes = np.bincount(rule.assign_subgroups(observations), minlength=len(rule))
        if sizes.min() >= SETTINGS.min_cluster_size:
            break
        is_kept = np.arange(len(rule)) != sizes.argmin()
        log_weights = np.log(sizes[is_kept].clip(min=1) / len(observations))
        precisions = rule.precision_cholesky[is_kept] @ rule.precision_cholesky[is_kept].mT
        rule = GaussianRule.from_mixture(
            observations, rule.axes, rule.means[is_kept], precisions, log_weights
        )
    return rule
