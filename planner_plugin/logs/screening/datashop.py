"""Columns of a raw DataShop export that are not valid features."""

import re

from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.table import Table
from planner_plugin.text.names import normalize_name

POST_DECISION_PATTERN = re.compile(
    r"hints|incorrects|corrects|avg corrects|avg assistance score|correct first attempts|steps|"
    r"steps missing start times|steps without kcs|kcs|kc list|first attempt|outcome|input|"
    r"selection|help level|total num hints|attempt at step|is last attempt|feedback \w+|"
    r"(student|tutor) response \w+|.*(latency|duration) \(sec\)|.* (end|transaction) time"
)
METADATA_COLUMNS = ("row", "sample", "sample name", "transaction id", "session id")


def find_datashop_exclusions(table: Table, schema: ColumnSchema) -> dict[str, str]:
    """Find the metadata and post-decision columns of a DataShop export.

    Args:
        table: The log table.
        schema: The user's column mapping.

    Returns:
        The exclusion reason by column name. Empty if `table` is not a DataShop export.

    Raises:
        ValueError: If DataShop's `Action` column would be read as the tutor's action.
    """
    if not any(normalize_name(s.headers["student"]) == "anon student id" for s in table.sources):
        return {}
    if "selection" in table and "action" not in map(normalize_name, schema.mapped):
        raise ValueError(
            f"{table.title} is a DataShop export, whose Action is an event in the interface and "
            "not the tutor's decision. Convert it to a log with `eduplanner prepare`."
        )
    reasons = {}
    for key, name in table.names.items():
        if key in METADATA_COLUMNS:
            reasons[name] = "it is DataShop's bookkeeping"
        elif POST_DECISION_PATTERN.fullmatch(re.sub(r" \(\d+\)$", "", key)):
            reasons[name] = "DataShop measures it after the row's decision, so it must be lagged"
    return reasons
