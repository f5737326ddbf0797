"""The names and roles of log columns."""

import re
from collections.abc import Collection

from planner_plugin.text.names import clean_text, normalize_name

ROLES = {
    "student": "the student's id",
    "step": "the order of a student's decisions",
    "action": "what the tutor did",
    "propensity": "the tutor's probability of that action",
    "reward": "the reward",
    "pretest": "the pre-test score",
    "posttest": "the post-test score",
    "policy": "the policy drawn for the student",
    "policy_propensity": "the probability of that draw",
    "semester": "the cohort",
    "cluster": "the class, teacher or school whose students are not independent",
    "sample_weight": "the student's sampling weight",
    "truncated": "whether the episode was cut short",
    "feature_specification": "how `prepare` built the features from events",
}
ROLE_BY_COMPACT_NAME = {role.replace("_", ""): role for role in ROLES}
TEXT_COLUMNS = ("student", "action", "policy", "semester", "cluster", "feature_specification")
EXPORT_METADATA_COLUMNS = (
    "course",
    "plan",
    "subgroup",
    "reason",
    "applied_policy",
    "applied_action",
    "explored",
    "recorded_at",
)


def is_export(names: Collection[str]) -> bool:
    """Return whether the column `names` identify a table written by `eduplanner export`."""
    return "plan" in names and "subgroup" in names


def canonicalize_header(header: str) -> str:
    """Map a header to its canonical column name.

    Args:
        header: A header as written in the source, such as "Pre-Test".

    Returns:
        The matching role, "" for a data frame's index column, or else the cleaned header.
    """
    if re.fullmatch(r"unnamed: \d+|__index_level_\d+__|", normalize_name(header)):
        return ""
    return ROLE_BY_COMPACT_NAME.get(
        re.sub(r"[ _.-]", "", normalize_name(header)), clean_text(header)
    )


PROPENSITY_PREFIX = "propensity_"  # Column prefix of the behavior policy's probabilities.
AVAILABILITY_PREFIX = "available_"  # Column prefix of the flags of available actions.

MAX_MAGNITUDE = 1e30  # Observations are float32, whose maximum is about 3e38.
