"""What each student was assigned: single actions, one action throughout, or a whole policy."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.logs.columns.actions import compute_rounding_tolerance
from planner_plugin.nuisance.strata import compute_group_indices


@dataclass(frozen=True)
class TreatmentSettings:
    """Thresholds of the detection of student-level trials.

    Attributes:
        max_switch_fraction: Students whose action changes, who are analyzed by their first action.
        max_repeat_probability: Bound on the probability that independent draws would repeat the
            actions.
        min_relative_propensity: A student is in the trial if every arm's probability is at least
            this fraction of its mean.
    """

    max_switch_fraction: float = 0.02
    max_repeat_probability: float = 1e-6
    min_relative_propensity: float = 0.03


SETTINGS = TreatmentSettings()


def find_constant_action_students(logs: Logs) -> NDArray:
    """Find the cohorts in which each student keeps the first action, far beyond chance.

    Args:
        logs: Episodes with NaN for unknown `propensities`.

    Returns:
        (students,) mask of their members.
    """
    cohorts, is_constant = logs.cohort_indices, np.zeros(len(logs), dtype=bool)
    is_switch = logs.taken != logs.taken[logs.starts][logs.episode_indices]
    has_switch = logs.sum_by_episode(is_switch) > 0
    for cohort in np.unique(cohorts):
        members, rows = cohorts[logs.starts] == cohort, (cohorts == cohort) & (logs.steps > 0)
        first_actions = logs.taken[logs.starts[members]]
        frequencies = np.bincount(first_actions, minlength=len(logs.actions)) / members.sum()
        is_rare = frequencies[first_actions] < 1 - SETTINGS.max_switch_fraction
        is_tested = logs.lengths[members] > 1
        if not (is_rare.all() and is_tested.any()):
            continue
        # A tutor that logs probability 1 after the first draw says so itself.
        propensities = logs.propensities[rows]
        probabilities = np.where(propensities < 1, propensities, frequencies[logs.taken[rows]])
        is_constant[members] = (
            has_switch[members][is_tested].mean() <= SETTINGS.max_switch_fraction
            and np.log(probabilities.clip(min=1e-9)).sum() < np.log(SETTINGS.max_repeat_probability)
            and not (logs.propensities[logs.starts[members]] == 1).all()
        )
    return is_constant & ~get_trial_mask(logs)


def find_fixed_arm_rows(logs: Logs) -> NDArray:
    """Find the rows of trial arms with one action, whose propensity is absent or the arm's own.

    Returns:
        (decisions,) mask.
    """
    if logs.assigned_propensities is None:
        return np.zeros(len(logs.taken), dtype=bool)
    cohorts, arm_propensities = (
        logs.cohort_indices,
        logs.assigned_propensities[logs.episode_indices],
    )
    first_rows = np.unique(cohorts, return_index=True)[1]
    is_draw = (logs.taken != logs.taken[first_rows][cohorts]) | (arm_propensities == 1)
    is_draw |= np.abs(logs.propensities - arm_propensities) > compute_rounding_tolerance(2)
    is_unlikely = 0.5 ** np.bincount(cohorts) < SETTINGS.max_repeat_probability
    return (is_unlikely & (np.bincount(cohorts, is_draw) == 0))[cohorts]


def make_rows_deterministic(logs: Logs, rows: NDArray) -> Logs:
    """Give the logged action probability 1 on the (decisions,) mask `rows`."""
    if not rows.any():
        return logs
    behavior = np.where(rows[:, None], np.eye(len(logs.actions))[logs.taken], logs.behavior)
    return replace(logs, behavior=behavior, propensities=np.where(rows, 1.0, logs.propensities))


def convert_to_policy_trial(logs: Logs, is_constant: NDArray) -> Logs:
    """Express each first draw of the (students,) mask `is_constant` as the draw of a policy."""
    if not is_constant.any():
        return logs
    behavior = logs.behavior[logs.starts]
    min_propensities = SETTINGS.min_relative_propensity * behavior[is_constant].mean(axis=0)
    has_overlap = (behavior >= min_propensities).all(axis=1)
    policies = np.array(logs.actions, dtype=object)[logs.taken[logs.starts]]
    propensities = np.where(has_overlap, logs.propensities[logs.starts], 1.0)
    other_policies = "" if logs.assigned_policies is None else logs.assigned_policies
    other_propensities = 1.0 if logs.assigned_propensities is None else logs.assigned_propensities
    return replace(
        make_rows_deterministic(logs, is_constant[logs.episode_indices]),
        assigned_policies=np.where(is_constant, policies, other_policies),
        assigned_propensities=np.where(is_constant, propensities, other_propensities),
    )


def get_trial_mask(logs: Logs) -> NDArray:
    """Return a (students,) mask of the students whose policy was drawn at random."""
    if logs.assigned_propensities is None:
        return np.zeros(len(logs), dtype=bool)
    return logs.assigned_propensities < 1


def derive_arm_probabilities(logs: Logs) -> tuple[NDArray, NDArray, NDArray]:
    """Derive the distribution of the policy draw, in semesters where all students share it.

    Args:
        logs: Episodes with `assigned_policies`.

    Returns:
        (arms,) names, (students,) arm indices, and (students, arms) probabilities, which are NaN
        where they are unknown or nothing was drawn.
    """
    assert logs.assigned_policies is not None and logs.assigned_propensities is not None
    names, arms = np.unique(logs.assigned_policies, return_inverse=True)
    probabilities = np.full((len(logs), len(names)), np.nan)
    semesters = (
        np.zeros(len(logs)) if logs.semesters is None else compute_group_indices(logs.semesters)
    )
    in_trial = get_trial_mask(logs)
    for semester in np.unique(semesters[in_trial]):
        members = in_trial & (semesters == semester)
        shared, logged = np.zeros(len(names)), logs.assigned_propensities[members]
        shared[arms[members]] = logged
        is_complete = abs(shared.sum() - 1) <= compute_rounding_tolerance(len(names))
        if is_complete and np.allclose(shared[arms[members]], logged):
            probabilities[members] = shared / shared.sum()
    return names, arms, probabilities


def compute_student_residuals(logs: Logs) -> tuple[NDArray, NDArray, bool]:
    """Compare each student's first draw with its distribution.

    The draw is the policy in a policy trial, and otherwise the first action. Where its
    distribution is unknown, that of the other such students stands in.

    Args:
        logs: Episodes with NaN for unknown `propensities` and `behavior`.

    Returns:
        (students,) treatment indices, (students, treatments) one-hot treatments minus their
        probabilities, and whether all those probabilities were logged.
    """
    if (in_trial := get_trial_mask(logs)).any():
        _, treatments, probabilities = derive_arm_probabilities(logs)
    else:
        in_trial = np.ones(len(logs), dtype=bool)
        treatments, probabilities = logs.taken[logs.starts], logs.behavior[logs.starts]
    one_hot = np.eye(probabilities.shape[1])[treatments]
    if (is_unknown := in_trial & np.isnan(probabilities[:, 0])).any():
        probabilities[is_unknown] = one_hot[is_unknown].mean(axis=0)
    return treatments, np.nan_to_num(one_hot - probabilities), not is_unknown.any()
