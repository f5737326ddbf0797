"""The summaries of a selection that a plan stores, each too coarse to reveal one student."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.findings import (
    Gain,
    PolicySummary,
    ProtectedGroup,
    RuleNode,
    Subgroup,
    format_subgroup_name,
)
from planner_plugin.report.rule_text import describe_paths
from planner_plugin.stats.disclosure import (
    MIN_CELL_SIZE,
    compute_coarse_moments,
    round_significant,
    winsorize,
)
from planner_plugin.subgroups.description import describe_subgroup
from planner_plugin.subgroups.selection import Selection

GAIN_RESOLUTION = 1 / 64  # The largest rounding step of a gain, relative to its interval's width.

GainT = TypeVar("GainT", bound=Gain)


def summarize_subgroups(
    logs: Logs, selection: Selection, rule_record: RuleNode | None, gamma: float
) -> tuple[Subgroup, ...]:
    """Describe each subgroup of `selection`, by its path in `rule_record` if that is not None."""
    # Every statistic of a description reads one feature at a time.
    observations, returns = np.asfortranarray(logs.initial_observations), logs.returns(gamma)
    labels = selection.rule.assign_subgroups(observations)
    paths = describe_paths(rule_record) if rule_record else {}
    subgroups = []
    for label, (choice, gains) in enumerate(zip(selection.choices, selection.gains, strict=True)):
        name, members = format_subgroup_name(label), labels == label
        description, traits = describe_subgroup(
            observations, members, logs.features, logs.categories
        )
        # A choice has one estimate: the one that allows for its selection.
        gains = gains | {choice.policy: Gain(gain=choice.gain, low=choice.low, high=choice.high)}
        subgroups.append(
            Subgroup(
                name=name,
                description=paths.get(name, description),
                students=int(members.sum()),
                mean_return=compute_coarse_mean(returns[members & logs.has_outcome]),
                traits=traits,
                gains={policy: round_gain(gain) for policy, gain in gains.items()},
                **round_gain(choice).model_dump(),
            )
        )
    return tuple(subgroups)


def summarize_protected_groups(
    logs: Logs, selection: Selection, audit_groups: Mapping[str, NDArray]
) -> tuple[ProtectedGroup, ...]:
    """Return the assignments and the gain in each of `audit_groups`, (students,) masks by name."""
    policies = np.array([choice.policy for choice in selection.choices], dtype=object)
    assignments = policies[selection.rule.assign_subgroups(logs.initial_observations)]
    groups = []
    for name, members in audit_groups.items():
        counts = {
            policy: round((assignments[members] == policy).sum() / MIN_CELL_SIZE)
            for policy in policies
        }
        total = max(sum(counts.values()), 1)
        groups.append(
            ProtectedGroup(
                name=name,
                students=int(members.sum()),
                assignments={policy: round(count / total, 2) for policy, count in counts.items()},
                **round_gain(selection.group_gains.get(name, Gain())).model_dump(),
            )
        )
    return tuple(groups)


def compute_coarse_mean(values: NDArray) -> float | None:
    """Return the rounded mean of (students,) `values`, or None if there are too few."""
    if len(values) < MIN_CELL_SIZE:
        return None
    return float(compute_coarse_moments(values[:, None])[0][0])


def compute_trial_spread(logs: Logs, gamma: float) -> float | None:
    """Return s such that the mean outcome of n newly enrolled students has the variance s² / n.

    It is the outcome's standard deviation, inflated for clustering and for dropout.
    """
    returns = logs.returns(gamma)[logs.has_outcome]
    if not winsorize(returns).std():
        return None
    residuals = returns - returns.mean()
    cluster_sums = np.bincount(logs.cluster_indices[logs.has_outcome], residuals)
    sum_of_squares = max(residuals @ residuals, cluster_sums @ cluster_sums)
    return round_significant(math.sqrt(sum_of_squares * len(logs)) / len(returns), 2)


def round_gain(gain: GainT) -> GainT:
    """Round `gain` to a small fraction of its interval's width, and the bounds outwards."""
    if gain.low is None or gain.high is None or gain.low == gain.high:
        return gain
    step = 2.0 ** math.floor(math.log2((gain.high - gain.low) * GAIN_RESOLUTION))
    return gain.model_copy(
        update={
            "gain": None if gain.gain is None else round(gain.gain / step) * step,
            "low": math.floor(gain.low / step) * step,
            "high": math.ceil(gain.high / step) * step,
        }
    )


def round_policy_summary(summary: PolicySummary) -> PolicySummary:
    """Round the means in `summary`, which are exact sums over the logged decisions."""
    return summary.model_copy(
        update={
            "action_mix": {action: round(mix, 2) for action, mix in summary.action_mix.items()},
            "coverage": round(summary.coverage, 3),
            "effective_decisions": round_significant(summary.effective_decisions, 2),
        }
    )
