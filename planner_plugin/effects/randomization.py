"""What was randomized for each student: single decisions, a whole policy, or both."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.problem import Problem

TOLERANCE = 0.02  # Of logged probabilities, which may be rounded.


@dataclass(frozen=True)
class Randomization:
    """The randomization of a log, matched to the candidates.

    Attributes:
        is_stepwise: (students,), whether the student is in a representative cohort whose decisions
            were randomized.
        in_trial: (students,), whether a trial of whole policies stands for the student. That
            includes those whom its design gave one policy for certain.
        strata: (students,), indices of the groups that share a set of arms.
        is_arm: (students, candidates), whether the student could have drawn the candidate.
        arm_weights: (students, candidates), the inverse probability of the policy drawn, else 0.
    """

    is_stepwise: NDArray
    in_trial: NDArray
    strata: NDArray
    is_arm: NDArray
    arm_weights: NDArray

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Match the arms of the log's policy trials to the candidates."""
        logs = problem.logs
        cohorts = logs.cohort_indices[logs.starts]
        random_step_counts = logs.sum_by_episode(logs.behavior.max(axis=1) < 1 - TOLERANCE / 2)
        is_stepwise = _is_any_in_group(cohorts, random_step_counts)
        is_arm = np.zeros((len(logs), len(problem.names)), bool)
        arm_weights = np.zeros(is_arm.shape)
        policies, propensities = logs.assigned_policies, logs.assigned_propensities
        if policies is None or propensities is None:
            return cls(is_stepwise, is_arm[:, 0], cohorts, is_arm, arm_weights)

        semesters = _encode_groups(logs.semesters, policies != "")
        strata = _encode_groups(semesters, logs.plans, logs.subgroups)
        is_drawn = propensities < 1
        in_trial = _is_any_in_group(semesters, is_drawn)
        if logs.subgroups is not None:  # In a randomized subgroup, the others enrolled in a pause.
            in_trial &= is_drawn | ~_is_any_in_group(strata, is_drawn)
        strata = _encode_groups(strata, is_drawn, np.where(is_drawn, 0, cohorts))

        probabilities = logs.gather_logged_actions(problem.targets)
        for cohort in np.unique(cohorts[in_trial]):
            members = in_trial & (cohorts == cohort)
            rows, has_name = (
                members[logs.episode_indices],
                policies[members.argmax()] == np.array(problem.names),
            )
            matches = _match_arm(probabilities[rows], logs.propensities[rows], has_name)
            matches[problem.logged_index] = False  # `logged` is the mixture of all arms.
            arm_weights[members] = matches / propensities[members, None]
        for stratum in np.unique(strata[in_trial]):
            members = in_trial & (strata == stratum)
            _, examples = np.unique(cohorts[members], return_index=True)
            # If the arms that were drawn leave probability over, the semester's others were open.
            is_complete = propensities[members][examples].sum() > 1 - TOLERANCE
            peers = (
                members if is_complete else is_drawn & (semesters == semesters[members.argmax()])
            )
            is_arm[members] = arm_weights[peers].any(axis=0)
        is_stepwise &= _is_representative(logs, cohorts, semesters, is_stepwise)
        return cls(is_stepwise, in_trial, strata, is_arm, arm_weights)


def _is_representative(
    logs: Logs, cohorts: NDArray, semesters: NDArray, is_stepwise: NDArray
) -> NDArray:
    """Return (students,), whether each one's cohort can stand for its semester.

    It cannot where a rule gave random decisions to some students and fixed ones to the others.
    """
    assert logs.assigned_propensities is not None
    sizes = np.bincount(cohorts)[cohorts]
    implied_counts, counts = sizes / logs.assigned_propensities, np.bincount(semesters)[semesters]
    is_unbalanced = np.abs(implied_counts / counts - 1) > 3 / np.sqrt(sizes)
    return ~_is_any_in_group(semesters, ~is_stepwise) | ~_is_any_in_group(cohorts, is_unbalanced)


def _match_arm(probabilities: NDArray, propensities: NDArray, has_name: NDArray) -> NDArray:
    """Return which candidates acted as an arm did. A name alone could hide a retrained policy."""
    is_possible = (probabilities > 0).mean(axis=0) > 1 - TOLERANCE
    is_equal = np.abs(probabilities - propensities[:, None]) < TOLERANCE
    return is_possible & (has_name | (is_equal.mean(axis=0) > 1 - TOLERANCE))


def _encode_groups(*labels: NDArray | None) -> NDArray:
    """Return (students,) indices of the distinct combinations of the labels that are not None."""
    codes = [np.unique(each, return_inverse=True)[1] for each in labels if each is not None]
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1]


def _is_any_in_group(groups: NDArray, values: NDArray) -> NDArray:
    return (np.bincount(groups, values) > 0)[groups]
