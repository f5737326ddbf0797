"""The response model: correctness, rushing, hint requests and duration of each step."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from its_env.classroom import Classroom
from its_env.students import StudentParameters


@dataclass(frozen=True)
class ResponseSettings:
    """Parameters of the response model that all classrooms share.

    Attributes:
        hint_level_count: Hints per step. The last, the bottom-out hint, gives the answer.
        max_error_count: Incorrect attempts after which the tutor goes to the next step.
        max_step_seconds: Upper bound on the recorded duration of a step.
        rushed_knowledge_fraction: Fraction of knowledge that is applied in a rushed step.
        rushed_time_ratio: Duration of a rushed step relative to one that is not rushed.
        told_time_ratio: Duration of a told step relative to a solved one.
        retry_time_ratio: Duration of a retry relative to the first attempt.
        log_seconds_std: Standard deviation of the log duration of a step.
        read_hint_seconds: Median time on a hint that is read.
        skipped_hint_seconds: Median time on a hint that is skipped.
        retry_error_probability: Probability that a retry is incorrect.
        guess_error_probability: The same, on a step whose answer the student copies.
    """

    hint_level_count: int = 3
    max_error_count: int = 5
    max_step_seconds: float = 600.0
    rushed_knowledge_fraction: float = 0.65
    rushed_time_ratio: float = 0.2
    told_time_ratio: float = 0.5
    retry_time_ratio: float = 0.3
    log_seconds_std: float = 0.45
    read_hint_seconds: float = 9.0
    skipped_hint_seconds: float = 1.2
    retry_error_probability: float = 0.25
    guess_error_probability: float = 0.65


SETTINGS = ResponseSettings()


@dataclass(frozen=True, eq=False)
class StepResponses:
    """Responses to a sequence of steps. Every array is (steps, students).

    Attributes:
        elicited: Whether the step was elicited from the student rather than told by the tutor.
        solved: Whether the first attempt was correct.
        missed: Whether the step was elicited and the first attempt was incorrect.
        copied: Whether the student skipped to the bottom-out hint.
        rushed: Whether the student rushed. Latent: the tutor observes only the duration.
        errors: Number of incorrect attempts.
        hints: Number of hints requested.
        seconds: Duration of the step, including hints.
        hint_seconds: Time spent on hints.
    """

    elicited: NDArray
    solved: NDArray
    missed: NDArray
    copied: NDArray
    rushed: NDArray
    errors: NDArray
    hints: NDArray
    seconds: NDArray
    hint_seconds: NDArray


def compute_rush_probability(students: StudentParameters, attention: NDArray) -> NDArray:
    """Compute the probability of rushing a step, which rises as attention falls.

    Args:
        students: Provides `rushing`, the probability at an attention of 1.
        attention: (students,), in [0, 1].

    Returns:
        (students,) probabilities.
    """
    return students.rushing + (1 - students.rushing) * 0.5 * (1 - attention) ** 2


def compute_success_probability(
    classroom: Classroom, knowledge: NDArray, rushed: NDArray
) -> NDArray:
    """Compute P(correct) = k (1 - slip) + (1 - k) guess, where rushing lowers the knowledge k.

    Args:
        classroom: Provides `slip` and `guess`.
        knowledge: (steps, students), probability of knowing each step.
        rushed: Indicator of rushing, broadcastable to `knowledge`. The result is linear in it,
            so passing the probability of rushing gives the marginal probability.

    Returns:
        (steps, students) probabilities of a correct first attempt.
    """
    applied_knowledge = knowledge * (1 - (1 - SETTINGS.rushed_knowledge_fraction) * rushed)
    return classroom.guess + applied_knowledge * (1 - classroom.slip - classroom.guess)


def sample_responses(
    classroom: Classroom,
    students: StudentParameters,
    knowledge: NDArray,
    attention: NDArray,
    elicit_probability: NDArray | float,
    rng: np.random.Generator,
) -> StepResponses:
    """Sample the responses to a sequence of steps.

    Args:
        classroom: Provides `slip` and `guess`.
        students: Latent parameters of the students.
        knowledge: (steps, students), probability of recalling the principle of each step.
        attention: (students,), in [0, 1].
        elicit_probability: Scalar or (students,), probability that a step is elicited.
        rng: Random number generator. Its draws depend only on the shape of `knowledge`.

    Returns:
        The responses of each student to each step.
    """
    elicit_draw, rush_draw, success_draw, copy_draw, hint_draw = rng.random((5, *knowledge.shape))
    retry_draw = rng.standard_exponential(knowledge.shape)
    time_noise = np.exp(SETTINGS.log_seconds_std * rng.standard_normal(knowledge.shape))

    elicited = elicit_draw < elicit_probability
    rushed = rush_draw < compute_rush_probability(students, attention)
    solved = elicited & (success_draw < compute_success_probability(classroom, knowledge, rushed))
    missed = elicited & ~solved
    copied = missed & (copy_draw < students.hint_abuse)

    # P(second hint | first hint) = 1/3.
    requested = (hint_draw < students.help_seeking).astype(np.int8)
    requested += hint_draw < students.help_seeking / 3
    read_hints = requested * (missed & ~copied & ~rushed)
    skipped_hints = SETTINGS.hint_level_count * copied.astype(np.int8)
    hint_seconds = time_noise * (
        SETTINGS.read_hint_seconds * read_hints + SETTINGS.skipped_hint_seconds * skipped_hints
    )

    # For E ~ Exp(1), floor(E / -log(p)) is geometric with continuation probability p.
    retries = retry_draw / np.where(
        copied, -np.log(SETTINGS.guess_error_probability), -np.log(SETTINGS.retry_error_probability)
    )
    errors = missed * np.minimum(1 + np.floor(retries), SETTINGS.max_error_count)

    time_ratio = np.where(
        elicited, 2 - knowledge + SETTINGS.retry_time_ratio * errors, SETTINGS.told_time_ratio
    )
    rush_ratio = np.where(rushed, SETTINGS.rushed_time_ratio, 1.0)
    response_seconds = students.seconds * time_noise * time_ratio * rush_ratio
    seconds = (response_seconds + hint_seconds).clip(1.0, SETTINGS.max_step_seconds)
    hints = read_hints + skipped_hints
    return StepResponses(
        elicited, solved, missed, copied, rushed, errors, hints, seconds, hint_seconds
    )
