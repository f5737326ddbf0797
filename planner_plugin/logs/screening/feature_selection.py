"""Selection of the feature columns, and a description of how each column was used."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from planner_plugin.data.dataset import Logs
from planner_plugin.data.encoding import map_features_to_columns
from planner_plugin.data.schema import (
    AVAILABILITY_PREFIX,
    EXPORT_METADATA_COLUMNS,
    PROPENSITY_PREFIX,
    ROLES,
    is_export,
)
from planner_plugin.logs.columns.episodes import Episodes
from planner_plugin.logs.columns.features import classify_columns, read_observations
from planner_plugin.logs.screening.balance import find_imbalanced_features
from planner_plugin.logs.screening.datashop import find_datashop_exclusions
from planner_plugin.logs.screening.identifiers import find_identifier_features
from planner_plugin.logs.screening.leakage import (
    find_action_determinants,
    find_action_leaks,
    find_outcome_leaks,
    find_outcome_proxies,
)
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.table import Table
from planner_plugin.text.names import format_count, format_names, normalize_name

EXCLUDED_PREFIX = "left out: "
FEATURE_ROLES = ("pretest", "step", "semester")  # The roles that may also be features.
OUTCOME_LEAK_REASON = (
    "it restates the outcome, so it seems to have been recorded after the decision"
)
ACTION_LEAK_REASON = (
    "it gives away its own row's action, so either it was recorded after the decision or the "
    "propensities are wrong"
)
IMBALANCE_REASON = (
    "it differs between the randomly drawn treatments, so it seems to have been recorded after "
    "the decision"
)


@dataclass(frozen=True)
class FeatureColumns:
    """The columns that were read as features, before screening.

    Attributes:
        column_by_feature: The source column of each feature.
        is_explicit: Whether the user listed the features.
        reserved: The result of `find_reserved_columns`.
        excluded: The exclusion reason of each column that could not be read as a feature.
    """

    column_by_feature: Mapping[str, str]
    is_explicit: bool
    reserved: Mapping[str, str]
    excluded: Mapping[str, str]


def find_reserved_columns(
    table: Table,
    schema: ColumnSchema,
    actions: Sequence[str],
    prefixes: Iterable[str],
    declared_prefixes: Collection[str],
) -> dict[str, str]:
    """Find the columns that are not features by default.

    Args:
        table: The log table.
        schema: The user's column mapping.
        actions: Action names.
        prefixes: Prefixes of all action probability columns, detected or declared.
        declared_prefixes: The prefixes that the user declared.

    Returns:
        A usage description by normalized column name.
    """
    usage = {
        normalize_name(name): EXCLUDED_PREFIX + reason
        for name, reason in find_datashop_exclusions(table, schema).items()
    }
    if is_export(table.names):
        usage |= {
            key: "bookkeeping"
            for key in table.names
            if key in EXPORT_METADATA_COLUMNS or key.startswith(PROPENSITY_PREFIX)
        }
    usage |= {
        normalize_name(AVAILABILITY_PREFIX + action): f"whether the tutor could take {action}"
        for action in actions
    }
    for prefix in prefixes:
        # With actions 0 and 1, columns s0 and s1 could equally be features.
        if prefix in declared_prefixes or not (actions[0].isdigit() and prefix[-1].isalpha()):
            owner = "the tutor's" if prefix == PROPENSITY_PREFIX else "a policy's"
            usage |= {
                normalize_name(prefix + action): f"{owner} probability of {action}"
                for action in actions
            }
    return usage | {role: description for role, description in ROLES.items() if role != "pretest"}


def add_observations(
    logs: Logs,
    episodes: Episodes,
    requested_features: Sequence[str] | None,
    reserved_columns: Mapping[str, str],
    uses_test_scores: bool,
) -> tuple[Logs, FeatureColumns]:
    """Read the columns that may be features.

    Args:
        logs: Logs without features.
        episodes: The sorted log table.
        requested_features: The `features` option. None selects every column that is not reserved.
        reserved_columns: The result of `find_reserved_columns`.
        uses_test_scores: Whether any reward is a normalized learning gain.

    Returns:
        The logs with observations, and the columns that they come from.
    """
    table, is_explicit = episodes.table, requested_features is not None
    if requested_features is None:
        names = [name for key, name in table.names.items() if key not in reserved_columns]
    else:
        names = _resolve_requested_columns(table, requested_features)
    categories, excluded = classify_columns(table, names, is_explicit)
    column_by_feature = map_features_to_columns([n for n in names if n not in excluded], categories)
    features = tuple(column_by_feature)
    observations = read_observations(table, features, categories)
    if uses_test_scores and "pretest" in features:  # It may be on only one row of an episode.
        pretest = observations[:, features.index("pretest")]
        episode_pretest = episodes.repeat_per_row(np.fmax.reduceat(pretest, episodes.starts))
        np.copyto(pretest, episode_pretest, where=np.isnan(pretest))
    logs = replace(logs, features=features, observations=observations, categories=categories)
    return logs, FeatureColumns(column_by_feature, is_explicit, reserved_columns, excluded)


def screen_features(
    logs: Logs, table: Table, columns: FeatureColumns, unit_reasons: Mapping[str, str]
) -> tuple[Logs, dict[str, str], list[str], list[str]]:
    """Remove ids, dates, units of assignment and suspected leaks, unless the user listed them.

    Args:
        logs: Logs with their clusters and unscreened features.
        table: The table that `logs` was parsed from.
        columns: The feature columns of `logs`.
        unit_reasons: The exclusion reason of each column that is the unit of assignment.

    Returns:
        The screened logs, a usage description by normalized column name, the names of the leaks,
        and notes for the user.
    """
    column_by_feature, reserved_columns = columns.column_by_feature, columns.reserved
    post_treatment = _flag_post_treatment_columns(logs, column_by_feature)
    leaks = post_treatment | {
        column_by_feature[f]: OUTCOME_LEAK_REASON for f in find_outcome_leaks(logs)
    }
    leaks = {
        name: reason for name, reason in leaks.items() if name not in ("pretest", *unit_reasons)
    }
    flagged = leaks | {column_by_feature[f]: r for f, r in find_identifier_features(logs).items()}
    flagged |= {name: r for name, r in unit_reasons.items() if name in column_by_feature.values()}
    design = replace(logs.design, post_treatment_columns=tuple(leaks))
    logs, excluded, notes = replace(logs, design=design), dict(columns.excluded), []
    if columns.is_explicit:
        notes += _format_notes(
            "Used because --features lists it, although {reason}: {names}.", flagged
        )
    else:
        excluded |= flagged
        logs = _drop_columns(logs, column_by_feature, flagged)
    notes += _describe_possible_leaks(logs, column_by_feature, flagged)
    feature_usage, missing_value_notes = _describe_features(logs, table, column_by_feature)
    notes += missing_value_notes

    usage = {key: reserved_columns.get(key, "not in --features") for key in table.names}
    usage |= {normalize_name(name): EXCLUDED_PREFIX + reason for name, reason in excluded.items()}
    usage |= feature_usage
    reasons = {
        table.names[key]: description.removeprefix(EXCLUDED_PREFIX)
        for key, description in usage.items()
        if description.startswith(EXCLUDED_PREFIX)
    }
    notes += _format_notes("Not used as a feature, because {reason}: {names}.", reasons)
    return logs, usage, list(leaks), notes


def select_independent_draws(logs: Logs) -> Logs:
    """Keep one student of each cluster if clusters were assigned as a whole, and otherwise all."""
    if logs.design.level != "cluster":
        return logs
    return logs.subset(np.unique(logs.cluster_indices, return_index=True)[1])


def _resolve_requested_columns(table: Table, requested_features: Sequence[str]) -> list[str]:
    """Validate `requested_features` and return their column names, in the user's spelling."""
    names = {}
    for name in requested_features:
        column = table.find_column(name, "--features")
        key = normalize_name(column)
        if column in ROLES and column not in FEATURE_ROLES:
            raise ValueError(f"--features {name}: that column is {ROLES[column]}, not a feature.")
        if key in names:
            raise ValueError(f"--features lists {name} twice. List it once.")
        names[key] = name if normalize_name(name) == key and column not in ROLES else column
    return list(names.values())


def _flag_post_treatment_columns(
    logs: Logs, column_by_feature: Mapping[str, str]
) -> dict[str, str]:
    """Return the exclusion reason for each column that depends on its own row's random draw."""
    reasons = {column_by_feature[f]: IMBALANCE_REASON for f in find_imbalanced_features(logs)}
    leaks = find_action_leaks(select_independent_draws(logs))
    return reasons | {column_by_feature[f]: ACTION_LEAK_REASON for f in leaks}


def _describe_possible_leaks(
    logs: Logs, column_by_feature: Mapping[str, str], flagged: Collection[str]
) -> list[str]:
    """Return notes on action determinants, and on outcome proxies that are not `flagged`."""
    notes = []
    if determinants := dict.fromkeys(column_by_feature[f] for f in find_action_determinants(logs)):
        notes.append(
            f"The action all but follows from {format_names(determinants)}. This is taken to be "
            "the tutor's rule, which leaves little to learn about other actions. If it was "
            "recorded after the decision, leave it out with --ignore."
        )
    if proxies := {column_by_feature[f] for f in find_outcome_proxies(logs)} - {
        "pretest",
        *flagged,
    }:
        notes.append(
            "Unusually close to the outcome, from the first decision on: "
            f"{format_names(sorted(proxies))}. Anything recorded after that decision would hide "
            "what teaching adds: leave it out with --ignore."
        )
    return notes


def _drop_columns(logs: Logs, column_by_feature: Mapping[str, str], names: Collection[str]) -> Logs:
    """Remove every feature that is derived from one of the columns `names`."""
    if not names:
        return logs
    kept = [i for i, feature in enumerate(logs.features) if column_by_feature[feature] not in names]
    return replace(
        logs,
        features=tuple(logs.features[i] for i in kept),
        observations=logs.observations.take(kept, axis=1),
        categories={name: values for name, values in logs.categories.items() if name not in names},
    )


def _describe_features(
    logs: Logs, table: Table, column_by_feature: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return each feature column's usage by normalized name, and notes on missing values."""
    batches = [logs.observations[rows] for _, rows in logs.list_batches(len(logs.features))]
    missing_counts = np.sum([np.isnan(batch).sum(axis=0, dtype=np.int32) for batch in batches], 0)
    is_constant = np.fmin.reduce(logs.observations) == np.fmax.reduce(logs.observations)
    usage, notes = {}, []
    for i, feature in enumerate(logs.features):
        name = column_by_feature[feature]
        kind = (
            f"text ({format_names(logs.categories[name])})" if name in logs.categories else "number"
        )
        remarks = ["constant"] * bool(is_constant[i])
        remarks += [format_count(missing_counts[i], "missing value")] * bool(missing_counts[i])
        usage[normalize_name(name)] = ", ".join([f"feature: {kind}", *remarks])
    for source in table.sources:
        if absent := [table.names[key] for key in usage if key not in source.names]:
            notes.append(
                f"{source.name} has no column {format_names(absent)}: read as missing values."
            )
    incomplete = [column_by_feature[logs.features[i]] for i in np.flatnonzero(missing_counts)]
    if incomplete:
        names = format_names(dict.fromkeys(incomplete))
        notes.append(f"Features with missing values, which are replaced by their mean: {names}.")
    return usage, notes


def _format_notes(template: str, reasons: Mapping[str, str]) -> list[str]:
    """Fill in `template` once for each distinct reason, with the names of its columns."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    return [
        template.format(reason=reason, names=format_names(names, 20))
        for reason, names in names_by_reason.items()
    ]
