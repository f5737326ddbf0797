"""Row reader for delimited text, and detection of the header and data rows."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from planner_plugin.data.schema import is_export
from planner_plugin.tables import limits
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.text.names import format_count, format_names

Row = tuple[int, list[str]]  # Row number as displayed in a spreadsheet, and cells.

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 50
MAX_SAMPLE_LINE_CHARACTERS = 100_000  # Of each line, used to detect the dialect.
MAX_SAMPLE_CELLS = 3_000  # Leading cells used to detect the decimal mark.
QUOTED_CELL_PATTERN = re.compile(r'"(?:[^"]|"")*"')
TOTAL_LABELS = {"total", "totals", "grand total", "subtotal"}
SUMMARY_LABELS = TOTAL_LABELS | {"sum", "mean", "average", "summe", "gesamt"}


class Dialect(NamedTuple):
    """How lines are split into cells.

    Attributes:
        delimiter: The separator of cells.
        has_literal_quotes: Whether a quotation mark is an ordinary character, which cannot
            protect a delimiter or a line break.
    """

    delimiter: str
    has_literal_quotes: bool = False

    def parse_lines(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        """Yield the cells of each row of `lines`."""
        if self.has_literal_quotes:
            return (
                [unquote_cell(cell) for cell in line.rstrip("\n").split(self.delimiter)]
                for line in lines
            )
        # The limit is global to the process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)


def unquote_cell(cell: str) -> str:
    """Remove the quoting that a spreadsheet adds to `cell`; keep any other quotation mark."""
    is_quoted = cell[:1] == '"' and QUOTED_CELL_PATTERN.fullmatch(cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def detect_dialect(lines: list[str], column_schema: ColumnSchema) -> Dialect:
    """Return the dialect in which one of the leading `lines` has the highest header score."""
    dialect = max(
        map(Dialect, DELIMITERS),
        key=lambda dialect: score_header_rows(split_lines(lines, dialect), column_schema),
    )
    rows = split_lines(lines, dialect) if dialect.delimiter == "\t" else iter(())
    return Dialect(dialect.delimiter, any(map(column_schema.has_literal_quotes, rows)))


def detect_encoding(path: Path) -> str:
    """Return the first of `ENCODINGS` in which the file at `path` is valid."""
    from charset_normalizer import from_path

    # The library's heuristic ranking misclassifies some valid UTF-8 as Windows-1252.
    matches = from_path(
        path, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise ValueError(f"{path.name} cannot be decoded as text. Save it as CSV in UTF-8.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def read_text_rows(path: Path, column_schema: ColumnSchema, notes: list[str]) -> Iterator[Row]:
    """Read delimited text, using the delimiter with the highest header score.

    Args:
        path: The file.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.

    Yields:
        Each row's number and cells.
    """
    if (encoding := detect_encoding(path)) == "cp1252":
        notes.append(
            f"{path.name} was read as Windows-1252. If names look wrong, save it as UTF-8."
        )
    with path.open(encoding=encoding) as file:
        lines = (line.removeprefix("\ufeff") for line in file)
        dialect = detect_dialect(list(islice(lines, MAX_HEADER_SEARCH_ROWS)), column_schema)
        file.seek(0)
        reader = dialect.parse_lines((line.removeprefix("\ufeff") for line in file), strict=True)
        row_number = 0
        try:
            for row_number, cells in enumerate(reader, 1):
                yield row_number, cells
        except csv.Error as error:
            if "field limit" in str(error):
                raise ValueError(
                    f"{path.name}, row {row_number + 1} has a cell above the limit of "
                    f"{limits.MAX_ROW_CHARACTERS:,} characters. Shorten it, or close its quotation."
                ) from None
            raise ValueError(
                f"{path.name}, row {row_number + 1} cannot be split into cells ({error}). "
                "Look for a stray quotation mark, or export the file again if it was cut off."
            ) from None


def split_lines(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Split the start of each of `lines` into cells, independently of the other lines."""
    return (next(dialect.parse_lines([line[:MAX_SAMPLE_LINE_CHARACTERS]])) for line in lines)


def score_header_rows(rows: Iterable[list[str]], column_schema: ColumnSchema) -> tuple[int, int]:
    """Score rows as header candidates.

    Args:
        rows: The cells of each candidate row.
        column_schema: The expected columns.

    Returns:
        The highest (required column count, non-empty cell count). The search stops at the first row
        with all required columns and more than two non-empty cells.
    """
    best_score = (0, 0)
    for cells in rows:
        best_score = max(
            best_score,
            (
                column_schema.count_required_columns(cells[: limits.MAX_COLUMN_COUNT]),
                sum(map(bool, cells)),
            ),
        )
        if best_score[0] == len(column_schema.required) and best_score[1] > 2:
            break
    return best_score


def find_header(source_name: str, leading_rows: list[Row], column_schema: ColumnSchema) -> int:
    """Return the index of the header in `leading_rows`; raise ValueError if all are empty."""
    best_score = score_header_rows((cells for _, cells in leading_rows), column_schema)
    if best_score == (0, 0):
        raise ValueError(f"{source_name} is empty. Export it again.")
    return next(
        i
        for i, (_, cells) in enumerate(leading_rows)
        if score_header_rows([cells], column_schema) == best_score
    )


def iterate_data_rows(
    source_name: str,
    rows: Iterable[Row],
    header: list[str],
    column_schema: ColumnSchema,
    notes: list[str],
) -> Iterator[Row]:
    """Iterate over data rows, skipping blank rows, summary rows and repeated headers.

    Args:
        source_name: The source's name in messages.
        rows: The numbered rows below the header.
        header: The cells of the header row.
        column_schema: The expected columns.
        notes: List to which notes for the user are appended.

    Yields:
        Each row's number and cells, padded or truncated to the width of `header`.
    """
    names = column_schema.resolve_names(header)
    required_indices = [names.index(role) for role in column_schema.required]
    width, min_width = len(header), max(i for i, name in enumerate(names) if name) + 1
    skipped_rows, may_have_summaries = [], not is_export(names)
    for row_number, cells in rows:
        label = next(filter(str.strip, cells), "")
        if not label:
            continue
        cell_count, extra_cells = len(cells), cells[width:]
        if cell_count != width:
            cells = cells[:width] + [""] * (width - cell_count)
        if cells == header or (
            may_have_summaries and is_summary_row(label, [cells[i] for i in required_indices])
        ):
            skipped_rows.append(str(row_number))
        elif cell_count < min_width or "".join(extra_cells).strip():
            cause = (
                "it was cut off" if cell_count < min_width else "a cell holds an unquoted separator"
            )
            raise ValueError(
                f"{source_name}, row {row_number} has {format_count(cell_count, 'cell')}, "
                f"but the header has {width}. Export the file again if {cause}, "
                "or delete the row if it is not data."
            )
        else:
            yield row_number, cells
    if skipped_rows:
        notes.append(
            f"{source_name}: skipped totals or a repeated header "
            f"in row {format_names(skipped_rows)}."
        )


def is_summary_row(label: str, required_cells: list[str]) -> bool:
    """Return whether a row aggregates other rows.

    Args:
        label: The row's first non-blank cell.
        required_cells: Its cells in the required columns, the student id first.
    """
    # In a row with a named action, a label such as "Total" is a student id.
    if required_cells[0].strip(" :").lower() in TOTAL_LABELS:
        return not any(map(str.isalpha, "".join(required_cells[1:])))
    return label.strip(" :").lower() in SUMMARY_LABELS and not all(map(str.strip, required_cells))
