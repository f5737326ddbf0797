"""The 142 features of an observation, each a statistic of the student's `History`.

In a feature's name or meaning, an "own" step is one that was elicited from the student rather than
told by the tutor. Unless stated otherwise, a statistic spans the pre-test and training. A rate
whose denominator is 0 is 0.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from its_env.curriculum import ACTIONS, CPS, DIFFICULTY, PRINCIPLES, PROBLEMS, PS, encode_principles
from its_env.history import History

MAX_FEATURE_VALUE = 2000.0  # Upper bound on the minutes, errors or hints of an episode.
CACHE_LINE_LENGTH = 16  # In float32 values.
ACTION_LABELS = dict(
    zip(ACTIONS, ("worked examples", "problem solving", "collaboration"), strict=True)
)
IS_ADVANCED = (DIFFICULTY > 0.2).astype(np.float32)

# (problems + 1, principles, 1), steps on each principle in the next problem; 0 after the last.
NEXT_STEP_COUNTS = np.array(
    [encode_principles(problem.steps).sum(axis=1) for problem in PROBLEMS] + [0 * DIFFICULTY]
)[..., None]
PAST_STEP_COUNTS = (NEXT_STEP_COUNTS.cumsum(axis=0) - NEXT_STEP_COUNTS).astype(np.float32)
IS_REQUIRED = (NEXT_STEP_COUNTS > 0).astype(np.float32)
# (problems + 1,), sums over the principles of the next problem.
PROBLEM_STEP_COUNTS = NEXT_STEP_COUNTS.sum(axis=(1, 2))
PROBLEM_FAMILIARITY = (IS_REQUIRED * PAST_STEP_COUNTS).sum(axis=(1, 2))
PROBLEM_CARRYOVER = (IS_REQUIRED * np.roll(IS_REQUIRED, 1, axis=0)).sum(axis=(1, 2))
# (problems + 1,), mean probability that a student with log-odds 0 does not know a step.
PROBLEM_DIFFICULTY = (
    NEXT_STEP_COUNTS[..., 0] @ (1 / (1 + np.exp(-DIFFICULTY))) / PROBLEM_STEP_COUNTS.clip(min=1)
)


@dataclass(frozen=True)
class Feature:
    """One column of an observation.

    Attributes:
        name: Identifier by which plans and policies match the feature.
        subject: Feature group: autonomy, time, problem solving, performance or hints.
        meaning: One-line description.
    """

    name: str
    subject: str
    meaning: str


@dataclass(frozen=True)
class Statistic:
    """The definition of one feature, or of a family with one feature per entry of `members`.

    Attributes:
        name: Feature name. In a family, `{}` is replaced by the member's key.
        meaning: Description. In a family, `{}` is replaced by the member's label.
        compute: Maps a `History` to values broadcastable to (members, students).
        members: Label by key, or None for a single feature.
    """

    name: str
    meaning: str
    compute: Callable[[History], NDArray | float]
    members: Mapping[str, str] | None = None

    def iterate_features(self, subject: str) -> Iterator[Feature]:
        """Yield the features that this statistic defines, in the group `subject`."""
        for key, label in (self.members or {"": ""}).items():
            yield Feature(self.name.format(key), subject, self.meaning.format(label))


def _compute_log_seconds_std(history: History) -> NDArray:
    mean = history.overall.compute_rate("log_seconds")
    variance = history.overall.compute_rate("log_seconds_squared") - mean**2
    return np.sqrt(np.maximum(variance, 0))


def _compute_advanced_accuracy(history: History) -> NDArray:
    credited, elicited = history.by_principle["credited"], history.by_principle["elicited"]
    return (IS_ADVANCED @ credited) / (IS_ADVANCED @ elicited)


S = Statistic
# fmt: off
STATISTICS = {
    "autonomy": (
        S("problems_{}", "Problems taught by {}", lambda h: h.action_counts, ACTION_LABELS),
        S("last_was_{}", "1 if the last problem was taught by {}",
          lambda h: h.previous_action, ACTION_LABELS),
        S("same_format_run", "Problems in a row in the last format", lambda h: h.action_streak),
        S("tells_since_elicit", "Steps told since the last own step",
          lambda h: h.streaks["told"]),
        S("elicits_since_tell", "Own training steps since the last told",
          lambda h: h.streaks["elicited"]),
        S("own_share", "Share of training steps that were own",
          lambda h: h.training.compute_rate("elicited", per="steps")),
    ),
    "time": (
        S("minutes", "Minutes in the tutor", lambda h: h.overall["seconds"] / 60),
        S("log_seconds", "Mean log seconds of an own step",
          lambda h: h.overall.compute_rate("log_seconds")),
        S("log_seconds_spread", "Standard deviation of those", _compute_log_seconds_std),
        S("recent_seconds", "Seconds per own step, lately",
          lambda h: h.recent.compute_rate("elicited_seconds")),
        S("seconds_per_success", "Seconds per step solved at the first try",
          lambda h: h.overall.compute_rate("solved_seconds", per="solved")),
        S("seconds_per_miss", "Seconds per step missed at the first try",
          lambda h: h.overall.compute_rate("missed_seconds", per="missed")),
        S("rapid_answers", "Share of own steps under 12 seconds",
          lambda h: h.overall.compute_rate("rapid")),
        S("recent_rapid_answers", "Share of own steps under 12 seconds, lately",
          lambda h: h.recent.compute_rate("rapid")),
        S("long_pauses", "Share of steps over 90 seconds",
          lambda h: h.overall.compute_rate("paused", per="steps")),
        S("fastest_step", "Seconds of the fastest own step", lambda h: h.min_seconds),
        S("slowest_step", "Seconds of the slowest step", lambda h: h.max_seconds),
        S("seconds_{}", "Seconds per own step on {}",
          lambda h: h.by_principle.compute_rate("elicited_seconds"), PRINCIPLES),
        S("training_minutes", "Minutes in training", lambda h: h.training["seconds"] / 60),
        S("minutes_{}", "Minutes on {}", lambda h: h.by_action["seconds"] / 60, ACTION_LABELS),
        S("last_minutes", "Minutes on the last problem", lambda h: h.last["seconds"] / 60),
        S("reading_seconds", "Seconds per told step",
          lambda h: h.training.compute_rate("told_seconds", per="told")),
        S("training_rapid_answers", "Share of own training steps under 12 seconds",
          lambda h: h.training.compute_rate("rapid")),
        S("last_rapid_answers", "Share of the last problem's own steps under 12 seconds",
          lambda h: h.last.compute_rate("rapid")),
    ),
    "problem solving": (
        S("problem_number", "Place of the next problem, from 1", lambda h: h.problem_count + 1),
        S("problem_difficulty", "Its difficulty, from 0 to 1",
          lambda h: PROBLEM_DIFFICULTY[h.problem_count]),
        S("problem_steps", "Its steps", lambda h: PROBLEM_STEP_COUNTS[h.problem_count]),
        S("problem_familiarity", "Training steps so far on its principles",
          lambda h: PROBLEM_FAMILIARITY[h.problem_count]),
        S("problem_carryover", "Its principles that the last problem needed too",
          lambda h: PROBLEM_CARRYOVER[h.problem_count]),
        S("needs_{}", "1 if the next problem needs {}",
          lambda h: IS_REQUIRED[h.problem_count], PRINCIPLES),
        S("covered_{}", "Training steps on {}",
          lambda h: PAST_STEP_COUNTS[h.problem_count], PRINCIPLES),
        S("practised_{}", "Own training steps on {}",
          lambda h: h.training_by_principle["elicited"], PRINCIPLES),
    ),
    "performance": (
        S("pretest", "Score on the pre-test", lambda h: h.pretest),
        S("recent_accuracy", "Share of own steps credited, lately",
          lambda h: h.recent.compute_rate("credited")),
        S("advanced_accuracy", "Share credited on the four hardest principles",
          _compute_advanced_accuracy),
        S("errors", "Wrong entries", lambda h: h.overall["errors"]),
        S("recent_errors", "Wrong entries per own step, lately",
          lambda h: h.recent.compute_rate("errors")),
        S("errors_per_miss", "Wrong entries per missed step",
          lambda h: h.overall.compute_rate("errors", per="missed")),
        S("careless_errors", "Share of own steps missed in under 12 seconds",
          lambda h: h.overall.compute_rate("rapid_missed")),
        S("streak", "Own steps solved in a row", lambda h: h.streaks["solved"]),
        S("longest_streak", "Most own steps solved in a row",
          lambda h: h.streaks.get_longest("solved")),
        S("longest_slump", "Most own steps missed in a row",
          lambda h: h.streaks.get_longest("missed")),
        S("accuracy_{}", "Share of own steps credited on {}",
          lambda h: h.by_principle.compute_rate("credited"), PRINCIPLES),
        S("recent_accuracy_{}", "Share of own steps credited on {}, lately",
          lambda h: h.recent_by_principle.compute_rate("credited"), PRINCIPLES),
        S("errors_{}", "Wrong entries per own step on {}",
          lambda h: h.by_principle.compute_rate("errors"), PRINCIPLES),
        S("training_accuracy", "Share of own training steps credited",
          lambda h: h.training.compute_rate("credited")),
        S("training_first_tries", "Share of own training steps solved at the first try",
          lambda h: h.training.compute_rate("solved")),
        S("training_errors", "Wrong entries per own training step",
          lambda h: h.training.compute_rate("errors")),
        S("last_accuracy", "Share of the last problem's own steps credited",
          lambda h: h.last.compute_rate("credited")),
        S("last_errors", "Wrong entries on the last problem", lambda h: h.last["errors"]),
        S("accuracy_in_{}", "Share of own steps credited in {}",
          lambda h: h.by_action.compute_rate("credited")[PS : CPS + 1],
          {action: ACTION_LABELS[action] for action in ("PS", "CPS")}),
        S("training_accuracy_{}", "Share of own training steps credited on {}",
          lambda h: h.training_by_principle.compute_rate("credited"), PRINCIPLES),
    ),
    "hints": (
        S("hints", "Hints requested", lambda h: h.overall["hints"]),
        S("hinted_steps", "Share of own steps with a hint",
          lambda h: h.overall.compute_rate("hinted")),
        S("bottom_out_hints", "Share of own steps on which hints were followed to the answer",
          lambda h: h.overall.compute_rate("copied")),
        S("hints_per_miss", "Hints per missed step",
          lambda h: h.overall.compute_rate("hints", per="missed")),
        S("recent_hints", "Hints per own step, lately", lambda h: h.recent.compute_rate("hints")),
        S("seconds_per_hint", "Seconds spent on a hint",
          lambda h: h.overall.compute_rate("hint_seconds", per="hints")),
        S("steps_since_hint", "Steps since the last hint", lambda h: h.streaks["unhinted"]),
        S("training_hints", "Hints requested in training", lambda h: h.training["hints"]),
        S("training_hint_rate", "Hints per own training step",
          lambda h: h.training.compute_rate("hints")),
        S("training_bottom_outs", "Share of own training steps with the answer copied",
          lambda h: h.training.compute_rate("copied")),
        S("last_hints", "Hints on the last problem", lambda h: h.last["hints"]),
    ),
}
# fmt: on

FEATURES = tuple(
    feature
    for subject, statistics in STATISTICS.items()
    for statistic in statistics
    for feature in statistic.iterate_features(subject)
)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)


def _assign_rows() -> Iterator[tuple[slice, Statistic]]:
    """Yield each statistic, with the slice of `FEATURES` that it defines."""
    stop = 0
    for statistics in STATISTICS.values():
        for statistic in statistics:
            start, stop = stop, stop + (len(statistic.members) if statistic.members else 1)
            yield slice(start, stop), statistic


STATISTIC_ROWS = tuple(_assign_rows())


def compute_observations(history: History) -> NDArray:
    """Compute all features of a batch of students.

    Args:
        history: Observable history of the students.

    Returns:
        (students, features), float32, in the order of `FEATURES`.
    """
    student_count = len(history.pretest)
    # Rows are padded to an odd number of cache lines. At a power-of-two stride they would all map
    # to the same cache sets, which makes the transposition several times slower.
    row_length = CACHE_LINE_LENGTH * (math.ceil(student_count / CACHE_LINE_LENGTH) | 1)
    values = np.empty((len(FEATURES), row_length), dtype=np.float32)[:, :student_count]
    for rows, statistic in STATISTIC_ROWS:
        values[rows] = statistic.compute(history)
    return np.ascontiguousarray(values.T)
