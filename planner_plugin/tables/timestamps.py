"""Parsing of a column of timestamps."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables.table import Table
from planner_plugin.text.numbers import is_missing
from planner_plugin.text.times import parse_iso_time

DATE_FORMATS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", ""]
DATE_FORMATS += ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
TIME_PATTERN = re.compile(
    r"(?:^|[ ,T]+)([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:[.,:](\d+))?)?\s*(?:([AP])\.?M\.?)?$",
    re.IGNORECASE,
)


def read_timestamps(table: Table, name: str, hint: str) -> NDArray:
    """Read a column of dates and times, in ISO 8601 or in one of `DATE_FORMATS`.

    Args:
        table: A table with a single source and a `student` column.
        name: The column's name.
        hint: The suggested fix in error messages.

    Returns:
        (rows,) Unix times, with NaN for missing values.

    Raises:
        ValueError: If a cell is invalid, or if reading the day or the month first would order a
            student's rows differently.
    """
    column = table.get_text(name)
    candidates = [column.map_labels(parse_iso_time, float)]
    if not np.isnan(candidates[0]).any():
        return candidates[0]
    is_present = ~column.map_labels(is_missing)
    if np.isnan(candidates[0][is_present]).any():
        example = column[(is_present & np.isnan(candidates[0])).argmax()]
        formats = [f for f in DATE_FORMATS if not math.isnan(_parse_timestamp(f, example))]
        candidates += [column.map_labels(partial(_parse_timestamp, f)) for f in formats]
    times = min(candidates, key=lambda candidate: np.isnan(candidate).sum())
    table.raise_if_any(
        np.isnan(times) & is_present,
        name,
        lambda row: f"{column[row][:60]!r} is not a number or a timestamp. {hint}",
    )
    students = table.get_text("student").codes
    order = np.lexsort((times, students))
    for candidate in candidates:
        if candidate is not times and not np.isnan(candidate[is_present]).any():
            table.reorder_rows(order).raise_if_any(
                order != np.lexsort((candidate, students)),
                name,
                lambda row: f"{column[order[row]]!r} could have the day or the month first. {hint}",
            )
    return times


def _parse_timestamp(date_format: str, cell: str) -> float:
    """Return the Unix time of a `cell` in `date_format` with an optional time of day, or NaN."""
    if not (match := TIME_PATTERN.search(cell)):
        return _parse_date(date_format, cell) if cell else math.nan
    hours, minutes, seconds, fraction, meridiem = match.groups("")
    hour = int(hours) % 12 + 12 * (meridiem in "Pp") if meridiem else int(hours)
    time_of_day = 3600 * hour + 60 * int(minutes) + float(f"0{seconds}.{fraction}")
    return _parse_date(date_format, cell[: match.start()]) + time_of_day


@lru_cache(maxsize=4096)
def _parse_date(date_format: str, text: str) -> float:
    try:
        parsed = datetime.strptime(re.sub(r"[-/., ]+", " ", text).strip(), date_format)
    except ValueError:
        return math.nan
    return parsed.replace(tzinfo=UTC).timestamp()
