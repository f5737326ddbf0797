"""Console output: results go to stdout, and progress and warnings to stderr.

Names come from user files, so output is never interpreted as markup or terminal escape sequences.
"""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters other than tab and newline, and bidirectional formatting characters.
CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
NUMERIC_CELL_PATTERN = re.compile(r"[-+−]?\d[\d,.]*(e[-+]?\d+)?%?|[-–]?")


def configure_streams() -> None:
    """Make stdout and stderr write UTF-8, since a locale's encoding can lack U+2212 or a name."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with each control character escaped, such as \\x1b."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_result(*lines: object) -> None:
    """Print each of `lines` to stdout, with control characters escaped."""
    print(*map(escape_control_characters, lines), sep="\n", flush=True)


def print_diagnostic(*lines: object) -> None:
    """Print each of `lines` to stderr, with control characters escaped."""
    print(*map(escape_control_characters, lines), sep="\n", file=sys.stderr, flush=True)


def print_json(result: object) -> None:
    """Print `result` as JSON. NaN raises ValueError: a missing value must be None."""
    print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to stdout, with numeric columns right-aligned.

    Args:
        headers: The column headers.
        rows: One cell per header in each row. None is printed as a dash.
    """
    cells = [
        ["-" if cell is None else escape_control_characters(cell) for cell in row] for row in rows
    ]
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        is_numeric = all(NUMERIC_CELL_PATTERN.fullmatch(row[index]) for row in cells)
        table.add_column(
            Text(escape_control_characters(header)),
            justify="right" if is_numeric else "left",
            overflow="fold",
        )
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as capture:
        console.print(table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n", flush=True)


@contextmanager
def show_spinner(message: str) -> Iterator[None]:
    """Show `message` on stderr: with a spinner on a terminal, otherwise as one line."""
    if sys.stderr.isatty():
        with Console(stderr=True).status(Text(escape_control_characters(message))):
            yield
    else:
        print_diagnostic(f"{message}...")
        yield


def check_output_path(output_path: Path, input_paths: Iterable[str | Path]) -> None:
    """Check that writing an output would not overwrite an input.

    Args:
        output_path: The file to write.
        input_paths: The files that the command reads.

    Raises:
        ValueError: If `output_path` is the same file as an input, including through a link.
    """
    for input_path in map(Path, input_paths):
        if output_path.exists() and input_path.exists() and output_path.samefile(input_path):
            raise ValueError(f"{output_path} is an input of this command. Write to another file.")
