"""The per-student data of a reviewed semester, and its two arms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.plan import Plan
from planner_plugin.review.contrast import Arms
from planner_plugin.stats.weights import divide_or_zero
from planner_plugin.text.names import normalize_name


@dataclass(frozen=True)
class TrialData:
    """Per-student data of the reviewed semester.

    Attributes:
        initial_observations: (students, features), in the plan's feature order.
        subgroups: (students,) subgroup names, or "" for a cold start.
        planned_policies: (students,) name of the policy that the plan selects.
        assigned_policies: (students,) name of the assigned policy, or "" if it was not logged.
        propensities: (students,) probability of the assigned policy.
        returns: (students,) discounted returns, negated under `minimize`; 0 if missing.
        censoring_weights: (students,) 1 / P(outcome observed), or 0 if the outcome is missing.
        has_left: (students,) True for a student who dropped out or has no outcome.
        clusters: (students,) indices of the independent units.
        sample_weights: (students,) sampling weights.
    """

    initial_observations: NDArray
    subgroups: NDArray
    planned_policies: NDArray
    assigned_policies: NDArray
    propensities: NDArray
    returns: NDArray
    censoring_weights: NDArray
    has_left: NDArray
    clusters: NDArray
    sample_weights: NDArray

    @property
    def is_randomized(self) -> NDArray:
        """(students,) True where the policy was assigned at random."""
        return self.propensities < 1

    def compute_randomization_rates(self) -> NDArray:
        """Return, for each student, the weighted fraction of their subgroup that was randomized."""
        indices = np.unique(self.subgroups, return_inverse=True)[1]
        totals = np.bincount(indices, self.sample_weights * self.is_randomized)
        return divide_or_zero(totals, np.bincount(indices, self.sample_weights))[indices]

    def build_arms(self, baseline: str) -> Arms:
        """Build the arms, in which each subgroup's randomized students represent all of it.

        A holdback randomizes only the reassigned subgroups, and a pause only part of one.
        """
        arm_masks = np.array(
            [self.assigned_policies == self.planned_policies, self.assigned_policies == baseline]
        )
        arms = Arms.from_masks(
            self.planned_policies != baseline,
            arm_masks,
            self.propensities,
            self.clusters,
            self.sample_weights,
        )
        return arms.multiply_weights(
            divide_or_zero(self.is_randomized, self.compute_randomization_rates())
        )


def select_plan_students(plan: Plan, logs: Logs) -> tuple[Logs, tuple[str, ...]]:
    """Exclude students enrolled under other plans, who may be in the training data of `plan`.

    Args:
        plan: The reviewed plan.
        logs: The semester's logs.

    Returns:
        The remaining logs, and their notes with one added for any exclusion.
    """
    if logs.plans is None:
        if set(logs.sources.values()) & set(plan.findings.sources.values()):
            raise ValueError(
                "The plan was fitted on these logs, so its estimated gain would be biased upward. "
                "Pass the logs of the semester in which the plan was served."
            )
        return logs, logs.notes
    student_mask = logs.plans == plan.sha256
    if not student_mask.any():
        raise ValueError(
            f"No student in the logs began under this plan ({plan.sha256[:12]}). Pass the plan "
            "that was served: its hash is in the logs' plan column."
        )
    exclusion_note = (
        f"{(~student_mask).sum():,} students who began under another plan are left out."
    )
    notes = logs.notes if student_mask.all() else (exclusion_note, *logs.notes)
    return logs.subset(student_mask), notes


def build_trial_data(plan: Plan, logs: Logs) -> TrialData:
    """Collect the per-student arrays of a review.

    Logged subgroups take precedence over recomputed ones: the first step of an export need not
    hold the observation from which the subgroup was assigned.

    Args:
        plan: The reviewed plan.
        logs: Logs of the students enrolled under `plan`.

    Returns:
        The trial data, in the student order of `logs`.
    """
    initial_observations = align_initial_observations(plan, logs)
    subgroups = logs.subgroups
    if subgroups is None:
        subgroups = np.array(
            [decision.subgroup or "" for decision in plan.select_all(initial_observations)]
        )
    subgroup_policies = {subgroup.name: subgroup.policy for subgroup in plan.findings.subgroups}
    propensities = logs.assigned_propensities
    sample_weights = np.ones(len(logs)) if logs.sample_weights is None else logs.sample_weights
    returns = np.where(logs.has_outcome, logs.returns(plan.findings.gamma), 0)
    return TrialData(
        initial_observations=initial_observations,
        subgroups=subgroups,
        planned_policies=np.array(
            [subgroup_policies.get(name, plan.baseline) for name in subgroups]
        ),
        assigned_policies=np.full(len(logs), "")
        if logs.assigned_policies is None
        else logs.assigned_policies,
        propensities=np.ones(len(logs)) if propensities is None else propensities,
        returns=-returns if plan.findings.minimize else returns,
        censoring_weights=divide_or_zero(logs.weights, sample_weights),
        has_left=~logs.has_outcome | (False if logs.has_left is None else logs.has_left),
        clusters=logs.cluster_indices,
        sample_weights=sample_weights,
    )


def align_initial_observations(plan: Plan, logs: Logs) -> NDArray:
    """Match the logged initial observations to the plan's features by normalized name.

    Args:
        plan: Defines the features and their order.
        logs: The semester's logs.

    Returns:
        (students, plan features), with NaN for an absent feature or an unknown category.
    """
    columns = dict(
        zip(map(normalize_name, logs.features), logs.initial_observations.T, strict=True)
    )
    for name, values in plan.categories.items():
        if normalize_name(name) in map(normalize_name, logs.categories):
            keys = [normalize_name(f"{name}={value}") for value in values]
            is_known = sum((columns.get(key, 0) for key in keys), np.zeros(len(logs))) == 1
            columns |= {key: np.where(is_known, columns.get(key, 0), np.nan) for key in keys}
    if not columns.keys() & set(map(normalize_name, plan.features)):
        raise ValueError(
            f"The logs have none of the plan's features, such as {plan.features[0]!r}. "
            "Pass the logs of the tutor that used this plan."
        )
    missing_column = np.full(len(logs), np.nan, np.float32)
    return np.column_stack(
        [columns.get(normalize_name(name), missing_column) for name in plan.features]
    )
