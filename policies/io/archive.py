"""Size-limited reading of model files that may be corrupt."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

MAX_BYTES = 256 * 2**20  # Compressed or uncompressed. A DQN of the paper's size takes 60 KiB.


@contextmanager
def read_model_file(path: str | Path, expected_format: str) -> Iterator[bytes]:
    """Read a file, and convert parsing errors in the block to a ValueError naming `path`.

    Args:
        path: The file to read, of at most `MAX_BYTES`.
        expected_format: A description for error messages, such as "an ONNX model".

    Yields:
        The file's bytes.
    """
    with Path(path).open("rb") as file:
        size = Path(path).stat().st_size
        try:
            _check_size(size)
            yield file.read(size)
        except ValueError as error:
            raise ValueError(f"{path} cannot be used as {expected_format}: {error}") from error
        except Exception as error:  # Parsers of corrupt data raise arbitrary exception types.
            raise ValueError(
                f"{path} is damaged, or is not {expected_format} "
                f"({type(error).__name__}: {error}). Save or copy it again."
            ) from error


def read_zip_members(data: bytes) -> dict[str, bytes]:
    """Return the members of the zip `data` by name, up to `MAX_BYTES` in total."""
    with ZipFile(io.BytesIO(data)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        return {
            member.filename: archive.open(member).read(member.file_size)
            for member in archive.infolist()
        }


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"it holds {size / 2**20:,.0f} MiB, and the limit is {MAX_BYTES // 2**20} MiB. Put a "
            "larger model's probabilities in the log, and give it as columns:PREFIX."
        )
