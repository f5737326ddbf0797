"""The fields of an event, and the parsers of their values that files and requests share."""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.text.names import normalize_name
from planner_plugin.text.numbers import is_missing, parse_number

TEXT_FIELDS = ("problem", "view", "action", "outcome", "skill")
NUMERIC_FIELDS = ("seconds", "hints", "errors", "attempt", "steps")
EVENT_FIELDS = ("student", "time", *TEXT_FIELDS, "propensity", *NUMERIC_FIELDS)

MAX_NUMERIC_VALUE = 1e8  # Keeps the fixed-point sums of the features within int64.
MIN_MILLISECOND_TIME = 1e11  # As Unix seconds this is the year 5138; as milliseconds, 1973.
SKILL_SEPARATOR = "~~"  # As in DataShop.

HINT_SCORE = -1.0  # The score of a hint request.
SCORE_BY_OUTCOME = {
    **dict.fromkeys(("correct", "right", "success", "passed", "ok"), 1.0),
    **dict.fromkeys(("incorrect", "wrong", "failure", "failed", "error", "bug"), 0.0),
    **dict.fromkeys(("hint", "initial_hint", "hint_level_change"), HINT_SCORE),
    **dict.fromkeys(("study", "ungraded", "unknown"), math.nan),
}
OUTCOME_HINT = "Write correct, incorrect, hint, ungraded or a score from 0 to 1, or leave it empty."
TIME_HINT = "Write times as 2026-01-31 14:05:00, or as Unix times."


@dataclass(frozen=True)
class Events:
    """Events of any number of students. Every array is (events,), with NaN for missing values.

    Attributes:
        student: Integer code of the student.
        time: Unix time.
        problem: Index into `problem_names`.
        view: Integer code that distinguishes a student's views of one problem.
        action: Index into `action_names`, or -1.
        skill: Index into `skill_sets`.
        score: Correctness from 0 to 1, or `HINT_SCORE`.
        seconds: Duration.
        hints: Number of hints. Defaults to 1 for a hint request.
        errors: Number of incorrect attempts. Defaults to 1 for a score of 0.
        attempt: Number of the attempt at its step. Defaults to 1.
        steps: Number of steps whose mean is `score`. Defaults to 1.
        problem_names: Names of the problems.
        action_names: Names of the actions.
        skill_sets: The distinct combinations of skills, as returned by `split_skills`.
    """

    student: NDArray
    time: NDArray
    problem: NDArray
    view: NDArray
    action: NDArray
    skill: NDArray
    score: NDArray
    seconds: NDArray
    hints: NDArray
    errors: NDArray
    attempt: NDArray
    steps: NDArray
    problem_names: list[str]
    action_names: list[str]
    skill_sets: list[frozenset[str]]

    def __len__(self) -> int:
        return len(self.time)

    def subset(self, indices: NDArray) -> Self:
        """Return the events at `indices`, in that order."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: v[indices] for name, v in values.items() if isinstance(v, np.ndarray)}
        )


def parse_outcome(text: str) -> float:
    """Return the score of an outcome: NaN if it is ungraded, infinity if `text` is invalid."""
    if (key := normalize_name(text)) in SCORE_BY_OUTCOME:
        return SCORE_BY_OUTCOME[key]
    score = parse_number(text, ".")
    return math.inf if score is None or score < 0 or score > 1 else score


def convert_to_unix_seconds(times: NDArray) -> NDArray:
    """Convert numeric `times`, in seconds or in Unix milliseconds, to seconds."""
    return np.where(times >= MIN_MILLISECOND_TIME, times / 1000, times)


def split_skills(text: str) -> frozenset[str]:
    """Return the normalized names of the skills in `text`."""
    names = (name.strip() for name in text.split(SKILL_SEPARATOR))
    return frozenset(normalize_name(name) for name in names if not is_missing(name))
