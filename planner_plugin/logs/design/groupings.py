"""The columns that partition a log into groups, whether or not they are fit to be features."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.logs.columns.features import SETTINGS as COLUMN_TYPES
from planner_plugin.logs.screening.identifiers import (
    DATE_PATTERN,
    ID_NAME_PATTERN,
    TIME_NAME_PATTERN,
    is_unix_time,
    normalize_header,
)
from planner_plugin.nuisance.strata import Grouping, compute_group_indices
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import CategoricalColumn
from planner_plugin.tables.timestamps import read_timestamps

UNIT_NAME_PATTERN = re.compile(
    r"(^| )(class|classroom|cluster|cohort|district|instructor|school|section|site|teacher)"
    r" ?(id|code|name|no|number)?$"
)
MIN_MEAN_GROUP_SIZE = 2


def list_groupings(logs: Logs, table: Table, reserved_columns: Collection[str]) -> list[Grouping]:
    """List the text columns, times, ids and repeated student-level numbers of a log.

    A column that --features omits may have been recorded after the decision, so it is listed only
    if its name, or its number of values, marks it as a unit or a time.

    Args:
        logs: The episodes, with unscreened features.
        table: The table that `logs` was parsed from.
        reserved_columns: Normalized names of the columns that have a role.

    Returns:
        One grouping of the rows for each such column, and one by id if students return.
    """
    initial_values = dict(zip(logs.features, logs.initial_observations.T, strict=True))
    groupings = [
        _read_text_grouping(logs, table, name)
        if table.is_text(name)
        else _read_numeric_grouping(logs, table, name, initial_values)
        for key, name in table.names.items()
        if key not in reserved_columns or key in ("cluster", "semester", "step")
    ]
    students = compute_group_indices(logs.students)
    if students.max() + 1 < len(logs):
        groupings.append(Grouping("student", "unit", students[logs.episode_indices]))
    return [grouping for grouping in groupings if grouping]


def _read_text_grouping(logs: Logs, table: Table, name: str) -> Grouping | None:
    column = table.get_text(name)
    if any(DATE_PATTERN.search(f"={label}") for label in column.labels[:3]):
        return _read_date_grouping(logs, table, name, column)
    column = column.unify_labels()
    is_unit = name == "semester" or bool(UNIT_NAME_PATTERN.search(normalize_header(name)))
    if is_unit or name in logs.categories or len(column.labels) > COLUMN_TYPES.max_category_count:
        return Grouping(name, "unit" if is_unit else "category", column.codes)
    return None


def _read_date_grouping(logs: Logs, table: Table, name: str, column: CategoricalColumn) -> Grouping:
    """Order the dates if the propensity model needs them and they parse; else group by day."""
    if np.isnan(logs.propensities).any():
        with suppress(ValueError):
            return Grouping(name, "time", read_timestamps(table, name, ""))
    days = column.rename_labels(lambda label: re.split("[ T]", label)[0])
    return Grouping(name, "category", days.codes)


def _read_numeric_grouping(
    logs: Logs, table: Table, name: str, initial_values: Mapping[str, NDArray]
) -> Grouping | None:
    header = normalize_header(name)
    if UNIT_NAME_PATTERN.search(header) or name == "semester":
        return Grouping(name, "unit", table.get_numbers(name))
    if ID_NAME_PATTERN.search(header) or TIME_NAME_PATTERN.search(header) or name == "step":
        values = table.get_numbers(name)
        if is_unix_time(values[~np.isnan(values)]):
            return Grouping(name, "time", values)
        if ID_NAME_PATTERN.search(header):
            return Grouping(
                name, "category" if _has_groups(values[logs.starts]) else "time", values
            )
    if name in initial_values and _has_groups(initial_values[name]):
        return Grouping(name, "number", logs.observations[:, logs.features.index(name)])
    return None


def _has_groups(values: NDArray) -> bool:
    """Test whether (students,) `values` vary, and each is shared by several students on average."""
    return 1 < len(np.unique(values)) <= len(values) / MIN_MEAN_GROUP_SIZE
