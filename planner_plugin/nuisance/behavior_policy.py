"""Cross-fitted estimation of the behavior policy β(·|s) from the logged actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.availability import mask_unavailable_actions
from planner_plugin.data.dataset import Logs
from planner_plugin.data.encoding import map_features_to_columns
from planner_plugin.data.schema import PROPENSITY_PREFIX
from planner_plugin.nuisance.classifiers import ClassificationTask
from planner_plugin.nuisance.strata import (
    Grouping,
    compute_group_indices,
    compute_residual_z_score,
    fit_fixed_effects,
    select_strata,
)
from planner_plugin.stats.cross_fitting import assign_folds
from planner_plugin.stats.g_test import compute_quantile_bins
from planner_plugin.stats.sampling import subsample_rows
from planner_plugin.stats.scaling import standardize


@dataclass(frozen=True)
class BehaviorPolicySettings:
    """Settings of behavior policy estimation.

    Attributes:
        fold_count: Cross-fitting folds, split by cluster.
        max_row_count: Rows used for screening.
        familywise_error_rate: Level of the test that any input predicts the action.
        bin_count: Quantile bins of an input in that test.
        min_feature_z_score: Its z-score above which a feature is selected.
        min_feature_count: Lower bound on the number of selected features.
        min_propensity: Lower bound on the estimated propensity of a logged action.
        pseudocount: Added to each action's count in the marginal distribution.
        smoothing_weight: Weight of the marginal distribution in a classifier's predictions.
        level_tolerance: Distance within which propensities are one ε-greedy level.
        sum_tolerance: Allowed error in the sum of an ε-greedy distribution, and the minimum
            distance between its two levels.
    """

    fold_count: int = 5
    max_row_count: int = 20_000
    familywise_error_rate: float = 0.02
    bin_count: int = 8
    min_feature_z_score: float = 2.5
    min_feature_count: int = 8
    min_propensity: float = 0.005
    pseudocount: float = 0.5
    smoothing_weight: float = 1e-3
    level_tolerance: float = 1e-3
    sum_tolerance: float = 0.01


SETTINGS = BehaviorPolicySettings()


def impute_behavior_policy(
    logs: Logs, groupings: Sequence[Grouping]
) -> tuple[Logs, list[Grouping], list[str]]:
    """Estimate the action probabilities that the log does not determine.

    Args:
        logs: Logs with NaN for unknown `behavior` and `propensities`.
        groupings: Columns that may be strata of the unlogged propensities.

    Returns:
        The logs with both fields complete, the strata, and notes for the user.
    """
    notes = []
    if (logs.propensities == 1).all():
        notes.append(
            "Every propensity is 1: the tutor never chose an action at random, so single decisions "
            "say nothing about actions that it did not take."
        )
    rows = np.flatnonzero(np.isnan(logs.behavior[:, 0]))
    if not len(rows):
        return logs, [], notes
    behavior, is_unlogged = logs.behavior.copy(), np.isnan(logs.propensities)
    behavior[rows] = estimate_behavior_policy(logs, rows)
    strata: list[Grouping] = []
    if is_unlogged.any():
        behavior[is_unlogged], strata = _adjust_for_strata(logs, behavior, groupings)
    estimates = logs.gather_logged_actions(behavior).clip(SETTINGS.min_propensity)
    if is_unlogged.any():
        scope = "" if is_unlogged.all() else f" for {is_unlogged.mean():.0%} of the decisions"
        notes.append(
            f"No propensity was logged{scope}, so it was estimated, for each student from the "
            "others. Results hold only if the tutor acted on nothing but the logged features."
        )
    if not is_unlogged[rows].all():
        notes.append(
            "The log has the probability of each action taken, but not of the others, which were "
            f"estimated. Columns {PROPENSITY_PREFIX}<action> would make them exact."
        )
    logs = replace(
        logs,
        behavior=behavior,
        propensities=np.where(is_unlogged, estimates, logs.propensities),
        has_estimated_propensities=bool(is_unlogged.any()),
    )
    return logs, strata, notes


def _adjust_for_strata(
    logs: Logs, behavior: NDArray, groupings: Sequence[Grouping]
) -> tuple[NDArray, list[Grouping]]:
    """Return the rows of `behavior` without a logged propensity, with fixed effects of strata."""
    rows = np.flatnonzero(np.isnan(logs.propensities))
    probabilities = behavior[rows]
    strata = select_strata(logs, rows, probabilities, groupings)
    # A classifier's estimates of small strata are noise that opposes each fold's own actions.
    names = {each.name for each, groups in strata.items() if groups.max() >= SETTINGS.bin_count}
    column_by_feature = map_features_to_columns(list(logs.categories), logs.categories)
    is_stratum = [column_by_feature.get(feature, feature) in names for feature in logs.features]
    if any(is_stratum):
        masked = replace(logs, observations=np.where(is_stratum, 0, logs.observations))
        probabilities = estimate_behavior_policy(masked, rows)
    partitions = list(strata.values())
    if logs.available is not None:  # Masking alone does not reproduce the actions' frequencies.
        partitions.append(np.zeros(len(rows), dtype=int))
    return fit_fixed_effects(probabilities, logs.taken[rows], partitions), list(strata)


def estimate_behavior_policy(logs: Logs, rows: NDArray) -> NDArray:
    """Predict each student's action probabilities with models fitted on other students.

    The estimate is the marginal action distribution, unless an input predicts the action. Then
    classifiers are tried in order of flexibility, until no input predicts the residual. One
    replaces the current best if its held-out log-likelihood is higher by a standard error.

    Args:
        logs: The logged episodes.
        rows: (rows,) indices of the decisions to fit and predict.

    Returns:
        (rows, actions) probabilities.
    """
    taken, action_count = logs.taken[rows], len(logs.actions)
    available = None if logs.available is None else logs.available[rows]
    clusters = logs.cluster_indices[logs.episode_indices[rows]]
    folds = assign_folds(logs.cluster_indices.max() + 1, SETTINGS.fold_count, seed=0)[clusters]
    is_cluster_level = logs.design.level == "cluster"
    frequencies = np.tile(np.bincount(taken, minlength=action_count) / len(rows), (len(rows), 1))
    # A fold of a few clusters is so unbalanced that the others' frequencies mispredict it.
    marginals = (
        frequencies if is_cluster_level else _cross_fit_marginals(taken, action_count, folds)
    )
    best = marginals = mask_unavailable_actions(marginals, available)
    inputs = select_propensity_features(
        logs, rows, mask_unavailable_actions(frequencies, available)
    )
    if inputs is None:
        return marginals
    min_probability, training_mask = detect_epsilon_greedy(logs.propensities[rows], action_count)
    task = ClassificationTask(_encode_inputs(inputs), taken, folds, training_mask, marginals)
    logged_entries = np.arange(len(rows)), taken
    for predictions in task.iterate_predictions():
        for predicted in predictions:
            predicted = min_probability + (1 - action_count * min_probability) * predicted
            predicted += SETTINGS.smoothing_weight * (marginals - predicted)
            predicted = mask_unavailable_actions(predicted, available)
            log_ratios = np.log(predicted[logged_entries] / best[logged_entries])
            if is_cluster_level:
                log_ratios = np.bincount(clusters, log_ratios)
            if log_ratios.sum() > log_ratios.std() * np.sqrt(len(log_ratios)):
                best = predicted
        z_scores = _compute_z_scores(np.column_stack([inputs, best.max(axis=1)]), best, taken)
        if not _is_significant(z_scores) and not min_probability:  # Exploration masks a misfit.
            break
    return best


def _encode_inputs(inputs: NDArray) -> NDArray:
    """Standardize (rows, inputs), and append an indicator for each input with missing values."""
    is_missing = np.isnan(inputs)
    return standardize(np.hstack([inputs, is_missing[:, is_missing.any(axis=0)]])).astype(
        np.float32
    )


def _compute_z_scores(inputs: NDArray, probabilities: NDArray, taken: NDArray) -> NDArray:
    """Return (inputs,), how clearly each input predicts the action beyond `probabilities`."""
    sample = subsample_rows(np.arange(len(taken)), SETTINGS.max_row_count)
    probabilities, taken = np.asfortranarray(probabilities[sample]), taken[sample]
    return np.array(
        [
            compute_residual_z_score(probabilities, taken, bins)
            for bins in _bin_inputs(inputs[sample])
        ]
    )


def _bin_inputs(inputs: NDArray) -> Iterator[NDArray]:
    """Yield (rows,) bins of each input: its values if they are few, else its quantile intervals."""
    for values in np.ascontiguousarray(inputs.T):
        codes = compute_group_indices(values)
        is_discrete = codes.max() < SETTINGS.bin_count**2
        yield codes if is_discrete else compute_quantile_bins(values, SETTINGS.bin_count)


def _is_significant(z_scores: NDArray) -> bool:
    """Test the largest of `z_scores`, with Bonferroni correction."""
    return z_scores.max() > NormalDist().inv_cdf(1 - SETTINGS.familywise_error_rate / len(z_scores))


def _cross_fit_marginals(action_indices: NDArray, action_count: int, folds: NDArray) -> NDArray:
    """Return the (rows, actions) smoothed action frequencies outside each row's fold."""
    counts = np.bincount(
        folds * action_count + action_indices, minlength=SETTINGS.fold_count * action_count
    ).reshape(-1, action_count)
    training_counts = counts.sum(axis=0) - counts + SETTINGS.pseudocount * counts.any(axis=0)
    return (training_counts / training_counts.sum(axis=1, keepdims=True))[folds]


def detect_epsilon_greedy(propensities: NDArray, action_count: int) -> tuple[float, NDArray]:
    """Detect an ε-greedy behavior policy by its two propensity levels.

    The greedy rows of such a policy are noise-free labels of its decision rule.

    Args:
        propensities: (rows,) probabilities of the logged actions.
        action_count: Number of actions.

    Returns:
        The minimum action probability ε / `action_count` and a (rows,) training mask of the greedy
        rows. For any other policy, 0 and a mask of all rows.
    """
    low, high = propensities.min(), propensities.max()
    level_distances = np.minimum(propensities - low, high - propensities)
    has_two_levels = (level_distances < SETTINGS.level_tolerance).all()
    sum_error = abs(high + (action_count - 1) * low - 1)
    if has_two_levels and sum_error < SETTINGS.sum_tolerance < high - low:
        return low, propensities > (low + high) / 2
    return 0, np.ones(len(propensities), dtype=bool)


def select_propensity_features(logs: Logs, rows: NDArray, marginals: NDArray) -> NDArray | None:
    """Select the features that predict the action.

    Args:
        logs: The logged episodes.
        rows: (rows,) decision indices.
        marginals: (rows, actions) probabilities under the null hypothesis.

    Returns:
        (rows, inputs) selected features followed by the context features, or None if no input is
        significant after Bonferroni correction.
    """
    sample = subsample_rows(np.arange(len(rows)), SETTINGS.max_row_count)
    inputs = np.hstack(
        [logs.observations[rows[sample]], build_context_features(logs, rows[sample])]
    )
    z_scores = _compute_z_scores(inputs, marginals[sample], logs.taken[rows[sample]])
    if not _is_significant(z_scores):
        return None
    feature_z_scores = z_scores[: len(logs.features)]
    significant_count = (feature_z_scores > SETTINGS.min_feature_z_score).sum()
    selected = np.argsort(-feature_z_scores)[: max(significant_count, SETTINGS.min_feature_count)]
    return np.hstack(
        [logs.observations[np.ix_(rows, selected)], build_context_features(logs, rows)]
    )


def build_context_features(logs: Logs, rows: NDArray) -> NDArray:
    """Return (rows, inputs): step, its parity, cohort, previous action (or -1), availability."""
    steps = logs.steps[rows]
    previous_actions = np.where(steps > 0, logs.taken[rows - 1], -1)
    columns = [steps, steps % 2, logs.cohort_indices[rows], previous_actions]
    if logs.available is not None:
        columns += list(logs.available[rows].T)
    return np.array(columns, dtype=np.float32).T
