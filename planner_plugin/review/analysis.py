"""Intention-to-treat analysis of a plan, on the logs of the students who were served by it."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from planner_plugin.data.dataset import Logs
from planner_plugin.findings import Gain
from planner_plugin.plan import Plan
from planner_plugin.review.attrition import estimate_bounded_gain
from planner_plugin.review.contrast import MIN_ARM_SIZE, Arms, estimate_contrast, run_balance_test
from planner_plugin.review.design_effect import compute_design_effects
from planner_plugin.review.drift import assess_drift
from planner_plugin.review.results import (
    Balance,
    Observed,
    PolicyReview,
    Review,
    Shift,
    SubgroupReview,
)
from planner_plugin.review.trial import TrialData, build_trial_data, select_plan_students
from planner_plugin.stats.intervals import UPPER_QUANTILE
from planner_plugin.stats.scaling import standardize

NOT_RANDOMIZED_MESSAGE = (
    "No student's policy was drawn at random, so a gain cannot be told from a change in the "
    "students or the course. Serve with --holdback or --explore, or log policy and "
    "policy_propensity."
)
UNREPRESENTED_NOTE = (
    "The observed gain leaves out {count:,} students of subgroups in which nobody was randomised."
)


def review(plan: Plan, logs: Logs, *, seed: int = 0) -> Review:
    r"""Compare a plan's predicted gain with its observed gain, by intention to treat.

    Students are analyzed under their assigned policy, whichever policy the tutor applied.

    Args:
        plan: The plan that was served.
        logs: Logs of the semester in which `plan` was served.
        seed: Seed of the bootstrap test of balance.

    Returns:
        The predicted and observed gains, with checks of attrition, balance and drift.

    Raises:
        ValueError: If `plan` was fitted on `logs`, served none of their students, or shares no
            feature with them.

    Examples:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from planner_plugin import EduPlanner, read_logs
        >>> from policies import Always
        >>> def make_logs(student_count):
        ...     header = "student,step,action,propensity,reward,hints"
        ...     rows = [
        ...         f"{i},0,{'AB'[i % 2]},0.5,{i % 2 + i % 7 / 10},{i % 5}"
        ...         for i in range(student_count)
        ...     ]
        ...     with TemporaryDirectory() as directory:
        ...         path = Path(directory, "log.csv")
        ...         path.write_text("\n".join([header, *rows]))
        ...         return read_logs(path)
        >>> plan = EduPlanner({"b": Always("B")}).fit(make_logs(60))
        >>> result = review(plan, make_logs(40))
        >>> result.students, result.randomised, result.observed.gain  # No policy was randomized.
        (40, 0, None)
    """
    logs, notes = select_plan_students(plan, logs)
    trial = build_trial_data(plan, logs)
    arms, findings = trial.build_arms(plan.baseline), plan.findings
    memberships = trial.subgroups[:, None] == [subgroup.name for subgroup in findings.subgroups]
    # A reassigned subgroup in which nobody was randomized has an unknown gain.
    is_represented = ~arms.is_reassigned | (trial.compute_randomization_rates() > 0)
    if trial.is_randomized.any() and not is_represented.all():
        notes = (UNREPRESENTED_NOTE.format(count=(~is_represented).sum()), *notes)

    def estimate_gain(student_mask: NDArray) -> Observed:
        if reason := explain_missing_estimate(plan, trial, student_mask):
            return Observed(reason=reason)
        mask = student_mask & is_represented
        return estimate_bounded_gain(
            arms.select_students(mask), trial.returns[mask], trial.censoring_weights[mask]
        )

    all_students = np.ones(len(logs), bool)
    if reason := explain_missing_estimate(plan, trial, all_students):
        extra_dropout = Observed(reason=reason)
    else:
        extra_dropout = estimate_contrast(
            arms.select_students(is_represented), trial.has_left[is_represented]
        )
    return Review(
        students=len(logs),
        randomised=trial.is_randomized.sum(),
        clusters=None if logs.clusters is None else trial.clusters.max() + 1,
        baseline=plan.baseline,
        outcome=findings.outcome,
        minimize=findings.minimize,
        predicted=findings.plan,
        observed=estimate_gain(all_students),
        subgroups=tuple(
            SubgroupReview(
                name=subgroup.name,
                policy=subgroup.policy,
                students=members.sum(),
                share=members.sum() / max(memberships.sum(), 1),
                history_share=subgroup.students / findings.students,
                predicted=Gain(gain=subgroup.gain, low=subgroup.low, high=subgroup.high),
                observed=estimate_gain(members),
            )
            for subgroup, members in zip(findings.subgroups, memberships.T, strict=True)
        ),
        policies=summarize_policies(trial, logs.applied_policies),
        extra_dropout=extra_dropout,
        balance=assess_balance(plan, trial, arms, np.random.default_rng(seed)),
        drift=assess_drift(plan, trial.initial_observations, memberships, trial.clusters),
        notes=notes,
    )


def explain_missing_estimate(plan: Plan, trial: TrialData, student_mask: NDArray) -> str | None:
    """Explain why the gain of some students is not identified at any sample size.

    Args:
        plan: The reviewed plan.
        trial: Data of all students.
        student_mask: (students,) True for the students in question.

    Returns:
        The reason in plain language, or None if the gain is identified.
    """
    if not student_mask.any():
        return "No student arrived in this subgroup."
    if not trial.is_randomized.any():
        return NOT_RANDOMIZED_MESSAGE
    reassigned_mask = student_mask & (trial.planned_policies != plan.baseline)
    if not reassigned_mask.any():
        return "The plan keeps these students on the baseline, so there is nothing to compare."
    planned_policies = set(trial.planned_policies[reassigned_mask & trial.is_randomized].tolist())
    if not planned_policies:
        return "None of the students whom the plan moves off the baseline was randomised."
    if unassigned_policies := (planned_policies | {plan.baseline}) - set(
        trial.assigned_policies[trial.is_randomized].tolist()
    ):
        return f"No randomised student drew {', '.join(sorted(unassigned_policies))}."
    return None


def assess_balance(plan: Plan, trial: TrialData, arms: Arms, rng: np.random.Generator) -> Balance:
    """Test whether the arms differ in their initial observations.

    Args:
        plan: Supplies the feature names.
        trial: Data of all students.
        arms: The arms of all students.
        rng: Source of the resamples.

    Returns:
        The p-value and the largest difference, or the reason why no test is possible.
    """
    if not trial.is_randomized.any():
        return Balance(reason="No student's policy was drawn at random.")
    if arms.unit_counts.min() < MIN_ARM_SIZE:
        return Balance(reason=f"An arm has fewer than {MIN_ARM_SIZE} students or clusters.")
    differences, p_value = run_balance_test(arms, standardize(trial.initial_observations), rng)
    index = abs(differences).argmax()
    largest = Shift(feature=plan.features[index], deviations=differences[index])
    return Balance(p_value=p_value, largest=largest)


def summarize_policies(
    trial: TrialData, applied_policies: NDArray | None
) -> tuple[PolicyReview, ...]:
    """Count enrollment, noncompliance and attrition for each assigned policy.

    Args:
        trial: Data of all students.
        applied_policies: (students,) last policy that the tutor applied, or None if not logged.

    Returns:
        One record per assigned policy, sorted by name.
    """
    rows = []
    for policy in np.unique(trial.assigned_policies).tolist():
        student_mask = trial.assigned_policies == policy
        has_left = trial.has_left[student_mask]
        (design_effect,) = compute_design_effects(has_left[:, None], trial.clusters[student_mask])
        low, high = compute_wilson_interval(has_left.mean(), len(has_left) / design_effect)
        rows.append(
            PolicyReview(
                policy=policy or "not recorded",
                students=len(has_left),
                randomised=trial.is_randomized[student_mask].sum(),
                not_applied=0
                if applied_policies is None
                else np.isin(applied_policies[student_mask], [policy, ""], invert=True).sum(),
                left=has_left.sum(),
                dropout=has_left.mean(),
                low=low,
                high=high,
            )
        )
    return tuple(rows)


def compute_wilson_interval(rate: float, effective_size: float) -> NDArray:
    """Return the (2,) 95% Wilson interval of `rate`. SciPy's requires an integer sample size."""
    prior = ndtri(UPPER_QUANTILE) ** 2 / effective_size
    margin = np.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
    return np.clip((rate + prior / 2 + np.array([-margin, margin])) / (1 + prior), 0, 1)
