"""Sampling of the latent, time-invariant parameters of a batch of students.

Throughout the simulator students are the last axis, so that sums over steps are vectorized over
contiguous rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from its_env.classroom import Classroom
from its_env.curriculum import ACTIONS, DIFFICULTY


@dataclass(frozen=True)
class PopulationSettings:
    """Standard deviations of a student's parameters around those of the student's type.

    Attributes:
        ability_std: Of the log-odds of mastery, shared by all principles of a student.
        principle_std: Of the log-odds of mastery, independent for each principle.
        behavior_std: Of the log-odds of `rushing`, `help_seeking` and `hint_abuse`.
        log_seconds_std: Of the logarithm of `seconds`.
        log_learning_rate_std: Of the logarithm of the learning rates.
    """

    ability_std: float = 0.5
    principle_std: float = 0.5
    behavior_std: float = 0.4
    log_seconds_std: float = 0.2
    log_learning_rate_std: float = 0.25


SETTINGS = PopulationSettings()


@dataclass(frozen=True, eq=False)
class StudentParameters:
    """Per-student values of the fields of `StudentType`.

    Attributes:
        types: (students,), the name of the type, or the decile of the classroom's trait, followed
            by the name of the effect modifier that applies, if any.
        knowledge: (principles, students), initial mastery.
        seconds: (students,), duration of a known step that is not rushed.
        rushing: (students,), probability of rushing a step at full engagement.
        help_seeking: (students,), probability of reading a hint after an incorrect attempt.
        hint_abuse: (students,), probability of copying the answer after an incorrect attempt.
        learning: (actions, students), learning rates.
        interest: (actions, students), the engagement toward which each action moves the student.
    """

    types: NDArray
    knowledge: NDArray
    seconds: NDArray
    rushing: NDArray
    help_seeking: NDArray
    hint_abuse: NDArray
    learning: NDArray
    interest: NDArray


def sample_students(
    classroom: Classroom, student_count: int, rng: np.random.Generator
) -> StudentParameters:
    """Sample each student's type, then the student's deviations from the type's parameters.

    Args:
        classroom: Defines the types and their frequencies.
        student_count: Number of students.
        rng: Random number generator.

    Returns:
        The parameters of `student_count` students.
    """
    labels, type_weights = _sample_types(classroom, student_count, rng)
    types = [student_type.model_dump() for student_type in classroom.types.values()]

    def mix_types(field: str) -> NDArray:
        return np.array([values[field] for values in types]) @ type_weights

    def mix_types_by_action(field: str) -> NDArray:
        table = np.array([[values[field][action] for values in types] for action in ACTIONS])
        return table @ type_weights

    def sample_probability(field: str) -> NDArray:
        offsets = rng.normal(0, SETTINGS.behavior_std, student_count)
        return _shift_log_odds(mix_types(field), offsets)

    ability = rng.normal(0, SETTINGS.ability_std, student_count)
    principle_offsets = rng.normal(
        -DIFFICULTY[:, None], SETTINGS.principle_std, (len(DIFFICULTY), student_count)
    )
    return StudentParameters(
        types=labels,
        knowledge=_shift_log_odds(mix_types("knowledge"), ability + principle_offsets),
        seconds=mix_types("seconds") * rng.lognormal(0, SETTINGS.log_seconds_std, student_count),
        rushing=sample_probability("rushing"),
        help_seeking=sample_probability("help_seeking"),
        hint_abuse=sample_probability("hint_abuse"),
        learning=mix_types_by_action("learning")
        * rng.lognormal(0, SETTINGS.log_learning_rate_std, student_count),
        interest=mix_types_by_action("interest"),
    )


def _sample_types(
    classroom: Classroom, student_count: int, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Return (students,) labels and (types, students) interpolation weights of the types."""
    if classroom.trait is not None:
        trait = rng.random(student_count)
        deciles = np.array([f"{classroom.trait} decile {rank:02}" for rank in range(1, 11)])
        return deciles[(10 * trait).astype(int)], np.stack([1 - trait, trait])
    weights = np.array([student_type.share for student_type in classroom.types.values()])
    indices = rng.choice(len(weights), student_count, p=weights / weights.sum())
    return np.array(list(classroom.types))[indices], np.arange(len(weights))[:, None] == indices


def _shift_log_odds(probability: NDArray, offset: NDArray) -> NDArray:
    """Return sigmoid(logit(`probability`) + `offset`). Probabilities 0 and 1 are fixed points."""
    scaled = probability * np.exp(offset)
    return scaled / (scaled + 1 - probability)
