"""Scoring of policy assignments and of a plan's intervals against the ground truth."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from planner_plugin import Plan
from planner_plugin.findings import Gain
from simulations.truth import Truth

HARM_THRESHOLD = 0.02  # The NLG below the baseline's at which a student type counts as harmed.

Metrics = dict[str, float]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores selections on test students whose outcome under every candidate is known.

    Attributes:
        truth: The potential outcomes, those of `logged` included.
        baseline_names: The baseline, followed by any other name of the same policy.
        unit: The outcome difference that is reported as 1 in regrets and half-widths.
        weights: (students,), the frequency of each test student. None is uniform.
    """

    truth: Truth
    baseline_names: tuple[str, ...]
    unit: float = 1.0
    weights: NDArray | None = None

    @property
    def baseline(self) -> str:
        """The name of the baseline."""
        return self.baseline_names[0]

    @cached_property
    def gains(self) -> dict[str, NDArray]:
        """By candidate, the (students,) true gain over the baseline."""
        values = self.truth.values
        return {name: values[name] - values[self.baseline] for name in values}

    @cached_property
    def type_masks(self) -> NDArray:
        """(types, students), the members of each student type."""
        return self.truth.types == np.unique(self.truth.types)[:, None]

    @cached_property
    def oracle_gain(self) -> float:
        """The gain of giving each type its best candidate."""
        return sum(
            self._compute_mean(mask)
            * max(self._compute_mean(gains, mask) for gains in self.gains.values())
            for mask in self.type_masks
        )

    @property
    def best_single(self) -> str:
        """The candidate with the highest true value."""
        return max(self.gains, key=lambda name: self._compute_mean(self.gains[name]))

    def score_assignments(self, policy_names: NDArray | str) -> Metrics:
        """Return the regret, and the fraction of types harmed, of one or (students,) names."""
        gains = self._gather_gains(policy_names)
        type_gains = np.array([self._compute_mean(gains, mask) for mask in self.type_masks])
        return {
            "regret": (self.oracle_gain - self._compute_mean(gains)) / self.unit,
            "harmed": (type_gains < -HARM_THRESHOLD).mean(),
        }

    def score_plan(self, plan: Plan) -> Metrics:
        """Score a plan's assignments, claims and intervals.

        Args:
            plan: A plan on the features of `truth`.

        Returns:
            The metrics of `score_assignments`, the plan's half-width and claims, and
            `KIND_covered` out of `KIND_intervals` for the `plan`, its changed `subgroups` and the
            `rejected` candidates of each subgroup. The baseline's gain is exactly 0, so it is
            never counted as an interval, and neither is a plan that keeps it for everyone.
        """
        findings = plan.findings
        decisions = plan.select_all(self.truth.initial_observations)
        policy_names = np.array([decision.policy for decision in decisions])
        labels = np.array([decision.subgroup for decision in decisions])
        changed: list[tuple[Gain, float]] = []
        rejected: list[tuple[Gain, float]] = []
        for subgroup in findings.subgroups:
            if not (mask := labels == subgroup.name).any():
                continue
            for name, gain in (subgroup.gains | {subgroup.policy: subgroup}).items():
                if name not in self.baseline_names:
                    intervals = changed if name == subgroup.policy else rejected
                    intervals.append((gain, self._compute_mean(self.gains[name], mask)))
        true_gain = self._compute_mean(self._gather_gains(policy_names))
        overall = [(findings.plan, true_gain)] if changed else []
        single = (findings.best_single, self._compute_mean(self.gains[findings.best_single.policy]))
        distinct_policies = {
            self.baseline if subgroup.policy in self.baseline_names else subgroup.policy
            for subgroup in findings.subgroups
        }
        return {
            **self.score_assignments(policy_names),
            **_count_covered("plan", overall),
            **_count_covered("subgroups", changed),
            **_count_covered("rejected", rejected),
            "half_width": _compute_half_width(findings.plan) / self.unit if changed else np.nan,
            "claimed": findings.plan.claimed,
            "false_claim": any(
                gain.claimed and true <= 0 for gain, true in [*overall, single, *changed]
            ),
            "personalized": len(distinct_policies) > 1,
        }

    def _gather_gains(self, policy_names: NDArray | str) -> NDArray:
        """Return the (students,) true gains of one name or of (students,) names."""
        return np.sum([self.gains[n] * (policy_names == n) for n in np.unique(policy_names)], 0)

    def _compute_mean(self, values: NDArray, mask: NDArray | slice = slice(None)) -> float:
        """Return the weighted mean of (students,) `values` within `mask`."""
        weights = None if self.weights is None else self.weights[mask]
        return float(np.average(values[mask], weights=weights))


def _count_covered(kind: str, intervals: Iterable[tuple[Gain, float]]) -> Metrics:
    """Count the (estimate, true gain) pairs that have an interval, and those that it covers."""
    is_covered = [
        gain.low <= true <= gain.high
        for gain, true in intervals
        if gain.low is not None and gain.high is not None
    ]
    return {f"{kind}_covered": sum(is_covered), f"{kind}_intervals": len(is_covered)}


def _compute_half_width(gain: Gain) -> float:
    """Return half the width of the interval, or NaN if there is none."""
    return np.nan if gain.low is None or gain.high is None else (gain.high - gain.low) / 2
