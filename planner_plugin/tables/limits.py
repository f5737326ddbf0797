"""Input size limits. All are far above the size of a real course's logs."""

MAX_FILE_BYTES = 4 * 2**30
MAX_WORKBOOK_BYTES = 2**30  # Uncompressed size.
MAX_COLUMN_COUNT = 5_000
MAX_CELL_COUNT = 500_000_000
MAX_ROW_CHARACTERS = 400_000
MAX_ACTION_COUNT = 100


def check_limit(source_name: str, count: int, limit: int, unit: str) -> None:
    """Raise ValueError if `count` exceeds `limit`.

    Args:
        source_name: The input's name in the error message.
        count: The measured size.
        limit: The maximum size, inclusive.
        unit: The unit of `count` and `limit`, in the plural.
    """
    if count > limit:
        raise ValueError(
            f"{source_name} has {count:,} {unit}, above the limit of {limit:,}. "
            "Keep only the students and columns that are needed."
        )


def check_table_size(source_name: str, row_count: int, column_count: int) -> None:
    """Raise ValueError if a table is empty or exceeds the column or cell limit."""
    if not row_count:
        raise ValueError(f"{source_name} has a header but no rows. Export it again.")
    check_limit(source_name, column_count, MAX_COLUMN_COUNT, "columns")
    check_limit(source_name, row_count * column_count, MAX_CELL_COUNT, "cells")
