"""The result that a policy selection method returns to the planner."""

from dataclasses import dataclass, field

from planner_plugin.findings import Choice, Gain
from planner_plugin.rules import Rule


@dataclass(frozen=True)
class Selection:
    """The selected policy for each subgroup of a rule, with the estimated gains.

    Attributes:
        rule: Assigns students to subgroups. Each subgroup has at least one logged student.
        choices: The selected policy and its gain for each subgroup, in the order of `rule`.
        gains: For each subgroup, the gain of every candidate by name.
        plan: The plan's gain over the baseline.
        best_single: The best single policy for all students, and its gain.
        over_single: The plan's gain over `best_single`.
        estimator: Name of the estimator that evaluated the candidates.
        notes: Diagnostics for the report.
        assumptions: The method's assumptions, for the report.
        group_gains: The plan's gain within each audit group, by the group's name.
        extra_dropout: The plan's dropout rate minus the baseline's, if any student left.
    """

    rule: Rule
    choices: tuple[Choice, ...]
    gains: tuple[dict[str, Gain], ...]
    plan: Gain
    best_single: Choice
    over_single: Gain
    estimator: str
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    group_gains: dict[str, Gain] = field(default_factory=dict)
    extra_dropout: Gain | None = None
