"""Atomic file writes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Replace a file only if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        A temporary path in the same directory, to write to.
    """
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a directory. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
