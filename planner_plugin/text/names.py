"""Normalization, sorting and formatting of user-entered names."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Label = TypeVar("Label", bound=Hashable)


def clean_text(text: str) -> str:
    """Return `text` in Unicode NFC, stripped of whitespace and invisible padding."""
    return unicodedata.normalize("NFC", text).strip().strip("\0\ufeff\u200b")


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, spacing and trailing periods."""
    return " ".join(unicodedata.normalize("NFKC", clean_text(name)).casefold().split()).rstrip(".")


def encode_labels(labels: Sequence[Label]) -> tuple[list[Label], NDArray]:
    """Return the distinct `labels` in order of appearance, and each label's index among them."""
    distinct = list(dict.fromkeys(labels))
    code_by_label = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(code_by_label.__getitem__, labels), np.int32, len(labels))


def make_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts digit runs in `name` numerically: s2 before s10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `names` with commas, and append a count of the remainder."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(name[:60] for name in names[:max_count]) + suffix


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name`, or else a list of `known_names`."""
    name_by_key = {normalize_name(other): other for other in known_names}
    if close_matches := difflib.get_close_matches(normalize_name(name), name_by_key, n=1):
        return f"Did you mean {name_by_key[close_matches[0]]!r}?"
    return f"Found: {format_names(name_by_key.values(), 12)}."


def format_count(count: int, noun: str) -> str:
    """Format `count` with a pluralized `noun`, as in "1 student" and "1,148 students"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
