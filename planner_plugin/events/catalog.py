"""The definitions of the features. Each is a sum of a metric over a scope, or a ratio of two."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from planner_plugin.events.specification import FeatureSpecification
from planner_plugin.events.timeline import match_names
from planner_plugin.text.names import normalize_name, suggest_name


@dataclass(frozen=True)
class Feature:
    """The definition of one feature.

    Attributes:
        name: Its column in the log.
        group: performance, hints, time, problem solving or autonomy.
        numerator: The metric that is summed.
        denominator: The metric whose sum divides it, or None. A ratio over 0 is 0.
        scope: The earlier events that are summed: mean (all), recent, last or warmup.
        skill: Restricts the sums to events with this skill.
        action: Restricts the sums to the decisions for this action.
    """

    name: str
    group: str
    numerator: str
    denominator: str | None = None
    scope: str = "mean"
    skill: str | None = None
    action: str | None = None


# Group, numerator and denominator by name. Each is a feature in every scope.
RATIOS = {
    "accuracy": ("performance", "correct", "steps"),
    "first_tries": ("performance", "correct", "problems"),
    "errors": ("performance", "errors", "problems"),
    "error_rate": ("performance", "errors", "steps"),
    "assistance": ("performance", "assistance", "steps"),
    "hints": ("hints", "hints", "problems"),
    "hint_rate": ("hints", "hints", "steps"),
    "hints_per_miss": ("hints", "hints", "missed"),
    "seconds": ("time", "seconds", "timed_problems"),
    "log_seconds": ("time", "log_seconds", "timed"),
    "rapid_rate": ("time", "rapid", "timed"),
    "pause_rate": ("time", "paused", "timed"),
    "steps": ("problem solving", "steps", "problems"),
}
SKILL_RATIOS = ("accuracy", "hint_rate", "log_seconds")


@lru_cache(maxsize=64)
def list_features(specification: FeatureSpecification) -> tuple[Feature, ...]:
    """Return the features that `specification` selects, in the order of the catalog.

    Raises:
        ValueError: If an entry of `specification.features` selects nothing.
    """
    catalog = list(_iterate_catalog(specification))
    names, groups = [f.name for f in catalog], [f.group for f in catalog]
    selected: set[int] = set()
    for pattern in specification.features:
        is_match = match_names(names, (pattern,)) | match_names(groups, (pattern,))
        if not is_match.any():
            raise ValueError(
                f"features: {pattern!r} matches no feature or group. "
                + suggest_name(pattern, groups + names)
            )
        selected.update(is_match.nonzero()[0])
    return tuple(catalog[index] for index in sorted(selected))


def _iterate_catalog(specification: FeatureSpecification) -> Iterator[Feature]:
    yield Feature("problems_done", "problem solving", "problems")
    has_warmup = bool(specification.warmup or specification.warmup_count)
    for scope in ("mean", "recent", "last", *["warmup"] * has_warmup):
        for name, (group, numerator, denominator) in RATIOS.items():
            yield Feature(f"{scope}_{name}", group, numerator, denominator, scope)
    for suffix, action in _make_suffixes(specification.actions).items():
        yield Feature(f"problems_with_{suffix}", "autonomy", "decisions", action=action)
        yield Feature(f"last_was_{suffix}", "autonomy", "decisions", scope="last", action=action)
    for suffix, skill in _make_suffixes(specification.skills).items():
        yield Feature(f"steps_on_{suffix}", "problem solving", "steps", skill=skill)
        for name in SKILL_RATIOS:
            yield Feature(f"{name}_on_{suffix}", *RATIOS[name], skill=skill)


def _make_suffixes(labels: tuple[str, ...]) -> dict[str, str]:
    """Map a unique identifier of word characters to each of `labels`, normalized."""
    label_by_suffix: dict[str, str] = {}
    for label in labels:
        suffix = re.sub(r"\W+", "_", label)[:40].strip("_")
        while normalize_name(suffix) in map(normalize_name, label_by_suffix):
            suffix += f"_{len(label_by_suffix) + 1}"
        label_by_suffix[suffix] = normalize_name(label)
    return label_by_suffix
