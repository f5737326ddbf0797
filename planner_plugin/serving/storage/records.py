"""The immutable records that a live tutor writes."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, TypedDict


def format_timestamp(time: datetime) -> str:
    """Format a UTC `time` in ISO 8601, to the millisecond. Such strings sort chronologically."""
    return time.isoformat(timespec="milliseconds")


def get_utc_timestamp() -> str:
    """Return the current UTC time as a timestamp."""
    return format_timestamp(datetime.now(UTC))


class EpisodeKey(TypedDict):
    """The fields of `Entry` that identify an episode."""

    student: str
    course: str
    term: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A record of one episode, which is one student in one course and term.

    Attributes:
        student: The student's id.
        course: The course's id.
        term: The semester's name, or "" if it was not named and so follows the plan's hash.
        recorded_at: The UTC creation time, in ISO 8601 format.
    """

    student: str
    course: str
    term: str
    recorded_at: str = field(default_factory=get_utc_timestamp)

    @property
    def episode_key(self) -> EpisodeKey:
        """The fields that identify the episode, by name."""
        return {"student": self.student, "course": self.course, "term": self.term}


@dataclass(frozen=True, kw_only=True)
class ObservationEntry(Entry):
    """An entry that includes an observation.

    Attributes:
        observation: The plan's features, as little-endian float32.
        verbatim: JSON of the raw text features and the inputs of `columns:` policies.
    """

    observation: bytes = field(repr=False)
    verbatim: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Assignment(ObservationEntry):
    """The policy assigned to a student for a whole course.

    Attributes:
        policy: The policy's name.
        propensity: The probability of assigning `policy` to this student.
        explored: Whether exploration or the holdback selected `policy`, instead of the plan.
        subgroup: The student's subgroup, or None for a cold start.
        reason: A plain-language explanation of the assignment.
        plan: SHA-256 of the plan that defines `policy`.
        semester: The cohort's name.
        cluster: The group whose students share the random draw, or None.
    """

    policy: str
    propensity: float
    explored: bool
    subgroup: str | None
    reason: str
    plan: str
    semester: str
    cluster: str | None


@dataclass(frozen=True, kw_only=True)
class Step(ObservationEntry):
    """One decision of the tutor.

    Attributes:
        step: The step number within the episode.
        action: The name of the action that the policy selected.
        propensity: The probability of `action`.
        probabilities: The probability of each of the plan's actions, or None if unknown.
        applied_policy: The policy that selected `action`.
        action_mask: Whether each of the plan's actions was available, or None if all were.
    """

    step: int
    action: str
    propensity: float
    probabilities: list[float] | None
    applied_policy: str
    action_mask: list[bool] | None


@dataclass(frozen=True, kw_only=True)
class Override(Entry):
    """A teacher's replacement of the action of a step, which itself stays unchanged.

    Attributes:
        step: The step number.
        action: The name of the teacher's action.
    """

    step: int
    action: str


@dataclass(frozen=True, kw_only=True)
class StepReward(Entry):
    """The reward of a step, which may be reported after the step.

    Attributes:
        step: The step number.
        reward: The reward, which adds to the episode's outcome.
    """

    step: int
    reward: float


@dataclass(frozen=True, kw_only=True)
class Outcome(Entry):
    """One revision of the outcome of an episode.

    Attributes:
        reward: The final reward.
        applied_policy: The policy that the tutor reported following, or None.
        revision: The outcome with the highest revision counts.
    """

    reward: float
    applied_policy: str | None
    revision: int


@dataclass(frozen=True, kw_only=True)
class Control:
    """A pause or a resume. The latest for each scope and target is in force.

    Attributes:
        scope: What is paused or resumed.
        target: The policy's name, the student's id, or "" for everyone.
        is_paused: True for a pause, False for a resume.
        reason: Who or what caused it, and why.
        recorded_at: The UTC creation time, in ISO 8601 format.
    """

    scope: Literal["everyone", "policy", "student"]
    target: str
    is_paused: bool
    reason: str
    recorded_at: str = field(default_factory=get_utc_timestamp)


class NotEnrolled(ValueError):
    """The student has no assignment in this course."""


class Conflict(ValueError):
    """A record conflicts with one that is already committed."""


class StoreError(OSError):
    """The database could not be read or written."""


class StoreBusyError(StoreError):
    """A lock or a pooled connection was not acquired before the timeout."""
