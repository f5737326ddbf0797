"""Reported gains: corrected for selection and attrition, and within the outcome's range."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.attrition import AttritionModel
from planner_plugin.effects.inference import NO_DIFFERENCE, GainEstimate, GainEstimator, Policies
from planner_plugin.effects.problem import Problem
from planner_plugin.estimators.bounds import infer_value_bounds
from planner_plugin.findings import NO_CHANGE, Gain
from planner_plugin.stats.intervals import LOWER_QUANTILE


class Selected(NamedTuple):
    """Policies that were selected on the logs.

    Attributes:
        policies: The deployed policy of all students, or of each.
        cross_fitted: For each student with an outcome, the policy that the same procedure gives
            when it does not see that student's fold.
        alternative_count: The number of candidates other than the baseline that could be chosen.
    """

    policies: Policies
    cross_fitted: Policies
    alternative_count: int = 1


@dataclass(frozen=True, eq=False)
class GainReporter:
    """Combines the sources of error into one interval.

    Attributes:
        estimator: Estimates gains among the students who have an outcome.
        attrition: Estimates effects on dropout among all students.
        has_outcome: (students,), over all students, as every mask and policy array here is.
        value_bounds: The lowest and the highest possible mean return.
    """

    estimator: GainEstimator
    attrition: AttritionModel
    has_outcome: NDArray
    value_bounds: tuple[float, float]

    @classmethod
    def from_logs(cls, logs: Logs, targets: Mapping[str, NDArray], problem: Problem) -> Self:
        """Fit the models. `problem` holds those of `logs` who have an outcome."""
        attrition = AttritionModel.from_logs(logs, targets, problem)
        estimator = GainEstimator.from_problem(problem)
        return cls(
            estimator, attrition, logs.has_outcome, infer_value_bounds(problem.logs, problem.gamma)
        )

    def report_gain(
        self, chosen: Selected | int, other: Selected | int, members: NDArray | None = None
    ) -> Gain:
        """Return the gain of `chosen` over `other` for a mask of `members`, by default all.

        The winner's curse is estimated as the excess of the estimate over that of the cross-fitted
        selection. The latter is too low, since it learns from fewer students. So the whole excess
        is deducted from the lower bound, half of it from the estimate, and none from the upper one.
        All folds share the largest random differences, so the deduction from the lower bound is at
        least Bonferroni's correction for the few best alternatives.
        """
        members = np.ones(len(self.has_outcome), bool) if members is None else members
        chosen, other = (
            each if isinstance(each, Selected) else Selected(each, each) for each in (chosen, other)
        )
        estimate = self.estimate_gain(chosen.policies, other.policies, members)
        if estimate is None:
            return Gain()
        if estimate is NO_DIFFERENCE:
            return NO_CHANGE
        observed, optimism = members[self.has_outcome], 0.0
        if np.ndim(chosen.cross_fitted) and (
            unbiased := self.estimator.estimate_gain(
                chosen.cross_fitted, other.cross_fitted, observed
            )
        ):
            optimism = max(estimate.value - unbiased.value, 0.0)
        count = np.clip(
            chosen.alternative_count, 1, self.estimator.problem.settings.max_comparison_count
        )
        multiplicity = (ndtri(LOWER_QUANTILE / count) / ndtri(LOWER_QUANTILE) - 1) * estimate.margin
        low = estimate.low - max(optimism, multiplicity)
        reference = self.estimate_value(other.policies, members) or GainEstimate(0.0, np.inf)
        lowest, highest = self.value_bounds
        low, gain, high = np.clip(
            [low, estimate.value - optimism / 2, estimate.high],
            lowest - min(reference.high, highest),
            highest - max(reference.low, lowest),
        )
        if np.isfinite(reference.margin):
            gain = np.clip(gain, lowest - reference.value, highest - reference.value)
        return Gain(gain=gain, low=min(low, gain), high=max(high, gain))

    def estimate_gain(
        self, chosen: Policies, other: Policies, members: NDArray
    ) -> GainEstimate | None:
        """Estimate a gain, with the bias that differential attrition may cause in its bounds."""
        sides = [np.broadcast_to(each, members.shape)[self.has_outcome] for each in (chosen, other)]
        estimate = self.estimator.estimate_gain(sides[0], sides[1], members[self.has_outcome])
        if estimate is None or estimate is NO_DIFFERENCE:
            return estimate
        return estimate.widen_interval(self.attrition.bound_gain_bias(chosen, other, members))

    def estimate_value(
        self, policies: Policies, members: NDArray, *, is_directed: bool = True
    ) -> GainEstimate | None:
        """Estimate a mean return as that of the logs plus the gain over `logged`.

        Unless `is_directed`, a lower return may be the better one, so a bias may have either sign.
        """
        gain = self.estimate_gain(policies, self.estimator.problem.logged_index, members)
        if gain is None:
            return None
        if not is_directed:
            gain = GainEstimate(gain.value, gain.margin).widen_interval(
                max(gain.upward_bias, gain.downward_bias)
            )
        level = self.estimator.estimate_mean_return(members[self.has_outcome])
        value, margin = level.value + gain.value, float(np.hypot(level.margin, gain.margin))
        low, value, high = np.clip(
            [value - margin - gain.upward_bias, value, value + margin + gain.downward_bias],
            *self.value_bounds,
        )
        return GainEstimate(float(value), 0.0, float(value - low), float(high - value))
