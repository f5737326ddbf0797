"""The classroom configuration: the distribution of student types and the learning dynamics."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

TYPE_CLASSROOMS = (
    *("default", "trait", "one-for-all"),
    *("expert-best", "hidden-learning", "interacting"),
)
RULE_CLASSROOMS = ("threshold", "conjunction", "crossover", "sequence")
CLASSROOMS = (*TYPE_CLASSROOMS, *RULE_CLASSROOMS, "no-effect")
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1_000_000

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class ClassroomTable(BaseModel):
    """Base class for the TOML tables of a classroom file. An unknown key is a validation error.

    A field's `validation_alias` is its TOML key, which is part of the file format. Python code uses
    the field's name, which can change. `WE`, `PS` and `CPS` are action names in both.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, validate_by_name=True
    )


class LearningRates(ClassroomTable):
    """The learning rate of each action: a step adds (1 - exp(-rate)) * (1 - mastery) to mastery."""

    WE: float = Field(ge=0, le=10)
    PS: float = Field(ge=0, le=10)
    CPS: float = Field(ge=0, le=10)


class InterestLevels(ClassroomTable):
    """The level that engagement converges to under each action."""

    WE: UnitInterval = 0.8
    PS: UnitInterval = 0.8
    CPS: UnitInterval = 0.8


class StudentType(ClassroomTable):
    """The central parameter values of a student type, around which students are sampled.

    Attributes:
        share: Unnormalized mixture weight of the type.
        knowledge: Initial mastery of a principle of average difficulty.
        seconds: Response time for a step that the student knows and does not rush.
        rushing: Probability of rushing a step at full engagement.
        help_seeking: Probability of requesting one or two hints after an error.
        hint_abuse: Probability of guessing and clicking through to the answer after an error.
        learning: Learning rate of each action.
        interest: Engagement target of each action.
    """

    share: float = Field(validation_alias="share", default=1.0, gt=0, le=1e9)
    knowledge: UnitInterval = Field(validation_alias="knowledge", default=0.55)
    seconds: float = Field(validation_alias="seconds", default=30.0, ge=1, le=300)
    rushing: UnitInterval = Field(validation_alias="rushing", default=0.04)
    help_seeking: UnitInterval = Field(validation_alias="help_seeking", default=0.4)
    hint_abuse: UnitInterval = Field(validation_alias="hint_abuse", default=0.03)
    learning: LearningRates = Field(validation_alias="learning")
    interest: InterestLevels = Field(validation_alias="interest", default=InterestLevels())


class Condition(ClassroomTable):
    """The condition `at_least` <= feature < `below` on a student's initial observation.

    Attributes:
        feature: A name in `FEATURE_NAMES`.
        at_least: Inclusive lower bound. No feature is negative.
        below: Exclusive upper bound, or None for no bound.
    """

    feature: str = Field(validation_alias="feature")
    at_least: float = Field(validation_alias="at_least", default=0.0)
    below: float | None = Field(validation_alias="below", default=None)

    @model_validator(mode="after")
    def _check_feature_and_bounds(self) -> Self:
        from its_env.features import FEATURE_NAMES  # That module imports this one.

        if self.feature not in FEATURE_NAMES:
            raise ValueError(f"feature {self.feature!r} is not in its_env.FEATURE_NAMES")
        if self.below is not None and self.below <= self.at_least:
            raise ValueError(f"below ({self.below}) must exceed at_least ({self.at_least})")
        return self


class EffectModifier(ClassroomTable):
    """A change in the learning rates of the students who satisfy all of `conditions`.

    Attributes:
        conditions: Conditions on the initial observation.
        multipliers: Factor on the learning rate of each action.
    """

    conditions: list[Condition] = Field(validation_alias="when", min_length=1)
    multipliers: LearningRates = Field(validation_alias="multipliers")


class Classroom(ClassroomTable):
    """The student types of a course and the learning dynamics that they share.

    Attributes:
        version: Version of the file format.
        description: Free-text summary of the classroom.
        types: The student types by name.
        trait: If set, students are uniform on this continuous trait, between the two types.
        slip: Probability of an error on a known step.
        guess: Probability of a correct response on an unknown step.
        forgetting: Fraction of mastery lost between consecutive problems.
        expertise_reversal: Degree to which examples favor novices, and problem solving experts.
        shortcut_cost: Fraction of a step's mastery gain lost by rushing or copying the answer.
        frustration: Fraction of interest lost when every step of a problem is an error.
        priming_effect: How much recently seen answers to a principle raise practice
            performance. It does not affect test scores.
        visibility: Fraction of the change in mastery that is observable in practice.
        consolidation: Fraction of an example's mastery gain retained only if practice comes next.
        boredom_threshold: The number of problems of one format before attention decays.
        boredom_rate: Fraction of attention lost per problem of that format beyond the threshold.
        modifiers: The effect modifiers by name. Only a student's first match applies.
    """

    version: int = Field(validation_alias="version", default=FORMAT_VERSION)
    description: str = Field(validation_alias="description", default="")
    types: dict[str, StudentType] = Field(validation_alias="types", min_length=1)
    trait: str | None = Field(validation_alias="trait", default=None)
    slip: UnitInterval = Field(validation_alias="slip", default=0.06)
    guess: UnitInterval = Field(validation_alias="guess", default=0.12)
    forgetting: UnitInterval = Field(validation_alias="forgetting", default=0.025)
    expertise_reversal: UnitInterval = Field(validation_alias="expertise_reversal", default=0.4)
    shortcut_cost: UnitInterval = Field(validation_alias="shortcut_cost", default=0.6)
    frustration: UnitInterval = Field(validation_alias="frustration", default=0.15)
    priming_effect: UnitInterval = Field(validation_alias="flattery", default=0.25)
    visibility: UnitInterval = Field(validation_alias="visibility", default=1.0)
    consolidation: UnitInterval = Field(validation_alias="consolidation", default=0.0)
    boredom_threshold: int = Field(validation_alias="patience", default=12, ge=0, le=12)
    boredom_rate: UnitInterval = Field(validation_alias="boredom", default=0.0)
    modifiers: dict[str, EffectModifier] = Field(validation_alias="modifiers", default={})

    @model_validator(mode="after")
    def _check_trait_type_count(self) -> Self:
        if self.trait is not None and len(self.types) != 2:
            raise ValueError(f"a trait needs two types, one for each end, not {len(self.types)}")
        return self


ClassroomLike = Classroom | str | Path


def load_classroom(classroom: ClassroomLike) -> Classroom:
    """Load and validate a classroom.

    Args:
        classroom: A name in `CLASSROOMS`, the path of a TOML file, or a `Classroom`, which is
            returned unchanged.

    Returns:
        The validated classroom.

    Raises:
        ValueError: If the file is missing, exceeds `MAX_FILE_BYTES`, is not UTF-8 TOML, has an
            unsupported version or fails validation.

    Examples:
        >>> len(load_classroom("trait").types)
        2
    """
    if isinstance(classroom, Classroom):
        return classroom
    path = Path(classroom)
    if classroom in CLASSROOMS:
        path = Path(__file__).parent / "classrooms" / f"{classroom}.toml"
    table = _read_toml(path)
    if isinstance(version := table.get("version"), int) and version != FORMAT_VERSION:
        raise ValueError(
            f"{path}: version is {version}, and this EduPlanner reads classrooms of "
            f"version {FORMAT_VERSION}. Upgrade EduPlanner."
        )
    try:
        return Classroom.model_validate(table, by_alias=True, by_name=False)
    except ValidationError as error:
        details = "; ".join(
            _format_validation_error(item["loc"], item["input"], item["msg"])
            for item in error.errors()[:5]
        )
        raise ValueError(f"{path}: {details}. docs/simulator.md lists the settings.") from None


def _read_toml(path: Path) -> dict:
    """Parse the TOML file at `path`, which must exist and be within `MAX_FILE_BYTES`."""
    if not path.is_file():
        raise ValueError(
            f"There is no classroom {str(path)!r}. "
            f"Give a TOML file, or one of {', '.join(CLASSROOMS)}."
        )
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {byte_count:,} bytes. The limit is {MAX_FILE_BYTES:,}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from None


def _format_validation_error(keys: tuple[int | str, ...], value: object, message: str) -> str:
    """Format a Pydantic error with its dotted key and, unless it is a table, its value."""
    location = ".".join(map(str, keys)) or "the classroom"
    return (
        f"{location}: {message}"
        if isinstance(value, dict)
        else f"{location} is {value!r}: {message}"
    )
