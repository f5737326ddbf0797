"""Confidence intervals for the gain of one assignment of policies over another."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.effects.blips.model import BlipModel
from planner_plugin.effects.model_selection import select_value_model
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.value_model import GainScores, ValueModel
from planner_plugin.stats.intervals import compute_cluster_margin

Policies = NDArray | int  # The index of one candidate for all, or (students,) one for each.


class GainEstimate(NamedTuple):
    """An estimated gain.

    Attributes:
        value: The doubly robust estimate.
        margin: The half-width of its 95% sampling interval.
        upward_bias: A bound on how far it may be too high beyond that.
        downward_bias: The same for too low.
    """

    value: float
    margin: float = 0.0
    upward_bias: float = 0.0
    downward_bias: float = 0.0

    @property
    def low(self) -> float:
        """The lower confidence bound."""
        return self.value - self.margin - self.upward_bias

    @property
    def high(self) -> float:
        """The upper confidence bound."""
        return self.value + self.margin + self.downward_bias

    def widen_interval(self, bias: float) -> Self:
        """Return the estimate with a further `bias` of unknown sign."""
        return self._replace(
            upward_bias=self.upward_bias + bias, downward_bias=self.downward_bias + bias
        )


NO_DIFFERENCE = GainEstimate(0.0)


@dataclass(frozen=True, eq=False)
class GainEstimator:
    """Estimates gains from randomized decisions, or from randomized whole policies.

    Attributes:
        problem: The logs and candidates.
        blip_model: The outcome model of a policy trial.
        value_model: The model of the randomized decisions.
    """

    problem: Problem
    blip_model: BlipModel
    value_model: ValueModel

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Fit the value model that the logs support."""
        blip_model = BlipModel.from_problem(problem)
        return cls(problem, blip_model, select_value_model(problem, blip_model))

    def estimate_gain(
        self, chosen: Policies, other: Policies, members: NDArray | None = None
    ) -> GainEstimate | None:
        """Estimate the mean gain of `chosen` over `other`.

        Where both decisions and whole policies were randomized, the narrower interval is used.

        Args:
            chosen: The policies to evaluate.
            other: The policies to compare with.
            members: (students,), a mask of the students to average over. By default, all.

        Returns:
            The estimate, or None if the logs do not identify the gain.
        """
        student_count = len(self.problem.logs)
        members = np.ones(student_count, bool) if members is None else members
        chosen, other = (np.broadcast_to(each, student_count) for each in (chosen, other))
        total_variation, unsupported = self.problem.compute_overlap(chosen, other)
        if total_variation @ members <= 1e-9 * members.sum():
            return NO_DIFFERENCE if members.any() else None
        estimates = (
            self._estimate_from_steps(chosen, other, members, total_variation, unsupported),
            self._estimate_from_trial(chosen, other, members),
        )
        return min(filter(None, estimates), key=lambda each: each.high - each.low, default=None)

    def estimate_mean_return(self, members: NDArray) -> GainEstimate:
        """Estimate the behavior policy's value for a (students,) mask of `members`."""
        weights, returns = self._normalize_weights(members), self.problem.returns
        value = weights @ returns
        return self._add_margin(GainScores(value, weights * (returns - value)), weights)

    def _estimate_from_steps(
        self,
        chosen: NDArray,
        other: NDArray,
        members: NDArray,
        total_variation: NDArray,
        unsupported: NDArray,
    ) -> GainEstimate | None:
        problem, settings = self.problem, self.problem.settings
        members = members & self.blip_model.randomization.is_stepwise
        max_unsupported = settings.max_unsupported_fraction * (total_variation @ members)
        is_informative = members & (total_variation > unsupported + 1e-9)
        sides = [is_informative]
        if problem.logs.design.level == "cluster":  # Each arm needs clusters of its own.
            differences = problem.logs.gather_logged_actions(
                problem.subtract_targets(chosen, other)
            )
            is_chosen = problem.logs.sum_by_episode(differences) > 0
            sides = [is_informative & is_chosen, is_informative & ~is_chosen]
        if unsupported @ members > max_unsupported or not all(map(self._has_enough_units, sides)):
            return None
        weights = self._normalize_weights(members)
        estimate = self._add_margin(self.value_model.score_gain(chosen, other, weights), weights)
        return self._widen_for_unsupported(estimate, weights @ unsupported)

    def _estimate_from_trial(
        self, chosen: NDArray, other: NDArray, members: NDArray
    ) -> GainEstimate | None:
        """Apply augmented inverse probability weighting to the whole policies that were drawn."""
        settings, members = self.problem.settings, members & self.blip_model.randomization.in_trial
        if not members.any():
            return None
        students, sides = np.arange(len(members)), np.stack([chosen, other])
        is_arm, ratios, scores = (table[students, sides] for table in self._arm_scores)
        is_changed, weights = members & (chosen != other), self._normalize_weights(members)
        is_covered = is_changed & is_arm.all(axis=0)
        unsupported = weights @ (is_changed & ~is_covered)
        # An arm's weights have mean 1. A clear deficit shows students who could not draw it.
        deficits = weights * is_covered * (1 - ratios)
        if (
            unsupported > settings.max_unsupported_fraction * (weights @ is_changed)
            or not all(map(self._has_enough_units, (ratios > 0) & is_covered))
            or max(map(self._compute_z_score, deficits)) > settings.max_deficit_z
        ):
            return None
        differences, contrasts = (scores[0] - scores[1]) * is_covered, ratios[0] - ratios[1]
        value = weights @ differences
        min_variance = np.square(weights * contrasts) @ is_covered * self._trial_noise_variance
        estimate = self._add_margin(
            GainScores(value, weights * (differences - value), min_variance), weights
        )
        return self._widen_for_unsupported(estimate, unsupported)

    @cached_property
    def _trial_noise_variance(self) -> float:
        """The variance of a trial student's return, given their covariates and their policy."""
        model, logs = self.blip_model, self.problem.logs
        values = model.held_out_values - model.held_out_values[:, [self.problem.logged_index]]
        is_drawn = model.randomization.arm_weights > 0
        effects = (values * is_drawn).sum(axis=1) / is_drawn.sum(axis=1).clip(min=1)
        residuals = model.regression.return_residuals[logs.starts] - effects
        return float(self.problem.regularize_variance(residuals[is_drawn.any(axis=1)].var()))

    @cached_property
    def _arm_scores(self) -> tuple[NDArray, NDArray, NDArray]:
        """(students, candidates) each: whether it was an arm, its weight, and its score."""
        randomization, logged = self.blip_model.randomization, self.problem.logged_index
        is_arm, ratios = randomization.is_arm.copy(), randomization.arm_weights.copy()
        is_arm[:, logged], ratios[:, logged] = randomization.in_trial, 1  # The arms' mixture.
        values = self.blip_model.held_out_values
        predictions = values - values[:, [logged]]
        residuals = self.blip_model.regression.return_residuals[self.problem.logs.starts, None]
        return is_arm, ratios, predictions + ratios * (residuals - predictions)

    def _widen_for_unsupported(self, estimate: GainEstimate, fraction: float) -> GainEstimate:
        effect_bound = self.problem.settings.unsupported_effect_size * self.problem.outcome_std
        return estimate.widen_interval(float(effect_bound * fraction))

    def _compute_z_score(self, terms: NDArray) -> float:
        totals = np.bincount(self.problem.logs.cluster_indices, terms)
        return float(totals.sum() / np.sqrt(totals @ totals + 1e-30))

    def _has_enough_units(self, members: NDArray) -> bool:
        unit_count = np.count_nonzero(np.bincount(self.problem.logs.cluster_indices[members]))
        return bool(unit_count >= self.problem.settings.min_informative_count)

    def _normalize_weights(self, members: NDArray) -> NDArray:
        weights = self.problem.logs.weights * members
        return weights / weights.sum()

    def _add_margin(self, scores: GainScores, weights: NDArray) -> GainEstimate:
        margin = compute_cluster_margin(
            scores.influence,
            weights,
            self.problem.logs.cluster_indices,
            min_variance=scores.min_variance,
            extra_variance=scores.model_variance,
            is_cluster_randomized=self.problem.logs.design.level == "cluster",
        )
        return GainEstimate(float(scores.value), margin, *scores.bias_bounds)
