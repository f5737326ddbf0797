"""Randomized assignment of policies: a holdback on the baseline, then epsilon-greedy draws."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from planner_plugin.plan import Decision, Plan


class Draw(NamedTuple):
    """The policy assigned to one student.

    Attributes:
        policy: The candidate's name.
        propensity: The probability of `policy`, summed over every way of drawing it.
        source: What selected `policy`.
    """

    policy: str
    propensity: float
    source: Literal["plan", "exploration", "holdback", "pause"]


@dataclass(frozen=True)
class Randomizer:
    """Assigns policies at random, so that a semester's logs support evaluation.

    Attributes:
        plan: Defines the candidates and the baseline.
        exploration_rate: The probability of a uniform draw for a student who is not held back.
        holdback_rate: The probability of being held back on the baseline.
    """

    plan: Plan
    exploration_rate: float = 0.0
    holdback_rate: float = 0.0

    def __post_init__(self) -> None:
        check_exploration_rate(self.exploration_rate)
        check_holdback_rate(self.holdback_rate)

    @cached_property
    def approved_policies(self) -> tuple[str, ...]:
        """The candidates that exploration draws from."""
        return list_approved_policies(self.plan)

    def draw_policy(
        self,
        decision: Decision,
        sample_uniform: Callable[[str], float],
        paused_policies: Collection[str] = (),
    ) -> Draw:
        """Draw one student's policy.

        A cold start, or a student whose planned policy is paused, gets the baseline with
        probability 1. The baseline also replaces an explored candidate that is paused.

        Args:
            decision: The plan's decision for the student.
            sample_uniform: Maps a draw's name to a sample of U[0, 1), independent across names.
            paused_policies: The candidates that must not be assigned.

        Returns:
            The policy and its probability.
        """
        baseline, approved = self.plan.baseline, self.approved_policies
        if decision.subgroup is None:
            return Draw(baseline, 1.0, "plan")
        if decision.policy in paused_policies and decision.policy != baseline:
            return Draw(baseline, 1.0, "pause")

        draw = Draw(decision.policy, 1.0, "plan")
        if not self.holdback_rate and not self.exploration_rate:
            return draw
        if sample_uniform("holdback") < self.holdback_rate:
            draw = Draw(baseline, 1.0, "holdback")
        elif sample_uniform("explore") < self.exploration_rate:
            policy = approved[int(sample_uniform("which") * len(approved))]
            draw = Draw(baseline if policy in paused_policies else policy, 1.0, "exploration")

        merged_policies = {draw.policy}
        if draw.policy == baseline:
            merged_policies.update(name for name in approved if name in paused_policies)
        if len(merged_policies) == len(approved):  # A sum could round to just below 1.
            return draw
        propensity = sum(
            compute_assignment_probability(
                name == decision.policy,
                self.exploration_rate,
                len(approved),
                self.holdback_rate,
                is_baseline=name == baseline,
            )
            for name in sorted(merged_policies)
        )
        return draw._replace(propensity=propensity)


def list_approved_policies(plan: Plan) -> tuple[str, ...]:
    """List the candidates to explore. `logged` is implicit, so it counts only if selected."""
    return tuple(
        name for name in plan.candidates if name != "logged" or name in plan.selected_policies
    )


def compute_assignment_probability(
    is_planned: bool,
    exploration_rate: float,
    candidate_count: int,
    holdback_rate: float = 0.0,
    *,
    is_baseline: bool = False,
) -> float:
    """Compute the probability of assigning a policy.

    Args:
        is_planned: Whether the plan selects this policy. A random draw may also select it.
        exploration_rate: The probability ε of a uniform draw.
        candidate_count: The number K of policies in that draw.
        holdback_rate: The probability h of the holdback, which precedes that draw.
        is_baseline: Whether this policy is the baseline.

    Returns:
        h * is_baseline + (1 - h) * ((1 - ε) * is_planned + ε / K).
    """
    epsilon_greedy_probability = (
        1 - exploration_rate * (1 - 1 / candidate_count)
        if is_planned
        else exploration_rate / candidate_count
    )
    if is_baseline:  # This form is exactly 1 where the baseline is certain.
        return 1 - (1 - holdback_rate) * (1 - epsilon_greedy_probability)
    return (1 - holdback_rate) * epsilon_greedy_probability


def check_exploration_rate(exploration_rate: float) -> None:
    """Raise ValueError unless `exploration_rate` is in [0, 1]."""
    if not 0 <= exploration_rate <= 1:
        raise ValueError(
            f"--explore is {exploration_rate}. Give a fraction from 0 to 1, such as 0.2."
        )


def check_holdback_rate(holdback_rate: float) -> None:
    """Raise ValueError unless `holdback_rate` is in [0, 1]."""
    if not 0 <= holdback_rate <= 1:
        raise ValueError(
            f"--holdback is {holdback_rate}. Give a fraction from 0 to 1, such as 0.2."
        )
