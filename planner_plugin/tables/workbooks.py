"""Row reader for workbooks."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from planner_plugin.tables import limits
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.row_readers import (
    MAX_HEADER_SEARCH_ROWS,
    Row,
    find_header,
    score_header_rows,
)
from planner_plugin.tables.text_column import format_cell, format_typed_cell
from planner_plugin.text.names import format_names, normalize_name

DIMENSION_PATTERN = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
MIN_SPARSE_CELL_COUNT = 1_000_000

Sheet = list[tuple[int, Sequence]]  # The number and values of each row that is not empty.


def read_workbook_rows(path: Path, column_schema: ColumnSchema, notes: list[str]) -> Iterator[Row]:
    """Read the only worksheet that has the required columns.

    Args:
        path: The workbook.
        column_schema: The expected columns.
        notes: List to which a note on the other sheets is appended.

    Yields:
        Each row's number and cells.

    Raises:
        ValueError: If another sheet seems to hold rows of the same table.
    """
    sheets = {name: sheet for name, sheet in _load_sheets(path).items() if sheet}
    leading_rows = {
        name: list(_format_rows(sheet[:MAX_HEADER_SEARCH_ROWS])) for name, sheet in sheets.items()
    }
    scores = {
        name: score_header_rows((cells for _, cells in rows), column_schema)
        for name, rows in leading_rows.items()
    }
    matching = [name for name in sheets if scores[name][0] == len(column_schema.required)]
    if len(matching) > 1:
        raise ValueError(
            f"{path.name}: the sheets {format_names(matching)} could each be the table. "
            "Save each one that is needed as a file of its own."
        )
    if not sheets:
        return
    selected = max(scores, key=scores.__getitem__)
    other_names = [name for name in sheets if name != selected]
    if matching and other_names:
        header = leading_rows[selected][
            find_header(path.name, leading_rows[selected], column_schema)
        ][1]
        index = column_schema.resolve_names(header).index(column_schema.required[-1])
        labels = {format_cell(row[index]) for _, row in sheets[selected] if index < len(row)}
        for name in other_names:
            if any(_fits_table(cells, header, index, labels) for _, cells in leading_rows[name]):
                raise ValueError(
                    f"{path.name}: the sheet {name!r} seems to continue the table in {selected!r}. "
                    "Move its rows there, or delete the sheet if it is not data."
                )
        notes.append(f"{path.name}: read the sheet {selected}, not {format_names(other_names)}.")
    width = max(len(row) for _, row in sheets[selected][:MAX_HEADER_SEARCH_ROWS])
    for row_number, cells in _format_rows(sheets[selected]):
        yield row_number, cells + [""] * (width - len(cells))


def _format_rows(sheet: Sheet) -> Iterator[Row]:
    return ((row_number, list(map(format_typed_cell, row))) for row_number, row in sheet)


def _fits_table(cells: list[str], header: list[str], index: int, labels: set[str]) -> bool:
    """Test whether `cells` resemble `header`, or are as wide and hold a label at `index`."""
    names, header_names = ({normalize_name(c) for c in row} - {""} for row in (cells, header))
    if 2 * len(names & header_names) >= len(names | header_names):
        return True
    has_width = len(header_names) < 2 * sum(map(bool, cells)) and not any(cells[len(header) :])
    return has_width and any(cell and cell in labels for cell in cells[index : index + 1])


def _load_sheets(path: Path) -> dict[str, Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
                limits.check_limit(path.name, size, limits.MAX_WORKBOOK_BYTES, "uncompressed bytes")
                if any(_is_sparse_sheet(archive, entry) for entry in archive.infolist()):
                    return _load_sparse_sheets(path)
        with CalamineWorkbook.from_path(path) as workbook:
            return {
                name: _number_rows(
                    workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                )
                for name in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile, SyntaxError, KeyError) as error:
        raise ValueError(
            f"{path.name} is not a readable workbook ({error}). Save it again."
        ) from None


def _is_sparse_sheet(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    """Test whether `entry` is an XLSX sheet whose used range has more cells than it has bytes."""
    with archive.open(entry) as file:
        if not (match := DIMENSION_PATTERN.search(file.read(4096))):
            return False
    column_count = sum((letter - 64) * 26**i for i, letter in enumerate(match[1][::-1]))
    return column_count * int(match[2]) > max(entry.file_size, MIN_SPARSE_CELL_COUNT)


def _load_sparse_sheets(path: Path) -> dict[str, Sheet]:
    """Stream the sheets with openpyxl. Calamine is faster, but allocates the whole used range."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()
        return {sheet.title: _number_rows(sheet.iter_rows(values_only=True)) for sheet in sheets}


def _number_rows(rows: Iterable[Sequence]) -> Sheet:
    return [
        (row_number, row)
        for row_number, row in enumerate(rows, 1)
        if any(value not in (None, "") for value in row)
    ]
