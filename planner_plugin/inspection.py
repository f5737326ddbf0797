"""Summary statistics and overlap diagnostics of a log."""

from collections.abc import Mapping

import numpy as np

from planner_plugin import candidates
from planner_plugin.data.dataset import Logs
from planner_plugin.data.design import StudyDesign
from planner_plugin.data.taxonomy import FeatureKind, classify_features
from planner_plugin.findings import PolicySummary, Record
from planner_plugin.logs.reader import ReadResult
from policies import Policy


class ActionFrequency(Record):
    """The observed and expected frequency of one action.

    Attributes:
        decisions: Number of decisions with this action.
        share: Their fraction of all decisions.
        expected: The action's mean probability under the behavior policy.
    """

    decisions: int
    share: float
    expected: float


class Inspection(Record):
    """A summary of a log. Unlike a plan's findings, it contains student ids.

    Attributes:
        students: Number of students.
        decisions: Number of decisions.
        shortest: Minimum episode length.
        longest: Maximum episode length.
        features: Feature names.
        actions: Action names.
        mean_return: Mean return of the students who have an outcome.
        outcome: The name of the outcome.
        design: The study design.
        design_summary: The same in plain language.
        independent_units: Number of clusters, or of students if they are independent.
        truncated: Number of episodes that the log cuts short.
        semesters: Number of students, by semester.
        columns: How each column was interpreted, by header.
        taxonomy: The kind of each feature.
        left: Ids of the censored students, who left before the outcome.
        unscorable: Ids of the students whose pre-test score is the maximum or missing.
        action_shares: The frequency of each action.
        propensities_estimated: Whether the propensities were estimated rather than logged.
        propensities_fit: Whether the propensities are consistent with the logged actions.
        misfit: A description of the miscalibration, if they are not.
        policies: Overlap diagnostics, by policy name.
        notes: Data quality problems and how they were handled.
    """

    students: int
    decisions: int
    shortest: int
    longest: int
    features: tuple[str, ...]
    actions: tuple[str, ...]
    mean_return: float
    outcome: str
    design: StudyDesign
    design_summary: str
    independent_units: int
    truncated: int
    semesters: dict[str, int]
    columns: dict[str, str]
    taxonomy: dict[str, FeatureKind]
    left: list[str]
    unscorable: list[str]
    action_shares: dict[str, ActionFrequency]
    propensities_estimated: bool
    propensities_fit: bool
    misfit: str | None
    policies: dict[str, PolicySummary]
    notes: tuple[str, ...]


def inspect_logs(read_result: ReadResult, policies: Mapping[str, Policy]) -> Inspection:
    """Summarize a log and its overlap with each policy.

    Args:
        read_result: The logs and the reader's diagnostics.
        policies: Policies by name.

    Returns:
        The summary. Its `policies` is empty if the propensities are miscalibrated.
    """
    logs = read_result.logs
    is_truncated = np.zeros(len(logs), bool) if logs.is_truncated is None else logs.is_truncated
    semesters, student_counts = np.unique(
        [] if logs.semesters is None else logs.semesters, return_counts=True
    )
    return Inspection(
        students=len(logs),
        decisions=len(logs.taken),
        shortest=int(logs.lengths.min()),
        longest=int(logs.lengths.max()),
        features=logs.features,
        actions=logs.actions,
        mean_return=logs.mean_return,
        outcome=logs.outcome_name,
        design=logs.design,
        design_summary=logs.describe_design(),
        independent_units=int(logs.cluster_indices.max() + 1),
        truncated=int(is_truncated.sum()),
        semesters=dict(zip(semesters.tolist(), student_counts.tolist(), strict=True)),
        columns=read_result.column_usage,
        taxonomy=classify_features(logs),
        left=logs.students[read_result.is_censored & ~is_truncated].tolist(),
        unscorable=logs.students[~logs.has_outcome & ~read_result.is_censored].tolist(),
        action_shares=compute_action_frequencies(logs),
        propensities_estimated=logs.has_estimated_propensities,
        propensities_fit=read_result.miscalibration is None,
        misfit=read_result.miscalibration,
        policies={} if read_result.miscalibration else summarize_overlap(logs, policies),
        notes=logs.notes,
    )


def compute_action_frequencies(logs: Logs) -> dict[str, ActionFrequency]:
    """Return each action's observed frequency and mean propensity, by action name."""
    counts = np.bincount(logs.taken, minlength=len(logs.actions))
    return {
        action: ActionFrequency(decisions=int(count), share=count / counts.sum(), expected=expected)
        for action, count, expected in zip(logs.actions, counts, logs.behavior.mean(0), strict=True)
    }


def summarize_overlap(logs: Logs, policies: Mapping[str, Policy]) -> dict[str, PolicySummary]:
    """Return the overlap diagnostics of each of `policies` on `logs`, by policy name."""
    bound = {
        name: candidate
        for name, candidate in candidates.bind(policies, logs).items()
        if name in policies
    }
    targets = candidates.compute_targets(bound, logs)
    return {
        name: candidates.summarize_candidate(bound[name], targets[name], logs) for name in bound
    }
