"""The raw events of a simulated semester, as the table that `eduplanner prepare` reads."""

import numpy as np
from numpy.typing import NDArray

from its_env import ACTIONS, PROBLEMS, ClassroomLike
from its_env.events import record_events
from planner_plugin.data.dataset import Logs
from planner_plugin.data.schema import PROPENSITY_PREFIX
from simulations.semester import enroll_cohort


def replay_events(
    logs: Logs, *, classroom: ClassroomLike = "default", seed: int = 0
) -> dict[str, NDArray]:
    """Replay a simulated semester, and record its events.

    Args:
        logs: The result of `simulations.semester.simulate`.
        classroom: The classroom that was passed to it.
        seed: The seed that was passed to it.

    Returns:
        (events,) values by column, ordered by student and time. The probabilities of the actions
        are on the first event of each problem, and the reward is on the student's last event.

    Examples:
        >>> from simulations.semester import simulate
        >>> replay_events(simulate(2))["problem"].shape
        (208,)
    """
    cohort = enroll_cohort(len(logs), classroom, seed)
    problems = [record_events(cohort)]
    for actions in logs.taken.reshape(len(logs), len(PROBLEMS)).T:
        cohort.teach(actions)
        problems.append(record_events(cohort))
    fields = {name: np.hstack([events[name] for events in problems]) for name in problems[0]}
    shape = fields["time"].shape  # (students, events)
    decision_events = np.cumsum([events["time"].shape[1] for events in problems[:-1]])
    for index, action in enumerate(ACTIONS):
        fields[PROPENSITY_PREFIX + action] = probabilities = np.full(shape, np.nan)
        probabilities[:, decision_events] = logs.behavior[:, index].reshape(len(logs), -1)
    fields["reward"] = np.full(shape, np.nan)
    fields["reward"][:, -1] = logs.returns()
    per_student = {
        "policy": logs.assigned_policies,
        "policy_propensity": logs.assigned_propensities,
    }
    return {
        "student": logs.students.repeat(shape[1]),
        **{name: values.ravel() for name, values in fields.items()},
        **{name: v.repeat(shape[1]) for name, v in per_student.items() if v is not None},
    }
