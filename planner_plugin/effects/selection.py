"""The default method as the planner calls it: a rule, its policies, and their gains."""

from collections.abc import Callable, Collection, Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.assignment import PolicyAssigner
from planner_plugin.effects.gains import GainReporter, Selected
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.findings import Choice, Gain
from planner_plugin.rules.tree import Node, Split, TreeRule
from planner_plugin.subgroups.selection import Selection

ASSUMPTIONS = (
    "The tutor drew its actions at random with the probabilities in the log, or with ones that "
    "depend only on the logged features.",
    "Future students resemble the past students of their subgroup, and the course is unchanged.",
)


def select_policies(
    logs: Logs,
    targets: Mapping[str, NDArray],
    *,
    baseline: str,
    personalize: bool = True,
    protected: Collection[str] = (),
    audit_groups: Mapping[str, NDArray] | None = None,
    gamma: float = 1.0,
    settings: EffectSettings | None = None,
) -> Selection:
    """Learn a decision tree that gives each student a policy, and estimate its gain.

    The result is a function of the logs alone, so that no seed decides who gets which policy.

    Args:
        logs: The logged episodes. A higher return is better.
        targets: (decisions, actions) probabilities by name, `logged` among them.
        baseline: The candidate that stays unless the logs support another.
        personalize: False gives everyone the same policy.
        protected: Names of features that the tree must not read.
        audit_groups: (students,) masks by name, in each of which the plan's gain is estimated.
        gamma: Discount in (0, 1].
        settings: Settings of the method.

    Returns:
        The rule with its policies, and confidence intervals that allow for their selection.
    """
    problem = Problem.from_logs(logs, targets, gamma, settings or EffectSettings())
    reporter = GainReporter.from_logs(logs, targets, problem)
    estimator, names, base = reporter.estimator, problem.names, problem.names.index(baseline)
    raises_dropout = [
        reporter.attrition.estimate_extra_dropout(k, base).claimed for k in range(len(names))
    ]
    is_eligible = ~np.array(raises_dropout)
    is_eligible[problem.logged_index] = base == problem.logged_index  # No tutor can run it anew.
    cluster_count = problem.logs.cluster_indices.max() + 1
    personalize = personalize and not problem.has_few_arm_clusters
    features = np.flatnonzero([personalize and name not in protected for name in logs.features])
    assigner = PolicyAssigner.from_estimator(estimator, base, features, is_eligible)

    assignment, cross_fitted_plan, cross_fitted_single = assigner.cross_fit(estimator.value_model)
    tree, best_single = assignment.tree, assignment.best_single
    if not estimator.value_model.shrinks_heterogeneity:
        # Its posterior takes noise for heterogeneity, so the evidence must be out of sample.
        evidence = estimator.estimate_gain(cross_fitted_plan, cross_fitted_single)
        if evidence is None or evidence.low <= 0:
            tree, cross_fitted_plan = best_single, cross_fitted_single
    notes = [
        f"Students clearly leave more often under {name} than under {baseline}, so it is not "
        "chosen. To weigh that against its outcomes, score them with --dropout-outcome."
        for name in compress(names, raises_dropout)
    ]
    if logs.clusters is not None and cluster_count < problem.settings.min_cluster_count:
        notes.append(
            f"The log has only {cluster_count} independent groups of students. A gain needs at "
            f"least {problem.settings.min_informative_count} that inform it, in each subgroup."
        )

    def check_leaf(policy: int, members: NDArray) -> int:
        """Return the baseline in place of a policy that is unidentified or raises dropout there."""
        if reporter.attrition.estimate_extra_dropout(policy, base, members).claimed:
            notes.append(
                f"A subgroup keeps {baseline}: it leaves more often under {names[policy]}."
            )
            return base
        return policy if estimator.estimate_gain(policy, base, members[logs.has_outcome]) else base

    everyone = np.ones(len(logs), bool)
    tree = _map_leaves(tree, logs.initial_observations, everyone, check_leaf)
    best_single = check_leaf(best_single, everyone)
    rule, policies = TreeRule.from_policy_tree(tree, logs.initial_observations)
    labels = rule.assign_subgroups(logs.initial_observations)
    subgroups = [labels == label for label in range(len(policies))]

    alternative_count = int(is_eligible.sum()) - 1
    plan = Selected(policies[labels], cross_fitted_plan, alternative_count)
    single = Selected(best_single, cross_fitted_single, alternative_count)
    if (policies == best_single).all():
        single = plan

    def describe_choice(selected: Selected, policy: int, members: NDArray) -> Choice:
        sampled = members[logs.has_outcome][assigner.students]
        stability = np.mean(assignment.utilities[sampled].sum(axis=0).argmax(axis=0) == policy)
        gain = reporter.report_gain(selected, base, members)
        return Choice(policy=names[policy], stability=stability, **gain.model_dump())

    gains = tuple(
        {name: reporter.report_gain(index, base, members) for index, name in enumerate(names)}
        for members in subgroups
    )
    return Selection(
        rule=rule,
        choices=tuple(map(describe_choice, [plan] * len(policies), policies, subgroups)),
        gains=gains,
        plan=reporter.report_gain(plan, base),
        best_single=describe_choice(single, best_single, everyone),
        over_single=reporter.report_gain(plan, single),
        estimator="auto",
        group_gains={
            name: reporter.report_gain(plan, base, members)
            for name, members in (audit_groups or {}).items()
        },
        extra_dropout=(
            reporter.attrition.estimate_extra_dropout(plan.policies, base)
            if reporter.attrition.estimator
            else None
        ),
        notes=(*dict.fromkeys(notes), *_list_overlap_notes(gains, baseline)),
        assumptions=(*ASSUMPTIONS, *estimator.value_model.assumptions),
    )


def _map_leaves(
    node: Node, observations: NDArray, members: NDArray, function: Callable[[int, NDArray], int]
) -> Node:
    """Replace each leaf by `function` of its label and its members, and merge equal siblings."""
    if not isinstance(node, Split):
        return function(node, members)
    passes = node.condition.evaluate(observations)
    if_true = _map_leaves(node.if_true, observations, members & passes, function)
    if_false = _map_leaves(node.if_false, observations, members & ~passes, function)
    return if_true if if_true == if_false else Split(node.condition, if_true, if_false)


def _list_overlap_notes(gains: tuple[dict[str, Gain], ...], baseline: str) -> list[str]:
    counts = {name: sum(each[name].gain is None for each in gains) for name in gains[0]}
    return [
        f"The logs have too little overlap to compare {name} with {baseline}"
        + ("" if count == len(gains) else f" in {count} of {len(gains)} subgroups")
        + ", so it is not chosen there."
        for name, count in counts.items()
        if count
    ]
