"""The student model: a batch of students that advances through the course synchronously.

The single environment, both vector environments and the simulated semesters all use this model.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from its_env.classroom import Classroom
from its_env.curriculum import (
    ACTIONS,
    PRETEST,
    PROBLEMS,
    TRANSFER,
    WE,
    compute_normalized_gain,
    sum_by_principle,
)
from its_env.features import compute_observations
from its_env.history import History
from its_env.modifiers import apply_effect_modifiers
from its_env.responses import (
    StepResponses,
    compute_rush_probability,
    compute_success_probability,
    sample_responses,
)
from its_env.students import sample_students

# Indexed by action: WE, PS, CPS.
ELICIT_PROBABILITIES = np.array([0.0, 1.0, 0.5])
GUIDANCE = 1 - 2 * ELICIT_PROBABILITIES  # +1 if all steps are told, -1 if all are elicited.


@dataclass(frozen=True)
class DynamicsSettings:
    """Parameters of the latent dynamics that all classrooms share.

    Attributes:
        initial_engagement: Engagement during the pre-test and the first problem.
        engagement_update_rate: Fraction of the distance from engagement to the action's
            interest that one problem closes.
        priming_decay: Fraction of priming that remains after one problem.
    """

    initial_engagement: float = 0.8
    engagement_update_rate: float = 0.35
    priming_decay: float = 0.6


SETTINGS = DynamicsSettings()


class Cohort:
    """A batch of simulated students, initialized just after the pre-test.

    Only `history` is observable by the tutor. The draws from `rng` never depend on the actions,
    so one seed gives the same students and common random numbers under every policy.

    Args:
        classroom: Student types and parameters of the student model.
        size: Number of students.
        rng: Random number generator.

    Attributes:
        students: Latent, time-invariant parameters.
        history: Observable statistics of the responses so far.
        responses: The responses to the last problem, or to the pre-test.
        mastery: (principles, students), probability of knowing each principle.
        engagement: (students,), in [0, 1].
        priming: (principles, students), recency of answers that were told or copied.
        deferred_gain: (principles, students), fraction of 1 - mastery that the last worked
            example adds to mastery if the next action is PS or CPS.

    Examples:
        >>> from its_env import load_classroom
        >>> cohort = Cohort(load_classroom("default"), 2, np.random.default_rng(0))
        >>> cohort.observe().shape
        (2, 142)
        >>> cohort.teach([0, 1]).tolist()
        [0.0, 0.0]
    """

    def __init__(self, classroom: Classroom, size: int, rng: np.random.Generator) -> None:
        if size < 1:
            raise ValueError(f"The number of students must be at least 1, got {size}.")
        self.classroom, self.size, self.rng = classroom, size, rng
        self.students = sample_students(classroom, size, rng)
        self.mastery = self.students.knowledge
        self.engagement = np.full(size, SETTINGS.initial_engagement)
        self.priming = np.zeros_like(self.mastery)
        self.deferred_gain = np.zeros_like(self.mastery)
        knowledge = self.mastery[PRETEST.ravel()]
        pretest = sample_responses(classroom, self.students, knowledge, self.engagement, 1, rng)
        self.history, self.responses = History(pretest), pretest
        if classroom.modifiers:
            self.students = apply_effect_modifiers(classroom, self.students, self.observe())

    @property
    def finished(self) -> bool:
        """Whether all problems are completed."""
        return self.history.problem_count == len(PROBLEMS)

    def observe(self) -> NDArray:
        """Return the current observations: (students, features), float32."""
        return compute_observations(self.history)

    def teach(self, actions: ArrayLike) -> NDArray:
        """Advance every student by one problem.

        Args:
            actions: (students,), integer indices into `ACTIONS`.

        Returns:
            (students,) rewards: 0 before the last problem, then the NLG of a sampled post-test.

        Raises:
            RuntimeError: If all problems are completed.
            ValueError: If `actions` has the wrong shape, dtype or range.
        """
        actions = self._validate_actions(actions)
        action_mask = np.arange(len(ACTIONS))[:, None] == actions  # (actions, students)
        problem = PROBLEMS[self.history.problem_count]
        attention = self._compute_attention(action_mask)
        knowledge = self._compute_performance(problem.steps)
        elicit_probability = ELICIT_PROBABILITIES[actions]
        responses = sample_responses(
            self.classroom, self.students, knowledge, attention, elicit_probability, self.rng
        )
        mastery_gain = self._compute_mastery_gain(
            actions, action_mask, problem.principles, responses, attention
        )
        self._update_mastery(actions, mastery_gain)
        self._update_engagement(action_mask, responses)
        self._update_priming(problem.principles, responses)
        self.history.add_problem(action_mask, responses)
        self.responses = responses
        if not self.finished:
            return np.zeros(self.size)
        probabilities = self._compute_posttest_probabilities()
        posttest = (self.rng.random(probabilities.shape) < probabilities).mean(axis=0)
        return compute_normalized_gain(self.history.pretest, posttest)

    def compute_expected_gain(self) -> NDArray:
        """Return the (students,) expected NLG of a post-test taken in the current state."""
        expected_posttest = self._compute_posttest_probabilities().mean(axis=0)
        return compute_normalized_gain(self.history.pretest, expected_posttest)

    def _validate_actions(self, actions: ArrayLike) -> NDArray:
        """Return `actions` as a (students,) integer array, or raise."""
        if self.finished:
            raise RuntimeError("The episode has terminated. Call reset() to sample new students.")
        indices = np.asarray(actions)
        is_integer_vector = indices.shape == (self.size,) and indices.dtype.kind in "iu"
        if not is_integer_vector or indices.min() < 0 or indices.max() >= len(ACTIONS):
            raise ValueError(
                f"actions must be 0 (WE), 1 (PS) or 2 (CPS) for each of {self.size} student(s), "
                f"got {np.array2string(indices, threshold=10)}."
            )
        return indices

    def _compute_attention(self, action_mask: NDArray) -> NDArray:
        """Return (students,) engagement, discounted per use beyond the boredom threshold."""
        use_counts = (self.history.action_counts * action_mask).sum(axis=0) + 1
        excess_counts = np.maximum(use_counts - self.classroom.boredom_threshold, 0)
        return self.engagement * (1 - self.classroom.boredom_rate) ** excess_counts

    def _compute_performance(self, steps: NDArray) -> NDArray:
        """Return (steps, students) practice performance: visible mastery plus priming."""
        initial_mastery, mastery = self.students.knowledge[steps], self.mastery[steps]
        visible = initial_mastery + self.classroom.visibility * (mastery - initial_mastery)
        return visible + (1 - visible) * self.classroom.priming_effect * self.priming[steps]

    def _compute_mastery_gain(
        self,
        actions: NDArray,
        action_mask: NDArray,
        principles: NDArray,
        responses: StepResponses,
        attention: NDArray,
    ) -> NDArray:
        """Return the (principles, students) fraction of 1 - mastery that a problem adds.

        gain = 1 - exp(-rate × attention × reversal × effective steps), where reversal is the
        expertise reversal factor: guidance raises the gain below a mastery of 0.5, and lowers
        it above. The gain is 0 outside the problem's `principles`.
        """
        rate = (self.students.learning * action_mask).sum(axis=0)
        strength = self.classroom.expertise_reversal
        reversal = 1 + strength * GUIDANCE[actions] * (1 - 2 * self.mastery[principles])
        step_weights = 1 - self.classroom.shortcut_cost * (responses.rushed | responses.copied)
        effective_steps = sum_by_principle(step_weights)
        gain = np.zeros_like(self.mastery)
        gain[principles] = 1 - np.exp(-rate * attention * reversal * effective_steps)
        return gain

    def _update_mastery(self, actions: NDArray, mastery_gain: NDArray) -> None:
        """Apply the deferred gain (unless the action is WE), `mastery_gain` and forgetting."""
        is_example = actions == WE
        deferred_gain = mastery_gain * (self.classroom.consolidation * is_example)
        deficit = (1 - self.mastery) * (1 - self.deferred_gain * ~is_example)
        deficit *= 1 - mastery_gain + deferred_gain
        self.mastery = (1 - deficit) * (1 - self.classroom.forgetting)
        self.deferred_gain = deferred_gain

    def _update_engagement(self, action_mask: NDArray, responses: StepResponses) -> None:
        """Move engagement toward the action's interest, which the error rate lowers."""
        error_rate = responses.missed.mean(axis=0)
        interest = (self.students.interest * action_mask).sum(axis=0)
        interest *= 1 - self.classroom.frustration * error_rate
        change = SETTINGS.engagement_update_rate * (interest - self.engagement)
        self.engagement = self.engagement + change

    def _update_priming(self, principles: NDArray, responses: StepResponses) -> None:
        """Decay priming, and raise it for principles whose answers were told or copied."""
        is_answered = ~responses.elicited | responses.copied
        answered_fraction = sum_by_principle(0.5 * is_answered)
        self.priming *= SETTINGS.priming_decay
        self.priming[principles] = np.maximum(self.priming[principles], answered_fraction)

    def _compute_posttest_probabilities(self) -> NDArray:
        """Return (steps, students) post-test success probabilities. Priming has no effect."""
        transfer = self.mastery[TRANSFER.ravel()] * self.mastery[np.roll(TRANSFER, 1, 1).ravel()]
        knowledge = np.concatenate([self.mastery[PRETEST.ravel()], transfer])
        rush_probability = compute_rush_probability(self.students, self.engagement)
        return compute_success_probability(self.classroom, knowledge, rush_probability)
