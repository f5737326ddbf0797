"""Protected features: their resolution from the user's names, and the groups to audit."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.encoding import map_features_to_columns
from planner_plugin.data.schema import canonicalize_header
from planner_plugin.stats.disclosure import MIN_CELL_SIZE, compute_coarse_moments
from planner_plugin.text.names import normalize_name, suggest_name

MAX_LEVEL_COUNT = 8  # A numeric feature with more distinct values is split at its mean.


def resolve_protected_features(names: Iterable[str], logs: Logs) -> tuple[str, ...]:
    """Return the features of every column that `names` refer to.

    Args:
        names: Column or feature names. One `column=value` protects its whole column, since the
            other values determine it.
        logs: Supplies the features.

    Raises:
        ValueError: If a name is not among the features.
    """
    columns = _map_columns(logs)
    column_by_key = {
        normalize_name(name): column
        for feature, column in columns.items()
        for name in (feature, column)
    }
    protected_columns = set()
    for name in names:
        if (key := normalize_name(canonicalize_header(name))) not in column_by_key:
            raise ValueError(
                f"protected names {name!r}, which is not a feature of the logs. "
                f"{suggest_name(name, columns.values())} "
                "To audit by a column that was left out, list it in --features."
            )
        protected_columns.add(column_by_key[key])
    return tuple(feature for feature, column in columns.items() if column in protected_columns)


def build_audit_groups(features: Iterable[str], logs: Logs) -> dict[str, NDArray]:
    """Split the students by each of `features`.

    Returns:
        (students,) masks by group name, for the groups of at least `MIN_CELL_SIZE` students.
    """
    columns = _map_columns(logs)
    groups: dict[str, NDArray] = {}
    for feature in features:
        column, values = (
            columns[feature],
            logs.initial_observations[:, logs.features.index(feature)],
        )
        if column == feature:
            groups |= dict(_split_numeric_feature(feature, values))
        else:
            groups[f"{column} is {feature.removeprefix(f'{column}=')}"] = values == 1
        missing_name = f"{column} is missing"
        groups.pop(missing_name, None)  # It follows the column's last value.
        groups[missing_name] = np.isnan(values)
    return {name: mask for name, mask in groups.items() if mask.sum() >= MIN_CELL_SIZE}


def _map_columns(logs: Logs) -> dict[str, str]:
    """Return each feature's source column."""
    indicators = map_features_to_columns(list(logs.categories), logs.categories)
    return {feature: indicators.get(feature, feature) for feature in logs.features}


def _split_numeric_feature(feature: str, values: NDArray) -> Iterator[tuple[str, NDArray]]:
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) <= MAX_LEVEL_COUNT:
        yield from ((f"{feature} is {level:g}", values == level) for level in levels)
        return
    (mean,), (std,) = compute_coarse_moments(values[:, None])
    threshold = round(mean, 1 - int(np.floor(np.log10(std))))
    yield f"{feature} <= {threshold:g}", values <= np.float32(threshold)
    yield f"{feature} > {threshold:g}", values > np.float32(threshold)
