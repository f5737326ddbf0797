"""The pipeline that parses, validates and screens tables into `Logs`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.design import StudyDesign
from planner_plugin.data.schema import PROPENSITY_PREFIX, is_export
from planner_plugin.events import SPECIFICATION_COLUMN, FeatureSpecification
from planner_plugin.logs.columns.actions import read_actions, read_policy_probabilities
from planner_plugin.logs.columns.design import (
    read_availability,
    read_clusters,
    read_sample_weights,
    read_truncation,
)
from planner_plugin.logs.columns.episodes import (
    Episodes,
    check_duplicate_sources,
    fill_semesters,
    read_assignments,
    sort_episodes,
)
from planner_plugin.logs.columns.exports import (
    drop_empty_episodes,
    exclude_unstarted_students,
    fill_empty_episodes,
)
from planner_plugin.logs.columns.outcomes import (
    Outcomes,
    RewardAggregation,
    get_outcome_name,
    join_scores,
    read_outcomes,
    score_dropouts,
)
from planner_plugin.logs.columns.propensities import (
    check_unavailable_probabilities,
    derive_behavior_policy,
    read_propensities,
)
from planner_plugin.logs.design.inference import infer_design
from planner_plugin.logs.screening.feature_selection import add_observations, find_reserved_columns
from planner_plugin.nuisance.censoring import add_censoring_weights
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.readers import Source, SourceTable
from planner_plugin.tables.sources import check_mapped_columns, read_table
from planner_plugin.tables.table import Table
from planner_plugin.text.names import format_names

MISCALIBRATION_ADVICE = (
    "If students are missing from the log, add each with their action and an empty reward. "
    "Otherwise correct the propensities. Estimating them would hide missing students, and could "
    "show a gain that is not there."
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Options of `read_logs`. Most have a command-line equivalent.

    Attributes:
        columns: Headers by the name to read them under, as in {"student": "Anon Student Id"}.
        features: The columns to use as features, in order. By default, all without another role.
        ignore: Columns to exclude.
        actions: The actions, in the order of a policy's outputs.
        scores: A table of `student`, `pretest` and `posttest` to join.
        max_score: Maximum possible test score, or magnitude of a reward that looks like an error.
        rewards: "last" counts only each student's last reward; "sum" counts all, even where they
            look like one outcome repeated.
        dropout_outcome: The return of students who left. By default they are censored.
        policy_columns: Prefixes of the columns that `columns:` policies read.
        assignments_only: For a review, keep an export's students who have no recorded decision.
    """

    columns: Mapping[str, str] | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    actions: Sequence[str] | None = None
    scores: Source | None = None
    max_score: float = 1.0
    rewards: RewardAggregation | None = None
    dropout_outcome: float | None = None
    policy_columns: Sequence[str] = ()
    assignments_only: bool = False

    def __post_init__(self) -> None:
        for option in ("features", "ignore", "actions", "policy_columns"):
            if (names := getattr(self, option)) is not None:
                names = filter(None, names.split(",")) if isinstance(names, str) else names
                object.__setattr__(self, option, [str(name).strip() for name in names])


@dataclass(frozen=True)
class ReadResult:
    """Parsed logs with their diagnostics.

    Attributes:
        logs: The episodes. Invalid for estimation unless `miscalibration` is None.
        column_usage: A description of how each column was used, by header.
        is_censored: (students,), whether the student left, or the log ends, before the outcome.
        miscalibration: A description of any propensity miscalibration.
    """

    logs: Logs
    column_usage: dict[str, str]
    is_censored: NDArray = field(repr=False)
    miscalibration: str | None


def read_logs(sources: Source | Sequence[Source], **options: Any) -> Logs:
    """Read tutor logs from a file or a data frame, or from one for each semester.

    Args:
        sources: CSV, TSV, Parquet, JSON, workbook, SPSS or Stata files, or pandas or polars frames.
        **options: Fields of `ReadOptions`, such as `columns`, `features`, `ignore` and `scores`.

    Returns:
        The validated episodes, with the behavior policy and the censoring weights.

    Raises:
        ValueError: If the log is invalid or ambiguous. The message names the location and the fix.

    Examples:
        >>> logs = read_logs(
        ...     {
        ...         "student": ["a", "a", "b"],
        ...         "action": ["WE", "PS", "PS"],
        ...         "propensity": [0.5, 0.5, 0.5],
        ...         "reward": [0, 1, 3],
        ...         "hints": [0, 2, 1],
        ...     }
        ... )
        >>> logs.actions, logs.features, logs.returns().tolist()
        (('PS', 'WE'), ('hints',), [1.0, 3.0])
    """
    result = read_with_diagnostics(sources, ReadOptions(**options))
    if result.miscalibration:
        raise ValueError(
            f"{format_names(result.logs.sources) or 'The data frame'}: the propensities do not fit "
            f"the actions: {result.miscalibration}. {MISCALIBRATION_ADVICE}"
        )
    return result.logs


def read_with_diagnostics(sources: Source | Sequence[Source], options: ReadOptions) -> ReadResult:
    """Read tutor logs, and report miscalibrated propensities instead of raising an error.

    Args:
        sources: As for `read_logs`.
        options: How to read them.

    Returns:
        The logs and their diagnostics.
    """
    schema = ColumnSchema(("student", "action"), options.columns or {})
    table, source_tables, notes = _load_table(sources, schema, options)
    episodes, episode_notes = sort_episodes(table)
    outcomes, outcome_notes = read_outcomes(episodes, options.max_score, options.rewards)
    is_truncated = read_truncation(episodes)
    has_left = _find_dropouts(episodes, outcomes, is_truncated)
    if options.dropout_outcome is not None:
        outcomes = score_dropouts(episodes, outcomes, has_left, options.dropout_outcome)
        is_truncated = None if is_truncated is None else is_truncated & ~has_left
        has_left = np.zeros_like(has_left)
    if is_truncated is not None:
        is_censored = (outcomes.is_censored | is_truncated) & ~outcomes.is_unscorable
        outcomes = replace(outcomes, is_censored=is_censored)
    logs, prefixes = _read_decisions(episodes, outcomes, options)
    check_unavailable_probabilities(episodes.table, logs)
    notes += [*episode_notes, *outcome_notes, *logs.notes]

    reserved = find_reserved_columns(table, schema, logs.actions, prefixes, options.policy_columns)
    logs, columns = add_observations(
        logs, episodes, options.features, reserved, outcomes.uses_test_scores
    )
    check_duplicate_sources(logs, episodes)
    design = infer_design(logs, episodes.table, columns)
    notes += design.notes
    is_censored = outcomes.is_censored
    if options.assignments_only:
        is_censored, unstarted_notes = exclude_unstarted_students(episodes, is_censored)
        notes += unstarted_notes
    logs = replace(design.logs, has_left=has_left & is_censored, is_truncated=is_truncated)
    logs, censoring_notes = add_censoring_weights(logs, is_censored)

    hashes = {source.name: source.sha256 for source in source_tables if source.sha256}
    usage_by_header = {
        header: design.column_usage.get(key, "ignored")
        for source in source_tables
        for key, header in source.headers.items()
    }
    logs = replace(logs, notes=(*notes, *censoring_notes), sources=hashes)
    miscalibration = None if options.assignments_only else design.miscalibration
    return ReadResult(logs, usage_by_header, outcomes.is_censored, miscalibration)


def _find_dropouts(episodes: Episodes, outcomes: Outcomes, is_truncated: NDArray | None) -> NDArray:
    """Return (episodes,) whether the student left. An export marks some of those as truncated."""
    if is_truncated is None:
        return outcomes.is_censored
    table = episodes.table
    is_exported = np.array([is_export(source.names) for source in table.sources])
    return np.where(
        is_truncated, is_exported[table.source_indices[episodes.ends]], outcomes.is_censored
    )


def _load_table(
    sources: Source | Sequence[Source], schema: ColumnSchema, options: ReadOptions
) -> tuple[Table, list[SourceTable], list[str]]:
    """Return the filtered table with any scores joined, the unfiltered sources, and notes."""
    notes: list[str] = []
    raw_tables = [read_table(sources, schema, notes)]
    ignored = [raw_tables[0].find_column(name, "--ignore") for name in options.ignore or ()]
    if required := set(ignored) & set(schema.required):
        raise ValueError(f"--ignore {format_names(required)}: a required column cannot be ignored.")
    table = fill_semesters(raw_tables[0].drop_columns(ignored))
    if options.assignments_only:
        table = fill_empty_episodes(table, options.actions)
    else:
        table, dropped_notes = drop_empty_episodes(table)
        notes += dropped_notes
    if options.scores is not None:
        scores = read_table(
            options.scores, replace(schema, required=("student", "posttest")), notes
        )
        table, join_notes = join_scores(table, scores, options.max_score)
        notes += join_notes
        raw_tables.append(scores)
    check_mapped_columns(schema, raw_tables)
    return table, [source for raw_table in raw_tables for source in raw_table.sources], notes


def _read_decisions(
    episodes: Episodes, outcomes: Outcomes, options: ReadOptions
) -> tuple[Logs, list[str]]:
    """Return logs with no features and NaN for unknown probabilities, and the policy prefixes."""
    table = episodes.table

    def read_export_labels(name: str, rows: NDArray) -> NDArray | None:
        return (
            table.get_text(name).map_labels(str, object)[rows] if is_export(table.names) else None
        )

    actions, action_indices, has_action_order = read_actions(table, options.actions)
    policies = read_policy_probabilities(table, actions, options.policy_columns)
    assigned, assigned_propensities, notes = read_assignments(episodes)
    specification = FeatureSpecification.from_cells(table.get_text(SPECIFICATION_COLUMN).labels)
    logs = Logs(
        features=(),
        actions=actions,
        students=episodes.get_constant_labels("student"),
        lengths=episodes.lengths,
        observations=np.empty((len(table), 0), dtype=np.float32),
        taken=action_indices,
        rewards=outcomes.rewards,
        propensities=read_propensities(
            table, actions, action_indices, policies.get(PROPENSITY_PREFIX)
        ),
        behavior=np.empty((len(table), 0)),
        weights=(~outcomes.is_censored & ~outcomes.is_unscorable).astype(float),
        semesters=episodes.get_constant_labels("semester", unify=True)
        if "semester" in table
        else None,
        assigned_policies=assigned,
        assigned_propensities=assigned_propensities,
        plans=read_export_labels("plan", episodes.starts),
        subgroups=read_export_labels("subgroup", episodes.starts),
        applied_policies=read_export_labels("applied_policy", episodes.ends),
        clusters=read_clusters(episodes),
        sample_weights=read_sample_weights(episodes),
        available=read_availability(table, actions, action_indices),
        design=StudyDesign(dropout_outcome=options.dropout_outcome),
        outcome_name=get_outcome_name(table, outcomes),
        columns={p + a: policies[p][:, i] for p in policies for i, a in enumerate(actions)},
        has_action_order=has_action_order,
        feature_specification=specification.to_json() if specification else None,
        notes=tuple(notes),
    )
    return replace(logs, behavior=derive_behavior_policy(logs, policies)), list(policies)
