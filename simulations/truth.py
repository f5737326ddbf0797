"""Ground truth: the potential outcomes of the same simulated students under every policy."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from its_env import ClassroomLike
from policies import Policy
from simulations.semester import bind_to_simulator, enroll_cohort, roll_out_cohort


@dataclass(frozen=True, eq=False)
class Truth:
    """Potential outcomes of a set of students.

    Attributes:
        initial_observations: (students, features), observations at step 0.
        types: (students,), latent type, or decile of the classroom's trait.
        values: By policy name, the (students,) NLG at the expected post-test score.
    """

    initial_observations: NDArray
    types: NDArray
    values: dict[str, NDArray]

    @property
    def best_single(self) -> str:
        """The name of the policy with the highest mean NLG."""
        return max(self.values, key=lambda name: self.values[name].mean())

    def get_assigned_values(self, policy_names: NDArray) -> NDArray:
        """Return each student's NLG under the policy named in (students,) `policy_names`."""
        return np.array([self.values[name][index] for index, name in enumerate(policy_names)])

    def by_type(self, values: NDArray) -> dict[str, float]:
        """Return the mean of (students,) `values` within each type."""
        return {
            str(name): float(values[self.types == name].mean()) for name in np.unique(self.types)
        }


def true_values(
    policies: Mapping[str, Policy],
    *,
    classroom: ClassroomLike = "default",
    students: int,
    seed: int = 0,
) -> Truth:
    """Roll out each policy on the students of `simulate`, with common random numbers.

    Args:
        policies: Policies by name.
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        students: Number of students.
        seed: Gives the same students as this `seed` does in `simulate`.

    Returns:
        The expected NLG of each student under each policy.

    Examples:
        >>> from policies import Always
        >>> truth = true_values({"PS": Always("PS")}, students=10, seed=0)
        >>> truth.values["PS"].shape
        (10,)
    """
    values = {}
    for name, policy in policies.items():
        cohort = enroll_cohort(students, classroom, seed)
        deque(roll_out_cohort(cohort, bind_to_simulator(name, policy), seed), maxlen=0)
        values[name] = cohort.compute_expected_gain()
    initial_cohort = enroll_cohort(students, classroom, seed)
    return Truth(initial_cohort.observe(), initial_cohort.students.types, values)
