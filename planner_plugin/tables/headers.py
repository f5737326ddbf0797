"""Mapping of headers to column names and roles."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from planner_plugin.data.schema import (
    EXPORT_METADATA_COLUMNS,
    ROLES,
    TEXT_COLUMNS,
    canonicalize_header,
    is_export,
)
from planner_plugin.text.names import clean_text, normalize_name, suggest_name

ColumnType = Literal["text", "auto", "skip"]  # "auto" is numeric unless a cell is not a number.


@dataclass(frozen=True)
class ColumnSchema:
    """The expected columns of a table.

    Attributes:
        required: Mandatory columns, which also distinguish the header row from a title row.
        mapped: The user's headers, keyed by the column name that each maps to.
        text_columns: Columns that are never converted to numbers.
    """

    required: Sequence[str]
    mapped: Mapping[str, str] = field(default_factory=dict)
    text_columns: Sequence[str] = TEXT_COLUMNS

    def __post_init__(self) -> None:
        for name in self.mapped:
            close_matches = difflib.get_close_matches(
                canonicalize_header(name), ROLES, n=1, cutoff=0.85
            )
            if close_matches and close_matches[0] != canonicalize_header(name):
                raise ValueError(f"--column {name}=...: did you mean {close_matches[0]!r}?")

    def resolve_names(self, headers: Sequence[str]) -> list[str]:
        """Map headers to column names.

        A column is dropped if another header is explicitly mapped to its name.

        Args:
            headers: The cells of the header row.

        Returns:
            One name per header, or "" for a dropped column. Only role names can repeat.
        """
        present = {normalize_name(header) for header in headers}
        mapped = {
            normalize_name(header): canonicalize_header(name)
            for name, header in self.mapped.items()
            if normalize_name(header) in present
        }
        reserved_names = {normalize_name(name) for name in mapped.values()}
        name_counts: Counter[str] = Counter()
        names = []
        for header in headers:
            canonical = canonicalize_header(header)
            name = mapped.get(
                normalize_name(header),
                "" if normalize_name(canonical) in reserved_names else canonical,
            )
            name_counts[normalize_name(name)] += 1
            is_duplicate = name and name not in ROLES and name_counts[normalize_name(name)] > 1
            names.append(f"{name} ({name_counts[normalize_name(name)]})" if is_duplicate else name)
        return names

    def get_types(self, headers: Sequence[str]) -> list[ColumnType]:
        """Return how to read the column under each of `headers`."""
        names = [normalize_name(name) for name in self.resolve_names(headers)]
        text_columns = {normalize_name(name) for name in self.text_columns}
        if is_export(names):
            text_columns.update(EXPORT_METADATA_COLUMNS)
        return ["text" if name in text_columns else "auto" for name in names]

    def has_literal_quotes(self, headers: Sequence[str]) -> bool:
        """Return whether `headers` identify a tab-separated format that has no quoting."""
        return False

    def count_required_columns(self, cells: Sequence[str]) -> int:
        """Count the required columns that `cells` would provide as the header row."""
        return len(set(self.required) & set(self.resolve_names(cells)))

    def validate_headers(self, source_name: str, headers: Sequence[str]) -> None:
        """Check that every required column is present and no role is duplicated.

        Args:
            source_name: The source's name in error messages.
            headers: The cells of the header row.

        Raises:
            ValueError: If a required column is absent or two columns have the same role.
        """
        names = self.resolve_names(headers)
        available = [clean_text(header) for header in headers if clean_text(header)]
        for role in self.required:
            if role not in names:
                expected, meaning = self.mapped.get(role, role), ROLES.get(role, f"the {role}")
                raise ValueError(
                    f"{source_name} has no column {expected!r}. "
                    f"{suggest_name(expected, available)} "
                    f'Name the column that holds {meaning} with --column {role}="HEADER".'
                )
        for role in ROLES:
            if (
                len(column_numbers := [str(i + 1) for i, name in enumerate(names) if name == role])
                > 1
            ):
                raise ValueError(
                    f"{source_name}: columns {' and '.join(column_numbers)} "
                    f"are both read as {role!r}. Rename one."
                )
