"""Parsing of user-entered numbers and missing-value markers."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

MISSING_MARKERS = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
NUMERIC_MISSING_MARKERS = (
    *MISSING_MARKERS,
    "none",
    "-",
    "–",
    "—",
    "?",
)  # In a text column, the additional markers are ordinary labels.
VALUE_BY_KEYWORD = dict.fromkeys(NUMERIC_MISSING_MARKERS, np.nan) | {
    "true": 1.0,
    "yes": 1.0,
    "false": 0.0,
    "no": 0.0,
}
VALUE_BY_KEYWORD |= {
    sign + word: np.inf for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
NUMBER_PATTERNS = {  # By decimal mark. Thousands separators: the other mark, space, apostrophe.
    decimal_mark: re.compile(
        rf"[+-]?(?=[{decimal_mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group_mark} '’]\d{{3}})+)"
        rf"([{decimal_mark}]\d*)?(e[+-]?\d+)?"
    )
    for decimal_mark, group_mark in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Return whether `cell` is a missing-value marker."""
    return cell.lower() in MISSING_MARKERS


def parse_number_with_mark(cell: str, decimal_mark: str) -> float | None:
    """Parse `cell` with exactly this `decimal_mark`: NaN if missing, None if non-numeric."""
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    if text in VALUE_BY_KEYWORD:
        return VALUE_BY_KEYWORD[text]
    digits = text.removesuffix("%").rstrip().replace("−", "-").replace("–", "-")
    if not NUMBER_PATTERNS[decimal_mark].fullmatch(digits):
        return None
    number = float(re.sub(rf"[^\de+{decimal_mark}-]", "", digits).replace(",", "."))
    return number / 100 if text.endswith("%") else number


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the majority decimal mark among unambiguous `cells`, or None on a tie."""
    votes = sum(
        (parse_number_with_mark(cell, ",") is None) - (parse_number_with_mark(cell, ".") is None)
        for cell in cells
        if "," in cell or "." in cell
    )
    return None if votes == 0 else "." if votes > 0 else ","


def parse_number(cell: str, decimal_mark: str | None = None) -> float | None:
    """Parse a number written with either decimal mark.

    Args:
        cell: The text to parse.
        decimal_mark: Resolves ambiguous text such as "1,234", which is rejected without it.

    Returns:
        The number, NaN for a missing value, or None for non-numeric or ambiguous text.
    """
    point_value, comma_value = parse_number_with_mark(cell, "."), parse_number_with_mark(cell, ",")
    if point_value is None or comma_value is None:
        return comma_value if point_value is None else point_value
    if decimal_mark is None and "," in cell:
        return None
    return comma_value if decimal_mark == "," else point_value
