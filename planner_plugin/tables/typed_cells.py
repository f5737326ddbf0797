"""Tracking of the text cells in JSON and workbooks, whose decimal mark is unknown."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables.headers import ColumnType
from planner_plugin.tables.row_readers import Row
from planner_plugin.tables.text_column import NumericCell


class TextCellIndex:
    """Records the text cells that contain "." or "," in columns that may be numeric.

    Args:
        column_types: How each column is read.
        decimal_mark: The decimal mark of the file's text cells, or None if unknown.

    Attributes:
        ambiguous_columns: Indices of the columns that cannot be parsed with a decimal point alone.
    """

    def __init__(self, column_types: Sequence[ColumnType], decimal_mark: str | None) -> None:
        self.ambiguous_columns: set[int] = set()
        self._column_indices = [i for i, kind in enumerate(column_types) if kind == "auto"]
        self._has_decimal_comma = decimal_mark == ","
        self._row_indices: dict[int, array[int]] = defaultdict(lambda: array("I"))

    def scan_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield `rows` unchanged, and record their text cells."""
        for row_index, row in enumerate(rows):
            cells = row[1]
            for i in self._column_indices:
                cell = cells[i]
                if type(cell) is not NumericCell and ("." in cell or "," in cell):
                    self._row_indices[i].append(row_index)
                    if self._has_decimal_comma or "," in cell:
                        self.ambiguous_columns.add(i)
            yield row

    def build_mask(self, column_index: int, row_count: int) -> NDArray:
        """Return a (rows,) mask of the recorded cells of one column."""
        mask = np.zeros(row_count, dtype=bool)
        mask[self._row_indices[column_index]] = True
        return mask
