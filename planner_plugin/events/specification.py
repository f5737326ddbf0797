"""The feature specification: every setting on which the value of a feature depends."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from planner_plugin.text.names import suggest_name
from planner_plugin.text.numbers import is_missing

SPECIFICATION_COLUMN = "feature_specification"  # The log column that holds it, as JSON.


class FeatureSpecification(BaseModel):
    """Selects and parameterizes the features. The fields are the keys of `--features-file`.

    Attributes:
        version: Version of the feature definitions.
        features: Feature groups, names, or patterns such as "recent_*".
        warmup: Names or patterns of the problems that are observed but not decided.
        warmup_count: Number of each student's first problems that are warm-up problems too.
        recent_count: Number of problems that the `recent_` features span.
        rapid_seconds: Duration below which a first attempt is rapid.
        pause_seconds: Duration above which a first attempt is a pause.
        keep: Columns with one value per student that are copied to the log.
        skills: Skills with features of their own. `prepare` defaults to the most common.
        actions: Actions with features of their own. `prepare` defaults to all.
        infer_seconds: Whether an event's duration is the time since the previous event.
            `prepare` defaults to True if no event has `seconds`.
        columns: Headers by event field, which live events may use as keys. Set by `--column`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    features: tuple[str, ...] = ("*",)
    warmup: tuple[str, ...] = ()
    warmup_count: int = Field(default=0, ge=0, le=1_000_000)
    recent_count: int = Field(default=3, ge=1, le=1_000_000)
    rapid_seconds: float = Field(default=10.0, gt=0)
    pause_seconds: float = Field(default=90.0, gt=0)
    keep: tuple[str, ...] = ()
    skills: tuple[str, ...] = Field(default=(), max_length=200)
    actions: tuple[str, ...] = Field(default=(), max_length=100)
    infer_seconds: bool = False
    columns: dict[str, str] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.features, self.skills, self.actions))

    @classmethod
    def from_toml(cls, path: str | Path) -> Self:
        """Read the TOML file at `path`; raise ValueError naming the invalid key or line."""
        try:
            return cls.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise ValueError(f"{path}: {cls._describe_error(error)}") from None
        except ValueError as error:
            raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from None

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the result of `to_json`; raise ValueError if `text` is invalid."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ValueError(
                f"{SPECIFICATION_COLUMN} is invalid: {cls._describe_error(error)}"
            ) from None

    @classmethod
    def from_cells(cls, cells: Iterable[str]) -> Self | None:
        """Parse the distinct `cells` of a log's `SPECIFICATION_COLUMN`.

        Returns:
            The specification, or None if every cell is empty.

        Raises:
            ValueError: If a cell is invalid, or two cells differ.
        """
        specifications = {cls.from_json(cell) for cell in cells if not is_missing(cell)}
        if len(specifications) > 1:
            raise ValueError(
                f"The logs differ in {SPECIFICATION_COLUMN}, so their features are not "
                "comparable. Pass all of their event files to one `eduplanner prepare`."
            )
        return next(iter(specifications), None)

    def to_json(self) -> str:
        """Serialize every field, so that a later change of a default has no effect."""
        return self.model_dump_json()

    @classmethod
    def _describe_error(cls, error: ValidationError) -> str:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        if details["type"] == "extra_forbidden":
            return f"unknown key {key!r}. {suggest_name(key, cls.model_fields)}"
        message = details["msg"].replace("tuple", "list")
        return f"{key or 'the value'} is {details['input']!r:.60}. {message}."
