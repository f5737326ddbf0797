"""Effect modifiers: learning rates that depend on a student's initial observation."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from its_env.classroom import Classroom, Condition
from its_env.curriculum import ACTIONS
from its_env.features import FEATURE_NAMES
from its_env.students import StudentParameters


def apply_effect_modifiers(
    classroom: Classroom, students: StudentParameters, observations: NDArray
) -> StudentParameters:
    """Apply to each student the first of `classroom.modifiers` whose conditions all hold.

    Args:
        classroom: Defines at least one effect modifier.
        students: The sampled parameters.
        observations: (students, features), the initial observations.

    Returns:
        `students` with scaled learning rates, and the modifier's name appended to the type.
    """
    modifiers = classroom.modifiers.values()
    masks = [
        np.all([_evaluate_condition(item, observations) for item in modifier.conditions], axis=0)
        for modifier in modifiers
    ]
    multipliers = [
        [[getattr(modifier.multipliers, action)] for action in ACTIONS] for modifier in modifiers
    ]
    suffixes = np.select(masks, [f", {name}" for name in classroom.modifiers], "")
    return replace(
        students,
        types=np.char.add(students.types, suffixes),
        learning=students.learning * np.select(masks, multipliers, 1.0),
    )


def _evaluate_condition(condition: Condition, observations: NDArray) -> NDArray:
    """Return the (students,) mask of the `observations` that satisfy `condition`."""
    values = observations[:, FEATURE_NAMES.index(condition.feature)]
    upper_bound = np.inf if condition.below is None else condition.below
    return (condition.at_least <= values) & (values < upper_bound)
