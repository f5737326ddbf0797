"""Extraction of a table from a gzip or zip file."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from planner_plugin.tables import limits
from planner_plugin.text.names import format_names

BLOCK_BYTES = 2**20


@contextmanager
def extract_file(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy of the one file in it if it ends in .gz or .zip.

    Raises:
        ValueError: If `path` is not a file, is corrupt, or exceeds `MAX_FILE_BYTES`.
    """
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {problem}. Give the path of a table, such as a CSV file.")
    limits.check_limit(path.name, path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    if path.suffix.lower() not in (".gz", ".zip"):
        yield path
        return
    with TemporaryDirectory() as directory:
        try:
            with ExitStack() as stack:
                name, member = _open_member(path, stack)
                output = stack.enter_context(Path(directory, name).open("wb"))
                while block := member.read(BLOCK_BYTES):
                    output.write(block)
                    limits.check_limit(
                        path.name, output.tell(), limits.MAX_FILE_BYTES, "bytes or more, unpacked"
                    )
        except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"{path.name} cannot be unpacked ({error}).") from None
        yield Path(directory, name)


def _open_member(path: Path, stack: ExitStack) -> tuple[str, IO[bytes] | gzip.GzipFile]:
    """Return the base name and the stream of the only file in an archive."""
    if path.suffix.lower() == ".gz":
        return path.stem, stack.enter_context(gzip.GzipFile(path))
    archive = stack.enter_context(zipfile.ZipFile(path))
    entries = {
        entry: PurePosixPath(entry.filename).name
        for entry in archive.infolist()
        if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")
    }
    if len(entries) != 1:
        raise ValueError(
            f"{path.name} must hold one file. Unpack it, and name the tables. "
            f"Found: {format_names(entries.values()) or 'none'}."
        )
    ((entry, name),) = entries.items()
    limits.check_limit(path.name, entry.file_size, limits.MAX_FILE_BYTES, "bytes, unpacked")
    return name, stack.enter_context(archive.open(entry))
