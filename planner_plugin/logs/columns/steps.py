"""Parsing of the `step` column, numbers or timestamps, into numeric sort keys."""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables.table import Table
from planner_plugin.tables.timestamps import read_timestamps
from planner_plugin.text.numbers import parse_number

HINT = "Write steps as numbers or as 2026-01-31 14:05:00, or use file order with --ignore step."


def read_steps(table: Table) -> NDArray:
    """Read the keys that order the decisions within an episode.

    Args:
        table: A table with a single source.

    Returns:
        (rows,) step numbers or Unix times, or row indices if there is no `step` column.

    Raises:
        ValueError: If a step is missing or invalid, or a date format is ambiguous.
    """
    if "step" not in table:
        return np.arange(len(table), dtype=float)
    if table.is_text("step") and parse_number(table.get_text("step")[0], ".") is None:
        steps = read_timestamps(table, "step", HINT)
    else:
        steps = table.get_numbers("step", HINT)
    table.raise_if_any(np.isnan(steps), "step", lambda _: f"the step is missing. {HINT}")
    return steps
