"""The stage that turns parsed columns into logs with an explicit study design."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.schema import ROLES
from planner_plugin.logs.columns.propensities import find_propensity_miscalibration
from planner_plugin.logs.design import treatments
from planner_plugin.logs.design.clusters import add_clusters
from planner_plugin.logs.design.groupings import list_groupings
from planner_plugin.logs.design.sample_ratio import find_sample_ratio_mismatch
from planner_plugin.logs.screening.feature_selection import (
    FeatureColumns,
    screen_features,
    select_independent_draws,
)
from planner_plugin.nuisance.behavior_policy import impute_behavior_policy
from planner_plugin.nuisance.strata import Grouping
from planner_plugin.tables.table import Table
from planner_plugin.text.names import normalize_name

MIN_CLUSTERS_PER_STRATUM = 4
UNIT_REASON = "whole groups of it were assigned together, so they are the independent units"


@dataclass(frozen=True)
class DesignResult:
    """Logs with their design, and the diagnostics of that stage.

    Attributes:
        logs: The episodes with clusters, screened features and a complete behavior policy.
        column_usage: A description of how each column was used, by normalized name.
        miscalibration: A description of any disagreement between the draws and their propensities.
        notes: Notes for the user.
    """

    logs: Logs
    column_usage: dict[str, str]
    miscalibration: str | None
    notes: list[str]


def infer_design(logs: Logs, table: Table, columns: FeatureColumns) -> DesignResult:
    """Find what was randomized, test the draws, and estimate the probabilities that are missing.

    The order matters: each test must know which draws are independent, and the propensity model
    must not read a column that follows from the action.

    Args:
        logs: Episodes with unscreened features, and NaN for unknown probabilities.
        table: The table that `logs` was parsed from.
        columns: The feature columns of `logs`.

    Returns:
        The completed logs and their diagnostics.
    """
    is_constant = treatments.find_constant_action_students(logs)
    is_repeat = is_constant[logs.episode_indices] & (logs.steps > 0)
    logs = treatments.make_rows_deterministic(
        logs, is_repeat | treatments.find_fixed_arm_rows(logs)
    )

    groupings = list_groupings(logs, table, columns.reserved)
    logs = add_clusters(logs, groupings)
    miscalibration = find_propensity_miscalibration(
        select_independent_draws(logs)
    ) or find_sample_ratio_mismatch(logs)

    unit = logs.design.cluster_column if logs.design.level == "cluster" else None
    units = {
        each.name: UNIT_REASON for each in groupings if each.name == unit and each.kind != "number"
    }
    logs, usage, leaks, notes = screen_features(logs, table, columns, units)
    groupings = _select_adjustable_groupings(logs, groupings, leaks)
    logs, strata, behavior_notes = impute_behavior_policy(logs, groupings)
    logs = _record_strata(treatments.convert_to_policy_trial(logs, is_constant), table, strata)

    if unit is None and (is_constant.any() or treatments.get_trial_mask(logs).any()):
        logs = replace(logs, design=replace(logs.design, level="student"))
    for name in logs.design.strata + logs.design.time_columns:
        usage[normalize_name(name)] += "; adjusted for"
    return DesignResult(logs, usage, miscalibration, notes + behavior_notes)


def _select_adjustable_groupings(
    logs: Logs, groupings: Sequence[Grouping], leaks: Collection[str]
) -> list[Grouping]:
    """Drop the leaks, and the groupings that have too few clusters to compare within a group."""
    groupings = [grouping for grouping in groupings if grouping.name not in leaks]
    if logs.design.level != "cluster":
        return groupings
    max_group_count = (logs.cluster_indices.max() + 1) / MIN_CLUSTERS_PER_STRATUM
    return [each for each in groupings if len(np.unique(each.values)) <= max_group_count]


def _record_strata(logs: Logs, table: Table, strata: Sequence[Grouping]) -> Logs:
    """Name `strata` in the design, and keep those that `write_logs` would otherwise lose."""
    kept: dict[str, NDArray] = {
        each.name: table.get_text(each.name).map_labels(str, object)
        for each in strata
        if each.name not in (*logs.features, *logs.categories, *ROLES)
    }
    design = replace(
        logs.design,
        strata=tuple(each.name for each in strata if each.kind != "time"),
        time_columns=tuple(each.name for each in strata if each.kind == "time"),
    )
    return replace(logs, design=design, columns={**logs.columns, **kept})
