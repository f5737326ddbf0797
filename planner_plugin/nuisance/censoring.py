"""Inverse probability of censoring weights, for students who left before the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.stats.g_test import compute_g_test_z_score
from planner_plugin.stats.scaling import standardize
from planner_plugin.text.names import format_count

FEATURE_BLOCK_SIZE = 16  # Features standardized at a time, which bounds memory use.


@dataclass(frozen=True)
class CensoringSettings:
    """Settings of the discrete-time hazard model of censoring.

    Attributes:
        min_student_count: With fewer censored or uncensored students, no model is fitted.
        max_feature_count: Limit on the selected features, and on the selected interactions.
        max_category_count: Semesters or policies, by frequency, that the model distinguishes.
        interaction_z_margin: Added to the selection threshold of a feature-action interaction.
        max_standardized_value: Standardized covariates are clipped to this magnitude.
        prior_std: Standard deviation of the normal prior on each coefficient.
        max_weight_ratio: Cap on a weight, as a multiple of the median weight.
        min_dependence_z_score: Threshold for reporting dependence on the actions (p < 0.01).
    """

    min_student_count: int = 5
    max_feature_count: int = 8
    max_category_count: int = 20
    interaction_z_margin: float = 1
    max_standardized_value: float = 4
    prior_std: float = 2
    max_weight_ratio: float = 20
    min_dependence_z_score: float = 2.33


SETTINGS = CensoringSettings()


def add_censoring_weights(logs: Logs, is_censored: NDArray) -> tuple[Logs, list[str]]:
    """Reweight the students with an outcome to represent the censored students too.

    Args:
        logs: Logs whose `weights` are 1 with an outcome and 0 without.
        is_censored: (students,) whether the student left, or the log ends, before the outcome.

    Returns:
        The logs whose `weights` are censoring weights times sample weights, and notes for the user.
    """
    weights, notes = logs.weights, []
    if is_censored.any():
        weights, note = compute_censoring_weights(logs, is_censored)
        notes.append(note)
    if logs.sample_weights is not None:
        weights = weights * logs.sample_weights
    return replace(logs, weights=weights), notes


def compute_censoring_weights(logs: Logs, is_censored: NDArray) -> tuple[NDArray, str]:
    """Compute inverse probability of censoring weights.

    A student with an outcome has weight 1 / Π_t (1 - h_t), where the hazard h_t of censoring after
    decision t is a ridge logistic regression on the state and the action history. This is unbiased
    if censoring depends only on logged variables.

    Args:
        logs: Logs whose `weights` are 1 with an outcome and 0 without.
        is_censored: (students,) whether the student left before the outcome.

    Returns:
        (students,) weights that sum to the number of students at risk, and a note for the user.
    """
    has_outcome = logs.has_outcome
    is_at_risk = has_outcome | is_censored
    rows = logs.get_rows(is_at_risk)
    events = np.isin(rows, logs.ends[is_censored])
    was_truncated = logs.is_truncated is not None and logs.is_truncated.any()
    note = (
        f"{format_count(is_censored.sum(), 'student')} ({is_censored.mean():.1%}) left"
        f"{', or were cut off,' if was_truncated else ''} before the outcome. They are not scored "
        "0: those who stayed are weighted to stand in for them. "
    )
    if min(is_censored.sum(), has_outcome.sum()) < SETTINGS.min_student_count:
        weights = has_outcome * is_at_risk.sum() / has_outcome.sum()
        return weights, note + "They are too few to tell whether leaving depends on the action."
    state_terms, action_terms = build_hazard_terms(logs, rows, events)
    _, null_log_likelihood = fit_hazard_model(state_terms, events)
    logits, log_likelihood = fit_hazard_model(state_terms + action_terms, events)
    log_weights = np.bincount(
        logs.episode_indices[rows], np.logaddexp(0, logits), minlength=len(logs)
    )
    log_ratios = log_weights - np.median(log_weights[has_outcome])
    weights = has_outcome * np.exp(np.minimum(log_ratios, np.log(SETTINGS.max_weight_ratio)))
    z_score = compute_g_test_z_score(log_likelihood - null_log_likelihood, len(action_terms))
    if z_score > SETTINGS.min_dependence_z_score:
        note += _describe_action_dependence(logs.actions, logs.taken[rows], events)
    else:
        note += "There is no sign that leaving depends on the action."
    return weights * is_at_risk.sum() / weights.sum(), note


def fit_hazard_model(terms: list[NDArray], events: NDArray) -> tuple[NDArray, float]:
    """Fit a ridge logistic regression with an unpenalized intercept.

    Args:
        terms: (rows,) values of each covariate.
        events: (rows,) whether the student was censored after this decision.

    Returns:
        (rows,) log-odds of censoring, and the log-likelihood of `events`.
    """
    from sklearn.linear_model import LogisticRegression

    design = np.array(terms, dtype=float).T
    # The tolerance applies to the mean gradient, which is small when events are rare.
    model = LogisticRegression(C=SETTINGS.prior_std**2, solver="newton-cholesky", tol=1e-8)
    logits = model.fit(design, events).decision_function(design)
    return logits, float(logits @ events - np.logaddexp(0, logits).sum())


def build_hazard_terms(
    logs: Logs, rows: NDArray, events: NDArray
) -> tuple[list[NDArray], list[NDArray]]:
    """Build the covariates of the hazard model.

    Args:
        logs: The logged episodes.
        rows: (rows,) decision indices of the episodes at risk.
        events: (rows,) whether the student was censored after this decision.

    Returns:
        Two lists of (rows,) terms: functions of the state alone, and functions of the actions.
    """
    steps, action_indices = logs.steps[rows], logs.taken[rows]
    episode_indices = logs.episode_indices[rows]
    # A student who only misses the post-test is censored at the final step.
    is_first, is_final = steps == 0, steps == steps.max()
    centered_actions = np.eye(len(logs.actions))[action_indices]
    centered_actions -= centered_actions.mean(axis=0)
    cumsum = np.cumsum(centered_actions, axis=0) - centered_actions
    action_history = (cumsum - cumsum[np.arange(len(rows)) - steps]) / np.sqrt(steps.mean() + 1)

    state_terms = [_standardize_and_clip(steps), is_first, is_final]
    current, cumulative = centered_actions.T[1:], action_history.T[1:]  # Action 0 is the reference.
    action_terms = [*current, *(current * is_first), *cumulative, *(cumulative * is_final)]
    if logs.semesters is not None:
        state_terms += [mask[episode_indices] for mask in _encode_indicators(logs.semesters)]
    if logs.assigned_policies is not None:
        action_terms += [
            mask[episode_indices] for mask in _encode_indicators(logs.assigned_policies)
        ]

    residuals = _subtract_group_means(_subtract_group_means(events, steps), action_indices)
    main_z, interaction_z = _compute_z_scores(logs.observations, rows, residuals, centered_actions)
    for feature in _select_significant(main_z, margin=0):
        state_terms.append(_standardize_and_clip(logs.observations[rows, feature]))
    for index in _select_significant(interaction_z.ravel(), SETTINGS.interaction_z_margin):
        feature, action = np.unravel_index(index, interaction_z.shape)
        values = _standardize_and_clip(logs.observations[rows, feature])
        action_terms.append(values * centered_actions[:, action])
    return state_terms, action_terms


def _describe_action_dependence(
    actions: Sequence[str], action_indices: NDArray, events: NDArray
) -> str:
    """Return a note that names the actions with the highest and lowest censoring rates."""
    rates = {actions[i]: events[action_indices == i].mean() for i in np.unique(action_indices)}
    ranked = sorted(rates, key=rates.__getitem__)
    return (
        f"Leaving depends on the action: {rates[ranked[-1]]:.1%} left right after {ranked[-1]}, "
        f"and {rates[ranked[0]]:.1%} after {ranked[0]}. Gains are as if every student had stayed."
    )


def _subtract_group_means(values: NDArray, groups: NDArray) -> NDArray:
    """Center (rows,) `values` within the (rows,) integer `groups`."""
    return values - (np.bincount(groups, values) / np.bincount(groups).clip(1))[groups]


def _encode_indicators(labels: NDArray) -> list[NDArray]:
    """Return a mask for each frequent label, with the most frequent as the omitted reference."""
    codes = np.unique(labels, return_inverse=True)[1]
    by_frequency = np.argsort(-np.bincount(codes))
    return [codes == code for code in by_frequency[1 : SETTINGS.max_category_count]]


def _compute_z_scores(
    observations: NDArray, rows: NDArray, residuals: NDArray, centered_actions: NDArray
) -> tuple[NDArray, NDArray]:
    """Return score-test |z| of (features,) main effects and (features, actions) interactions."""
    factors = np.column_stack([np.ones(len(rows)), centered_actions]) * residuals[:, None]
    z_scores = np.zeros((observations.shape[1], factors.shape[1]))
    for start in range(0, len(z_scores), FEATURE_BLOCK_SIZE):
        columns = slice(start, start + FEATURE_BLOCK_SIZE)
        block = _standardize_and_clip(observations[rows, columns]).T
        z_scores[columns] = block @ factors / np.sqrt(block**2 @ factors**2 + 1e-12)
    return np.abs(z_scores[:, 0]), np.abs(z_scores[:, 1:])


def _select_significant(z_scores: NDArray, margin: float) -> NDArray:
    """Return indices of the top `z_scores` that exceed the expected null maximum by `margin`."""
    top = np.argsort(-z_scores)[: SETTINGS.max_feature_count]
    return top[z_scores[top] > np.sqrt(2 * np.log(len(z_scores) + 5)) + margin]


def _standardize_and_clip(values: NDArray) -> NDArray:
    """Convert (rows, ...) `values` to clipped z-scores, with 0 for a missing value."""
    limit = SETTINGS.max_standardized_value
    return np.clip(standardize(values), -limit, limit)
