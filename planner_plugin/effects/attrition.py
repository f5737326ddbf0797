"""The effect of policies on dropout, and the bias that differential attrition may cause."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.blips.model import BlipModel
from planner_plugin.effects.inference import NO_DIFFERENCE, GainEstimate, GainEstimator, Policies
from planner_plugin.effects.problem import Problem
from planner_plugin.findings import Gain


@dataclass(frozen=True, eq=False)
class AttritionModel:
    """Treats leaving as the outcome of all students, with the same estimator.

    Attributes:
        estimator: Estimates effects on the probability of leaving. None if nobody left.
        censoring_estimator: The same for leaving or being truncated, which both bias a gain.
        sorted_returns: The returns of the students who have an outcome.
    """

    estimator: GainEstimator | None
    censoring_estimator: GainEstimator | None
    sorted_returns: NDArray

    @classmethod
    def from_logs(cls, logs: Logs, targets: Mapping[str, NDArray], problem: Problem) -> Self:
        """Fit the model on all of `logs`, of which `problem` holds the students with an outcome."""

        def fit_estimator(indicator: NDArray) -> GainEstimator | None:
            if not indicator.any():
                return None
            rewards = np.zeros(len(logs.rewards))
            rewards[logs.ends] = indicator
            weights = np.ones(len(logs)) if logs.sample_weights is None else logs.sample_weights
            scored = replace(logs, rewards=rewards, weights=weights.clip(min=1e-12))
            model = BlipModel.from_problem(Problem.from_logs(scored, targets, 1, problem.settings))
            return GainEstimator(model.regression.problem, model, model)

        has_left = np.zeros(len(logs), bool) if logs.has_left is None else logs.has_left
        estimator = censoring_estimator = fit_estimator(has_left)
        if logs.is_truncated is not None and (logs.is_truncated & ~has_left).any():
            censoring_estimator = fit_estimator(has_left | logs.is_truncated)
        return cls(estimator, censoring_estimator, np.sort(problem.returns))

    def estimate_extra_dropout(
        self, chosen: Policies, other: Policies, members: NDArray | None = None
    ) -> Gain:
        """Estimate, to first order, how much more often students leave under `chosen`.

        The arguments are those of `GainEstimator.estimate_gain`, over all students.
        """
        estimate = _estimate_effect(self.estimator, chosen, other, members)
        low, gain, high = np.clip([estimate.low, estimate.value, estimate.high], -1, 1)
        return Gain(gain=gain, low=low, high=high)

    def bound_gain_bias(self, chosen: Policies, other: Policies, members: NDArray) -> float:
        """Bound the bias that differential censoring may cause in the gain of `members`.

        Opposite effects on censoring in two groups cancel in the mean, but their biases need not.
        """
        estimator = self.censoring_estimator
        if estimator is None:
            return 0.0
        values, students = estimator.blip_model.held_out_values, np.arange(len(members))
        is_raised = values[students, chosen] > values[students, other]
        groups = members & is_raised, members & ~is_raised
        raised, lowered = (_estimate_effect(estimator, chosen, other, each) for each in groups)
        if raised.low > 0 > lowered.high:
            biases = self.bound_bias(raised), self.bound_bias(lowered)
            return float(np.average(biases, weights=[each.sum() for each in groups]))
        return self.bound_bias(_estimate_effect(estimator, chosen, other, members))

    def bound_bias(self, extra_dropout: GainEstimate) -> float:
        """Return how far a mean moves if the extra leavers are all the best or worst (Lee 2009).

        A difference in dropout within about one standard error of 0 counts as none. Beyond that,
        one standard error is added to it.
        """
        difference, error = abs(extra_dropout.value), extra_dropout.margin / 2
        if self.censoring_estimator is None or difference <= error:
            return 0.0
        returns = self.sorted_returns
        fraction = (difference + error) * len(self.censoring_estimator.problem.logs) / len(returns)
        kept_count = max(round(len(returns) * (1 - fraction)), 1)
        lowest, highest = returns[:kept_count].mean(), returns[-kept_count:].mean()
        return float(max(highest - returns.mean(), returns.mean() - lowest))


def _estimate_effect(
    estimator: GainEstimator | None, chosen: Policies, other: Policies, members: NDArray | None
) -> GainEstimate:
    estimate = estimator and estimator.estimate_gain(chosen, other, members)
    return GainEstimate(estimate.value, estimate.margin) if estimate else NO_DIFFERENCE
