"""Detection of distribution shift between new students and the plan's training data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from planner_plugin.data.encoding import Categories, map_features_to_columns
from planner_plugin.plan import Plan
from planner_plugin.review.design_effect import compute_design_effects
from planner_plugin.review.results import Drift, Shift
from planner_plugin.review.settings import SETTINGS


def assess_drift(
    plan: Plan, initial_observations: NDArray, memberships: NDArray, clusters: NDArray
) -> Drift:
    """Compare the subgroup frequencies and feature means with those of the training data.

    Args:
        plan: Holds the statistics of the training data.
        initial_observations: (students, features), in the plan's feature order.
        memberships: (students, subgroups) indicators, all False for a cold start.
        clusters: (students,) cluster indices.

    Returns:
        The cold start count, the chi-squared p-value and the shifted features.
    """
    from scipy.stats import chi2_contingency  # Slow import; `assign` must avoid it.

    subgroup_counts = memberships.sum(axis=0)
    # The first-order Rao-Scott correction.
    effective_counts = subgroup_counts / compute_design_effects(memberships, clusters).mean()
    table = np.array(
        [effective_counts, [subgroup.students for subgroup in plan.findings.subgroups]]
    )
    table = table[:, table.any(axis=0)]
    is_testable = subgroup_counts.any() and table.shape[1] > 1
    return Drift(
        cold_starts=len(initial_observations) - int(subgroup_counts.sum()),
        subgroup_p_value=float(chi2_contingency(table).pvalue) if is_testable else None,
        features=find_mean_shifts(plan, initial_observations, clusters),
    )


def find_mean_shifts(
    plan: Plan, initial_observations: NDArray, clusters: NDArray
) -> tuple[Shift, ...]:
    """Find the features whose mean shifted significantly, with a Bonferroni correction.

    Args:
        plan: Holds the statistics of the training data.
        initial_observations: (students, features), in the plan's feature order.
        clusters: (students,) cluster indices.

    Returns:
        The shifts that also exceed `min_drift`, in decreasing order of magnitude.
    """
    deviations = np.ma.masked_invalid(
        (initial_observations - plan.rule.summary.center) / plan.rule.summary.scale
    )
    means = deviations.mean(axis=0).filled(0)
    variances = np.maximum(deviations.var(axis=0).filled(1), 1)
    variances *= compute_design_effects(initial_observations, clusters)
    standard_errors = np.sqrt(
        variances / np.maximum(deviations.count(axis=0), 1) + 1 / plan.findings.students
    )
    critical_value = -ndtri(SETTINGS.significance_level / 2 / len(means))
    is_shifted = abs(means) > np.maximum(critical_value * standard_errors, SETTINGS.min_drift)
    return tuple(
        Shift(feature=plan.features[index], deviations=means[index])
        for index in np.argsort(-abs(means))
        if is_shifted[index]
    )


def find_shifted_features(
    deviations: NDArray, features: Sequence[str], categories: Categories
) -> list[str]:
    """Find numeric features whose cohort mean is so shifted that the unit may have changed.

    Args:
        deviations: (students, features), standardized by the training data's mean and std.
        features: Feature names.
        categories: The values of each categorical column. Their one-hot features are skipped.

    Returns:
        The names of the shifted features.
    """
    masked_deviations = np.ma.masked_invalid(deviations)
    has_enough_values = masked_deviations.count(axis=0) >= SETTINGS.min_cohort_size
    shifted_mask = has_enough_values & (
        abs(masked_deviations.mean(axis=0).filled(0)) > SETTINGS.min_cohort_shift
    )
    one_hot_features = map_features_to_columns(list(categories), categories)
    return [
        name
        for name, is_shifted in zip(features, shifted_mask, strict=True)
        if is_shifted and name not in one_hot_features
    ]
