"""Dictionary-encoded text columns and their conversion to numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.text.names import clean_text, encode_labels, normalize_name
from planner_plugin.text.numbers import detect_decimal_mark, parse_number

MIN_EXPONENT_MAGNITUDE = 1e16  # From here on, `str` writes a float with an exponent.
DECIMAL_PATTERN = re.compile(r"(-?\d+)\.(\d+)(?:[eE]([+-]?\d{1,9}))?")


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded text column.

    Attributes:
        labels: The distinct values.
        codes: (rows,), each row's index into `labels`.
    """

    labels: Sequence[str]
    codes: NDArray

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Self:
        """Encode `values` of any type as cleaned text."""
        if isinstance(values, np.ndarray) and values.dtype != object:
            unique_values, inverse = np.unique(values, return_inverse=True)
            return cls([format_cell(value) for value in unique_values], inverse).rename_labels(
                clean_text
            )
        cells = values.tolist() if isinstance(values, np.ndarray) else list(values)
        if set(map(type, cells)) - {str}:
            cells = list(map(format_cell, cells))
        labels, codes = encode_labels(cells)
        return cls(labels, codes).rename_labels(clean_text)

    @classmethod
    def concatenate(cls, parts: Sequence["CategoricalColumn"]) -> Self:
        """Concatenate the rows of `parts`, merging equal labels."""
        if len(parts) == 1:
            return cls(parts[0].labels, parts[0].codes)
        offsets = np.cumsum([0, *(len(part.labels) for part in parts[:-1])])
        codes = np.concatenate(
            [part.codes + offset for part, offset in zip(parts, offsets, strict=True)]
        )
        return cls([label for part in parts for label in part.labels], codes).rename_labels(str)

    @classmethod
    def combine_columns(
        cls, parts: Sequence["CategoricalColumn"], join: Callable[[Sequence[str]], str]
    ) -> Self:
        """Merge columns of equal length, labeling each row by `join` of its labels in `parts`."""
        codes = np.zeros(len(parts[0].codes), dtype=np.int64)
        for part in parts:
            keys = codes * len(part.labels) + part.codes
            _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
        labels = [join([part[row] for part in parts]) for row in first_rows]
        return cls(labels, codes.astype(np.int32)).rename_labels(str)

    def subset(self, rows: NDArray) -> Self:
        """Return the rows that the mask or indices `rows` select, without unused labels."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        return type(self)([self.labels[code] for code in used_codes], codes.astype(np.int32))

    def __getitem__(self, row_index: int) -> str:
        return self.labels[self.codes[row_index]]

    def rename_labels(self, rename: Callable[[str], str]) -> Self:
        """Apply `rename` to each label, merging labels that become equal."""
        renamed = list(map(rename, self.labels))
        if renamed == self.labels and len(set(renamed)) == len(renamed):
            return self
        labels, new_codes = encode_labels(renamed)
        return type(self)(labels, new_codes[self.codes])

    def unify_labels(self, key: Callable[[str], str] = normalize_name) -> Self:
        """Replace labels that have the same `key` by the most frequent of them."""
        counts = np.bincount(self.codes, minlength=len(self.labels))
        label_by_key: dict[str, str] = {}
        for _, label in sorted(zip(-counts, self.labels, strict=True)):
            label_by_key.setdefault(key(label), label)
        return self.rename_labels(lambda label: label_by_key[key(label)])

    def map_labels(self, function: Callable[[str], Any], dtype: type | None = None) -> NDArray:
        """Apply `function` once per label, and return the (rows,) results as `dtype`."""
        return np.array([function(label) for label in self.labels], dtype=dtype)[self.codes]


Column = NDArray | CategoricalColumn


class NumericCell(str):
    """The text of a cell that its source stores as a number, so any "." is a decimal point."""

    __slots__ = ()


def format_typed_cell(value: Any) -> str:
    """Format `value` as `format_cell` does, and return a float as a `NumericCell`."""
    if isinstance(value, str):
        return value
    return NumericCell(format_cell(value)) if isinstance(value, float) else format_cell(value)


def format_cell(value: Any) -> str:
    """Format `value` as the text of a cell, with "" for a missing value."""
    if isinstance(value, str):
        return str(value)  # NumPy's subclass has another repr.
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= MIN_EXPONENT_MAGNITUDE:
            return f"{value:.0f}"
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    text = "" if value is None else str(value)
    return "" if text in ("<NA>", "NaT") else text


def convert_to_numbers(text: CategoricalColumn, decimal_mark: str | None = None) -> Column:
    """Convert a text column to numbers if every cell is numeric or missing.

    Args:
        text: The column.
        decimal_mark: The file's decimal mark. One detected in the column takes precedence.

    Returns:
        (rows,) floats, or `text` unchanged if any cell cannot be parsed.
    """
    if any(parse_number(label, ".") is None for label in text.labels):
        return text
    decimal_mark = detect_decimal_mark(text.labels) or decimal_mark
    values = [parse_number(label, decimal_mark) for label in text.labels]
    return text if None in values else np.array(values, dtype=float)[text.codes]


def convert_typed_cells(
    column: CategoricalColumn, is_text: NDArray, decimal_mark: str | None = None
) -> Column:
    """Convert a column that mixes numeric cells and text cells, as `convert_to_numbers` does.

    Numeric cells neither follow the decimal mark of the text cells nor count as evidence of it.

    Args:
        column: The formatted cells.
        is_text: (rows,), True for a text cell. It may be False for one without "." or ",".
        decimal_mark: The decimal mark of the file's text cells.

    Returns:
        (rows,) floats, or a text column if any cell is non-numeric or ambiguous.
    """
    if decimal_mark != "," and not any("," in label for label in column.labels):
        return convert_to_numbers(column)
    if any(parse_number(label, ".") is None for label in column.labels):
        return column
    labels = [*column.labels, *map(_remove_decimal_point, column.labels)]
    codes = np.where(is_text, column.codes, column.codes + len(column.labels))
    rewritten = CategoricalColumn(labels, codes).subset(np.arange(len(codes)))
    return convert_to_numbers(rewritten.rename_labels(str), decimal_mark)


def _remove_decimal_point(cell: str) -> str:
    """Rewrite "1.125" as "1125e-3", which has the same value under either decimal mark."""
    if not (match := DECIMAL_PATTERN.fullmatch(cell)):
        return cell
    integer, fraction, exponent = match.groups("0")
    return f"{integer}{fraction}e{int(exponent) - len(fraction)}"
