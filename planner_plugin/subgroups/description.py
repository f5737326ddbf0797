"""Text description of a subgroup, from the features that distinguish it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.findings import Trait
from planner_plugin.stats.disclosure import MIN_CELL_SIZE, compute_coarse_moments
from planner_plugin.stats.scaling import standardize

TIME_UNITS = ("seconds", "minutes", "hours")


@dataclass(frozen=True)
class DescriptionSettings:
    """Settings for selecting the features that describe a subgroup.

    Attributes:
        min_deviation: Minimum distance of the subgroup mean from the overall mean, in standard
            deviations.
        max_correlation: A feature is redundant at this absolute correlation with a selected one.
        max_trait_count: Maximum number of features in a profile.
        max_phrase_count: Maximum number of features named in a description.
    """

    min_deviation: float = 0.25
    max_correlation: float = 0.9
    max_trait_count: int = 8
    max_phrase_count: int = 3


SETTINGS = DescriptionSettings()


def describe_subgroup(
    initial_observations: NDArray,
    member_mask: NDArray,
    features: Sequence[str],
    categories: Mapping[str, tuple[str, ...]],
) -> tuple[str, tuple[Trait, ...]]:
    """Describe a subgroup by the features whose means deviate most from the overall means.

    Args:
        initial_observations: (students, features) of all students.
        member_mask: (students,) True for the members of the subgroup.
        features: Feature names.
        categories: The values of each categorical column.

    Returns:
        A phrase such as "many hints, many errors", and the statistics of the selected features in
        decreasing order of absolute deviation.
    """
    if member_mask.all():
        return "all students", ()
    if min(member_mask.sum(), (~member_mask).sum()) < MIN_CELL_SIZE:
        return ("a few students" if member_mask.mean() < 0.5 else "nearly all students"), ()
    center, scale = compute_coarse_moments(initial_observations)
    member_observations = initial_observations[member_mask]
    has_values = (~np.isnan(member_observations)).sum(axis=0) >= MIN_CELL_SIZE
    means = np.where(has_values, compute_coarse_moments(member_observations)[0], center)
    deviations = (means - center) / scale
    z_scores_by_index: dict[int, NDArray] = {}
    for index in np.argsort(-np.abs(deviations), kind="stable"):
        if (
            abs(deviations[index]) < SETTINGS.min_deviation
            or len(z_scores_by_index) == SETTINGS.max_trait_count
        ):
            break
        z_scores = standardize(initial_observations[:, [index]])[:, 0]
        limit = SETTINGS.max_correlation * len(z_scores)
        if all(abs(z_scores @ other) < limit for other in z_scores_by_index.values()):
            z_scores_by_index[index] = z_scores
    traits = tuple(
        Trait(
            feature=features[i],
            mean=means[i],
            overall=center[i],
            deviations=deviations[i],
        )
        for i in z_scores_by_index
    )
    is_binary = {
        features[index]: (np.isin(values, (0, 1)) | np.isnan(values)).all()
        for index in z_scores_by_index
        for values in [initial_observations[:, index]]
    }
    description = ", ".join(
        _format_trait(trait, categories, is_binary[trait.feature])
        for trait in _deduplicate_traits(traits)[: SETTINGS.max_phrase_count]
    )
    return description or "close to the average student", traits


def _format_trait(trait: Trait, categories: Mapping[str, tuple[str, ...]], is_binary: bool) -> str:
    """Format `trait` as a phrase such as "many hints" or "school is north"."""
    is_above_mean = trait.deviations > 0
    column, _, value = trait.feature.partition("=")
    if value not in categories.get(column, ()):
        column, value = trait.feature, "1"
    if is_binary:
        if abs(trait.mean - is_above_mean) < 0.01:
            return f"{column} {'is' if is_above_mean else 'is not'} {value}"
        return f"{column} {'often' if is_above_mean else 'seldom'} {value}"
    name = " ".join(_split_words(trait.feature))
    if re.search(r"[^sui]s$", name) and not name.endswith(TIME_UNITS):  # Plural: a count feature.
        return f"{'many' if is_above_mean else 'few'} {name}"
    return f"{'high' if is_above_mean else 'low'} {name}"


def _split_words(feature: str) -> list[str]:
    return feature.replace("_", " ").split()


def _deduplicate_traits(traits: Sequence[Trait]) -> list[Trait]:
    """Drop each trait whose feature name shares a word stem with an earlier retained one."""
    seen_stems: set[str] = set()
    distinct_traits = []
    for trait in traits:
        if seen_stems.isdisjoint(
            stems := {word.casefold()[:4] for word in _split_words(trait.feature)}
        ):
            distinct_traits.append(trait)
            seen_stems |= stems
    return distinct_traits
