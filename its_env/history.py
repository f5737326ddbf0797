"""The observable history of each student: running sums and streaks, without latent state."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from its_env.curriculum import ACTIONS, PRETEST, PRINCIPLES, PROBLEMS, encode_principles
from its_env.responses import SETTINGS as RESPONSE_SETTINGS
from its_env.responses import StepResponses


@dataclass(frozen=True)
class HistorySettings:
    """Thresholds and decay factors of the recorded statistics.

    Attributes:
        rapid_seconds: Duration below which a step counts as rapid.
        pause_seconds: Duration above which a step counts as a pause.
        decay: Factor by which each step discounts earlier steps in `History.recent`.
        principle_decay: The same for `History.recent_by_principle`, per step on the principle.
    """

    rapid_seconds: float = 12.0
    pause_seconds: float = 90.0
    decay: float = 0.85
    principle_decay: float = 0.6


SETTINGS = HistorySettings()

# A `RunningSums` keeps a prefix of these, so the metrics that most features read come first.
METRICS = (
    *("elicited", "credited", "errors", "elicited_seconds", "seconds", "rapid", "hints"),
    *("steps", "told", "solved", "missed", "hinted", "copied"),
    *("solved_seconds", "missed_seconds", "told_seconds", "hint_seconds"),
    *("log_seconds", "log_seconds_squared", "rapid_missed", "paused"),
)
METRIC_INDICES = {name: index for index, name in enumerate(METRICS)}
EPSILON = 1e-30  # Avoids 0 / 0, and is too small to change a nonzero float32 sum.
STREAKS = ("solved", "missed", "unhinted", "told", "elicited")


@dataclass(frozen=True, eq=False)
class DecayWeights:
    """The update of exponentially weighted sums: sums × `retention` + `weights` @ metrics.

    Attributes:
        retention: (..., 1), discount of the earlier sums.
        weights: (..., steps), weight of each new step.
    """

    retention: NDArray
    weights: NDArray

    @classmethod
    def from_mask(cls, mask: NDArray, decay: float) -> Self:
        """Discount earlier steps by `decay` at each step where the (..., steps) `mask` is 1."""
        later_step_counts = mask[..., ::-1].cumsum(axis=-1)[..., ::-1] - mask
        return cls(decay ** mask.sum(axis=-1, keepdims=True), mask * decay**later_step_counts)


class StepWeights:
    """The weights with which a sequence of steps enters the sums, the same for all students.

    Args:
        steps: (steps,), principle indices.
    """

    def __init__(self, steps: NDArray) -> None:
        self.by_principle = encode_principles(steps)
        self.recent = DecayWeights.from_mask(np.ones(len(steps), np.float32), SETTINGS.decay)
        self.recent_by_principle = DecayWeights.from_mask(
            self.by_principle, SETTINGS.principle_decay
        )


PRETEST_WEIGHTS = StepWeights(PRETEST.ravel())
PROBLEM_WEIGHTS = tuple(StepWeights(problem.steps) for problem in PROBLEMS)


def compute_step_metrics(responses: StepResponses, credited: NDArray) -> NDArray:
    """Compute the quantities that are summed over steps.

    Args:
        responses: Responses to a sequence of steps.
        credited: (steps, students), whether the tutor gave credit for the step.

    Returns:
        (metrics, steps, students), float32, in the order of `METRICS`.
    """
    elicited, seconds = responses.elicited, responses.seconds
    missed, rapid = responses.missed, seconds < SETTINGS.rapid_seconds
    paused = seconds > SETTINGS.pause_seconds
    log_seconds = np.log(seconds) * elicited
    seconds = seconds.astype(np.float32)  # After the thresholds and the logarithm.
    metrics = {
        "elicited": elicited,
        "credited": credited,
        "errors": responses.errors,
        "elicited_seconds": seconds * elicited,
        "steps": np.ones_like(elicited),
        "told": ~elicited,
        "solved": responses.solved,
        "missed": missed,
        "hints": responses.hints,
        "hinted": responses.hints > 0,
        "copied": responses.copied,
        "seconds": seconds,
        "solved_seconds": seconds * responses.solved,
        "missed_seconds": seconds * missed,
        "told_seconds": seconds * ~elicited,
        "hint_seconds": responses.hint_seconds,
        "log_seconds": log_seconds,
        "log_seconds_squared": log_seconds**2,
        "rapid": rapid & elicited,
        "rapid_missed": rapid & missed,
        "paused": paused,
    }
    return np.array([metrics[name] for name in METRICS], dtype=np.float32)


class RunningSums:
    """Sums of metrics over a subset of the steps, indexed by metric name.

    Args:
        *shape: Shape of the sums of one metric: (..., students).
        last_metric: The last entry of `METRICS` that is summed.
    """

    def __init__(self, *shape: int, last_metric: str = METRICS[-1]) -> None:
        self.metric_count = METRIC_INDICES[last_metric] + 1
        self._sums = np.zeros((self.metric_count, *shape), dtype=np.float32)
        self._denominators: dict[str, NDArray] = {}  # Cached until the sums change.

    def __getitem__(self, name: str) -> NDArray:
        return self._sums[METRIC_INDICES[name]]

    def compute_rate(self, name: str, per: str = "elicited") -> NDArray:
        """Return the sum of metric `name` over that of metric `per`, or 0 where both are 0."""
        if per not in self._denominators:
            self._denominators[per] = self[per] + EPSILON
        return self[name] / self._denominators[per]

    def add(self, sums: NDArray) -> None:
        """Add (metrics, ..., students) `sums`, ignoring the metrics after `last_metric`."""
        self._sums += sums[: self.metric_count]
        self._denominators.clear()

    def clear(self) -> None:
        """Set all sums to 0."""
        self._sums.fill(0)
        self._denominators.clear()

    def add_with_decay(self, metrics: NDArray, decay: DecayWeights) -> None:
        """Discount the sums by `decay`, and add weighted (metrics, steps, students) `metrics`."""
        self._sums *= decay.retention
        self.add(decay.weights @ metrics[: self.metric_count])


class Streaks:
    """Counts of consecutive steps, for each entry of `STREAKS`.

    Told steps neither extend nor end a streak of solved or missed steps.

    Args:
        student_count: Number of students.
    """

    def __init__(self, student_count: int) -> None:
        self._current, self._longest = np.zeros((2, len(STREAKS), student_count), np.int16)

    def __getitem__(self, name: str) -> NDArray:
        return self._current[STREAKS.index(name)]

    def get_longest(self, name: str) -> NDArray:
        """Return the (students,) maximum that the streak `name` has reached."""
        return self._longest[STREAKS.index(name)]

    def add_steps(self, responses: StepResponses) -> None:
        """Extend or end each streak at each step of `responses`."""
        elicited, solved, unhinted = responses.elicited, responses.solved, responses.hints == 0
        missed, told = responses.missed, ~elicited
        # (streaks, steps, students), in the order of `STREAKS`.
        extends = np.array([solved, missed, unhinted, told, elicited], np.int16)
        survives = np.array([~missed, ~solved, unhinted, told, elicited], np.int16)
        for step in range(len(elicited)):
            self._current += extends[:, step]
            self._current *= survives[:, step]
            np.maximum(self._longest, self._current, out=self._longest)


class History:
    """The observable history of a batch of students, starting with the pre-test.

    The pre-test is taken in the tutor: the first attempt is scored, and then hints are enabled.
    In training a copied answer is credited too, so training accuracy can overestimate mastery.

    Args:
        pretest: Responses to the steps of the pre-test.

    Attributes:
        problem_count: Number of completed training problems.
        pretest: (students,), fraction of pre-test steps solved. A perfect score, for which NLG
            is undefined, is reduced by half a step.
        action_counts: (actions, students), number of problems taught with each action.
        previous_action: (actions, students), one-hot action of the last problem.
    """

    def __init__(self, pretest: StepResponses) -> None:
        student_count = pretest.elicited.shape[1]
        self.problem_count = 0
        self.pretest = np.minimum(pretest.solved.sum(axis=0), PRETEST.size - 0.5) / PRETEST.size
        self.action_counts = np.zeros((len(ACTIONS), student_count))
        self.previous_action = np.zeros((len(ACTIONS), student_count), dtype=bool)

        self.overall, self.training = RunningSums(student_count), RunningSums(student_count)
        self.recent = RunningSums(student_count, last_metric="hints")
        self.last = RunningSums(student_count, last_metric="hints")
        self.by_action = RunningSums(len(ACTIONS), student_count, last_metric="seconds")
        shape = len(PRINCIPLES), student_count
        self.by_principle = RunningSums(*shape, last_metric="elicited_seconds")
        self.recent_by_principle = RunningSums(*shape, last_metric="credited")
        self.training_by_principle = RunningSums(*shape, last_metric="credited")

        self.min_seconds = np.full(student_count, RESPONSE_SETTINGS.max_step_seconds, np.float32)
        self.max_seconds = np.zeros(student_count, np.float32)
        self.action_streak = np.zeros(student_count)
        self.streaks = Streaks(student_count)
        self._add_steps(PRETEST_WEIGHTS, pretest, credited=pretest.solved)
        self.streaks["elicited"].fill(0)  # It counts training steps only.

    def add_problem(self, action_mask: NDArray, responses: StepResponses) -> None:
        """Record the next training problem.

        Args:
            action_mask: (actions, students), one-hot action of each student.
            responses: Responses to the steps of the problem.
        """
        totals, principle_totals = self._add_steps(
            PROBLEM_WEIGHTS[self.problem_count], responses, responses.solved | responses.copied
        )
        self.last.clear()
        self.last.add(totals)
        self.training.add(totals)
        self.training_by_principle.add(principle_totals)
        action_weights = action_mask.astype(np.float32)
        self.by_action.add(totals[: self.by_action.metric_count, None] * action_weights)
        is_repeated = (action_mask & self.previous_action).any(axis=0)
        self.action_streak = self.action_streak * is_repeated + 1
        self.action_counts += action_mask
        self.previous_action = action_mask
        self.problem_count += 1

    def _add_steps(
        self, weights: StepWeights, responses: StepResponses, credited: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Update the statistics that span both the pre-test and training.

        Returns:
            The sums over these steps: (metrics, students) and (metrics, principles, students).
        """
        metrics = compute_step_metrics(responses, credited)
        totals = metrics.sum(axis=1)
        principle_totals = weights.by_principle @ metrics[: self.by_principle.metric_count]
        self.overall.add(totals)
        self.by_principle.add(principle_totals)
        self.recent.add_with_decay(metrics, weights.recent)
        self.recent_by_principle.add_with_decay(metrics, weights.recent_by_principle)
        self.streaks.add_steps(responses)

        seconds, told = metrics[METRIC_INDICES["seconds"]], metrics[METRIC_INDICES["told"]]
        # The offset excludes told steps from the minimum, and is faster than np.where.
        elicited_seconds = seconds + told * RESPONSE_SETTINGS.max_step_seconds
        self.min_seconds = np.minimum(self.min_seconds, elicited_seconds.min(axis=0))
        self.max_seconds = np.maximum(self.max_seconds, seconds.max(axis=0))
        return totals, principle_totals
