"""Escaping against formula injection when a spreadsheet opens a CSV file."""

import re

FORMULA_PATTERN = re.compile(r"(?!-\d+(\.\d+)?\Z)'*\s*[=+\-@]")  # Excludes negative numbers.


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `text`, if any."""
    return text[1:] if text.startswith("'") and FORMULA_PATTERN.match(text[1:]) else text
