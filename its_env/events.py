"""The raw events that the simulated tutor would log: one per step, without latent state."""

import numpy as np
from numpy.typing import NDArray

from its_env.cohort import Cohort
from its_env.curriculum import ACTIONS, PRETEST, PRINCIPLES, PROBLEMS

PRETEST_NAME = "pretest"
START_TIME = 1_788_256_800.0  # 2026-09-01 10:00 UTC.
SECONDS_PER_DAY = 86_400  # Each problem is on a day of its own.


def record_events(cohort: Cohort) -> dict[str, NDArray]:
    """Return the events of the problem that `cohort` completed last, or of its pre-test.

    Returns:
        (students, steps) values by field. `outcome` is that of the first attempt, and is
        "ungraded" for a step that the tutor told. `action` is "" in the pre-test.
    """
    responses, history = cohort.responses, cohort.history
    name, steps, actions = PRETEST_NAME, PRETEST.ravel(), np.array("", dtype=object)
    if history.problem_count:
        problem = PROBLEMS[history.problem_count - 1]
        name, steps = problem.title, problem.steps
        actions = np.array(ACTIONS, dtype=object)[history.previous_action.argmax(axis=0)]
    seconds = responses.seconds.round(1)
    start_time = START_TIME + SECONDS_PER_DAY * history.problem_count
    outcomes = np.array(["ungraded", "incorrect", "correct"], dtype=object)
    fields = {
        "time": (start_time + seconds.cumsum(axis=0)).round(1),
        "problem": np.array(name, dtype=object),
        "action": actions,
        "skill": np.array(list(PRINCIPLES), dtype=object)[steps, None],
        "outcome": outcomes[responses.elicited.astype(int) + responses.solved],
        "seconds": seconds,
        "hints": responses.hints.astype(int),
        "errors": responses.errors.astype(int),
    }
    return {field: np.broadcast_to(values, seconds.shape).T for field, values in fields.items()}
