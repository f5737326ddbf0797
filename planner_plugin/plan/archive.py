"""The plan file: a zip of `plan.json` and NumPy arrays, with no pickle and no student's row."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from planner_plugin.findings import Findings, Record
from policies.io.archive import MAX_BYTES, read_zip_members

FORMAT_VERSION = 2
ZIP_SYSTEM_UNIX = 3
ARRAY_PREFIXES = ("typical.npy", "rule/", "policies/", "probes/")  # Other members are ignored.
SIZE_LIMIT_MESSAGE = f"A plan file holds at most {MAX_BYTES // 2**20} MiB"


class Manifest(Record):
    """The content of `plan.json`."""

    format_version: Annotated[int, Field(alias="format_version")]
    # A tree is in `findings.rule`. Format version 1 has only Gaussian rules.
    rule_kind: Annotated[Literal["tree", "gaussian"], Field(alias="rule_kind")] = "gaussian"
    features: Annotated[tuple[str, ...], Field(alias="features")]
    actions: Annotated[tuple[str, ...], Field(alias="actions")]
    categories: Annotated[dict[str, tuple[str, ...]], Field(alias="categories")]
    findings: Annotated[Findings, Field(alias="findings")]
    # The arrays of the n-th are under `policies/n/`.
    policies: Annotated[dict[str, dict[str, Any]], Field(alias="policies")]
    feature_specification: Annotated[str | None, Field(alias="feature_specification")] = None


def write_archive(manifest: Manifest, arrays: Mapping[str, NDArray]) -> bytes:
    """Serialize a plan file deterministically.

    Args:
        manifest: The content of `plan.json`.
        arrays: The arrays by stored name.

    Returns:
        The file's bytes.
    """
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr(_create_zip_info("plan.json"), manifest.model_dump_json(indent=1))
        for name, array in sorted(arrays.items()):
            with archive.open(_create_zip_info(f"{name}.npy"), "w") as member:
                np.save(member, np.asarray(array, order="C"), allow_pickle=False)
    if buffer.tell() > MAX_BYTES:
        raise ValueError(f"{SIZE_LIMIT_MESSAGE}. Give the largest candidates as columns:PREFIX.")
    return buffer.getvalue()


def _create_zip_info(filename: str) -> ZipInfo:
    """Create a member header that depends on neither the time nor the platform."""
    zip_info = ZipInfo(filename)  # The default timestamp is constant.
    zip_info.create_system = ZIP_SYSTEM_UNIX
    return zip_info


def read_archive(data: bytes) -> tuple[Manifest, dict[str, NDArray]]:
    """Parse a plan file.

    Args:
        data: The file's bytes.

    Returns:
        The manifest, and the arrays by stored name.

    Raises:
        ValueError: If `data` is too large, is corrupt, or has a newer format version.
    """
    if len(data) > MAX_BYTES:
        raise ValueError(
            f"{SIZE_LIMIT_MESSAGE}, and this file is larger. Check that it is the plan."
        )
    with translate_parse_errors():
        members = read_zip_members(data)
        content = json.loads(members.pop("plan.json"))
        if content["format_version"] <= FORMAT_VERSION:
            return Manifest.model_validate(content), {
                name.removesuffix(".npy"): np.load(io.BytesIO(member))
                for name, member in members.items()
                if name.startswith(ARRAY_PREFIXES)
            }
    raise ValueError(
        f"This plan has format version {content['format_version']}, and this release reads "
        f"up to {FORMAT_VERSION}. Upgrade EduPlanner."
    )


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Convert any exception in the block to a ValueError that reports a damaged plan."""
    try:
        yield
    except Exception as error:  # Parsers of corrupt data raise arbitrary exception types.
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ValueError(
            f"This is not a plan, or it is damaged ({cause}). Copy it again, or refit it."
        ) from error
