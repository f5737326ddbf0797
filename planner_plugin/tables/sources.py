"""Reading of several files or data frames as one table."""

from collections.abc import Sequence
from dataclasses import replace

from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.readers import Source, read_source
from planner_plugin.tables.table import Table
from planner_plugin.text.names import normalize_name


def read_table(
    sources: Source | Sequence[Source], column_schema: ColumnSchema, notes: list[str]
) -> Table:
    """Read and concatenate sources, giving each a unique name.

    Args:
        sources: One or more paths or data frames.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.

    Returns:
        The rows of all sources, in the order given.

    Raises:
        ValueError: If `sources` is empty or two files have identical content.
    """
    sources = sources if isinstance(sources, list | tuple) else [sources]
    if not sources:
        raise ValueError("No log was given. Name at least one file.")
    source_tables = [read_source(source, column_schema, notes) for source in sources]
    names = [source_table.name for source_table in source_tables]
    index_by_digest: dict[str, int] = {}
    for i, source_table in enumerate(source_tables):
        if source_table.sha256 and index_by_digest.setdefault(source_table.sha256, i) != i:
            raise ValueError(
                f"{sources[index_by_digest[source_table.sha256]]} and {sources[i]} "
                "are the same log, whose students "
                "would count twice. Give it once."
            )
        if names.count(source_table.name) > 1:
            source_tables[i] = replace(source_table, name=f"{source_table.name} ({i + 1})")
    return Table.from_sources(*source_tables)


def check_mapped_columns(column_schema: ColumnSchema, tables: Sequence[Table]) -> None:
    """Raise ValueError if `column_schema` maps a header that none of `tables` has."""
    headers = {
        normalize_name(header)
        for table in tables
        for source_table in table.sources
        for header in source_table.headers.values()
    }
    for name, header in column_schema.mapped.items():
        if normalize_name(header) not in headers:
            tables[0].find_column(header, f"--column {name}")
