"""The concatenation of several source tables, with the source location of each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import MAX_MAGNITUDE
from planner_plugin.tables.readers import SourceTable
from planner_plugin.tables.text_column import CategoricalColumn, convert_to_numbers
from planner_plugin.text.names import normalize_name, suggest_name
from planner_plugin.text.numbers import parse_number


@dataclass(frozen=True)
class Table:
    """Concatenated source tables. A column absent from a source has missing values there.

    Attributes:
        sources: The source tables.
        order: (rows,), each row's index in the concatenation of `sources`.
    """

    sources: Sequence[SourceTable]
    order: NDArray

    @classmethod
    def from_sources(cls, *sources: SourceTable) -> Self:
        """Concatenate `sources` in the order given."""
        return cls(sources, np.arange(sum(len(source.rows) for source in sources)))

    def __len__(self) -> int:
        return len(self.order)

    def __contains__(self, name: str) -> bool:
        return normalize_name(name) in self.names

    @cached_property
    def names(self) -> dict[str, str]:
        """The first spelling of each column name, keyed by normalized name."""
        names: dict[str, str] = {}
        for source in self.sources:
            names |= {key: name for key, name in source.names.items() if key not in names}
        return names

    @cached_property
    def source_indices(self) -> NDArray:
        """(rows,), the index of each row's source."""
        row_counts = [len(source.rows) for source in self.sources]
        return np.repeat(np.arange(len(row_counts)), row_counts)[self.order]

    @property
    def title(self) -> str:
        """The table's name in messages."""
        return ", ".join(source.name for source in self.sources)

    def reorder_rows(self, order: NDArray) -> Self:
        """Return a copy whose rows are the current rows at the indices `order`."""
        return replace(self, order=self.order[order])

    def drop_columns(self, names: Sequence[str]) -> Self:
        """Return a copy without the columns in `names`."""
        dropped_keys = {normalize_name(name) for name in names}
        sources = [
            replace(
                source,
                names={key: name for key, name in source.names.items() if key not in dropped_keys},
            )
            for source in self.sources
        ]
        return replace(self, sources=sources)

    def find_column(self, name: str, option: str) -> str:
        """Look up a column by name or by source header.

        Args:
            name: The column name or header.
            option: The option that supplied `name`, for the error message.

        Returns:
            The column's name.

        Raises:
            ValueError: If no column matches.
        """
        for source in self.sources:
            for key, column_name in source.names.items():
                if normalize_name(name) in (key, normalize_name(source.headers[key])):
                    return column_name
        raise ValueError(
            f"{option}: {self.title} has no column {name!r}. "
            + suggest_name(name, self.names.values())
        )

    def has_column(self, name: str) -> NDArray:
        """Return a (rows,) mask of the rows whose source has the column `name`."""
        return np.array([normalize_name(name) in source.names for source in self.sources])[
            self.source_indices
        ]

    def is_text(self, name: str) -> bool:
        """Return whether column `name` has a cell that is neither numeric nor missing."""
        return any(isinstance(part, CategoricalColumn) for part in self.get_source_columns(name))

    def get_source_columns(self, name: str) -> list[NDArray | CategoricalColumn]:
        """Return column `name` of each source, all NaN for a source that lacks it."""
        key = normalize_name(name)
        return [
            source.columns[key] if key in source.names else np.full(len(source.rows), np.nan)
            for source in self.sources
        ]

    def get_text(self, name: str) -> CategoricalColumn:
        """Return column `name` as text."""
        parts = [
            part if isinstance(part, CategoricalColumn) else CategoricalColumn.from_values(part)
            for part in self.get_source_columns(name)
        ]
        joined = CategoricalColumn.concatenate(parts)
        return CategoricalColumn(joined.labels, joined.codes[self.order])

    def get_numbers(
        self, name: str, hint: str = "Correct it, or leave the cell empty.", dtype: type = float
    ) -> NDArray:
        """Return a column as numbers.

        Args:
            name: The column's name.
            hint: The suggested fix in error messages.
            dtype: The floating-point type of the result.

        Returns:
            (rows,), finite values, with NaN for missing values.

        Raises:
            ValueError: If a cell is non-numeric, ambiguous or above `MAX_MAGNITUDE`.
        """
        parts = [
            convert_to_numbers(part) if isinstance(part, CategoricalColumn) else part
            for part in self.get_source_columns(name)
        ]
        arrays = [part for part in parts if not isinstance(part, CategoricalColumn)]
        if len(arrays) < len(parts):
            text = self.get_text(name)
            is_non_numeric = text.map_labels(lambda cell: parse_number(cell, ".") is None)
            self.raise_if_any(
                is_non_numeric,
                name,
                lambda row_index: f"{text[row_index][:60]!r} is not a number. {hint}",
            )
            self.raise_if_any(
                text.map_labels(lambda cell: parse_number(cell) is None),
                name,
                lambda row_index: (
                    f"the comma in {text[row_index]!r} could mark decimals or thousands. "
                    "Write the number with a decimal point and no other mark."
                ),
            )
        values = np.concatenate(arrays, dtype=np.result_type(dtype, *arrays)).take(self.order)
        self.raise_if_any(
            np.abs(values) > MAX_MAGNITUDE,
            name,
            lambda row_index: f"{values[row_index]} is out of range. {hint}",
        )
        return values.astype(dtype, copy=False)

    def format_location(self, row_index: int) -> str:
        """Return the source name and row number of `row_index`, as in "log.csv, row 7"."""
        row_number = np.concatenate([source.rows for source in self.sources])[self.order[row_index]]
        return f"{self.sources[self.source_indices[row_index]].name}, row {row_number}"

    def raise_if_any(
        self, is_invalid: NDArray, name: str, describe_error: Callable[[int], str]
    ) -> None:
        """Raise ValueError for the first invalid row in source order, if any.

        Args:
            is_invalid: (rows,), mask of invalid rows.
            name: The column to cite in the message.
            describe_error: Maps a row index to the message that follows its location.
        """
        if is_invalid.any():
            invalid_indices = np.flatnonzero(is_invalid)
            row_index = invalid_indices[self.order[invalid_indices].argmin()]
            header = self.sources[self.source_indices[row_index]].headers.get(
                normalize_name(name), name
            )
            count_suffix = (
                f" ({len(invalid_indices):,} rows are like this.)"
                if len(invalid_indices) > 1
                else ""
            )
            raise ValueError(
                f"{self.format_location(row_index)}, column {header!r}: "
                f"{describe_error(row_index)}{count_suffix}"
            )
