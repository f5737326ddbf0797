"""Parsing of the design columns: clusters, sample weights, truncation and available actions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import AVAILABILITY_PREFIX
from planner_plugin.logs.columns.episodes import Episodes
from planner_plugin.tables.table import Table
from planner_plugin.text.numbers import is_missing


def read_clusters(episodes: Episodes) -> NDArray | None:
    """Return the (episodes,) `cluster` labels, "" for a student in none, or None without any."""
    if "cluster" not in episodes.table:
        return None
    labels = episodes.get_constant_labels("cluster", unify=True)
    labels[[is_missing(label) for label in labels]] = ""
    return labels if any(labels) else None


def read_sample_weights(episodes: Episodes) -> NDArray | None:
    """Read the `sample_weight` column.

    Args:
        episodes: The sorted log table.

    Returns:
        (episodes,) weights with mean 1, or None without the column.

    Raises:
        ValueError: If a student's weight is missing, not positive or not constant.
    """
    table, name = episodes.table, "sample_weight"
    if name not in table:
        return None
    weights = episodes.get_constant_values(name, table.get_numbers(name))
    table.raise_if_any(
        episodes.repeat_per_row(~(weights > 0)),
        name,
        lambda _: "the weight must be positive. Fill it in, or delete the student's rows.",
    )
    return weights / weights.mean()


def read_truncation(episodes: Episodes) -> NDArray | None:
    """Read the `truncated` column.

    If only truncated episodes reach the maximum length, that length is the course's time limit.
    No other episode could represent them, so they are complete.

    Args:
        episodes: The sorted log table.

    Returns:
        (episodes,) whether the episode was cut short, or None without the column.

    Raises:
        ValueError: If an episode continues after a truncated row.
    """
    table = episodes.table
    if "truncated" not in table:
        return None
    flags = _read_flags(table, "truncated", default=False)
    is_truncated = flags[episodes.ends]
    table.raise_if_any(
        flags & ~episodes.repeat_per_row(is_truncated),
        "truncated",
        lambda _: "the episode continues after this row. Flag the student's last row.",
    )
    is_longest = episodes.lengths == episodes.lengths.max()
    return is_truncated & ~is_longest if is_truncated[is_longest].all() else is_truncated


def read_availability(table: Table, actions: Sequence[str], taken: NDArray) -> NDArray | None:
    """Read the `available_<action>` columns. An absent column or an empty cell means available.

    Args:
        table: The log table.
        actions: Action names.
        taken: (rows,) indices of the logged actions.

    Returns:
        (rows, actions) mask, or None if there is no such column.

    Raises:
        ValueError: If a logged action was unavailable.
    """
    names = [AVAILABILITY_PREFIX + action for action in actions]
    if not any(name in table for name in names):
        return None
    available = np.column_stack([_read_flags(table, name, default=True) for name in names])
    for index, name in enumerate(names):
        table.raise_if_any(
            (taken == index) & ~available[:, index],
            name,
            lambda row: f"{actions[taken[row]]} was taken, but is unavailable. Correct either.",
        )
    return available


def _read_flags(table: Table, name: str, default: bool) -> NDArray:
    """Return the (rows,) booleans of column `name`, with `default` for missing values."""
    hint = "Write true or false, or 1 or 0."
    values = np.nan_to_num(table.get_numbers(name, hint), nan=default)
    table.raise_if_any(
        ~np.isin(values, (0, 1)), name, lambda row: f"{values[row]:g} is not a boolean. {hint}"
    )
    return values == 1
