"""Parsing of ISO 8601 times."""

import math
from datetime import UTC, datetime


def parse_iso_time(text: str) -> float:
    """Return the Unix time of ISO 8601 `text`, with UTC as the default zone, or NaN."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
