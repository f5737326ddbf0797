"""Doubly robust scores for the blip model, with importance weights for one decision at a time.

Each student's score is the gain under a model that did not see them, plus Σ_t (ρ_t - 1) times that
model's residual. Its variance grows linearly with the horizon, and it corrects every error of the
model except those in how decisions interact.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import MIN_PROPENSITY
from planner_plugin.effects.blips.regression import BlipPosterior, BlipRegression
from planner_plugin.effects.problem import Problem, cache_by_policies
from planner_plugin.effects.randomization import Randomization
from planner_plugin.effects.value_model import GainScores
from planner_plugin.parallel import map_tasks
from planner_plugin.stats.weights import divide_or_zero


@dataclass(frozen=True, eq=False)
class BlipModel:
    """The blip regression as a `ValueModel`."""

    shrinks_heterogeneity = True

    regression: BlipRegression
    randomization: Randomization

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Prepare the regression. Nothing is fitted until it is needed."""
        randomization = Randomization.from_problem(problem)
        return cls(BlipRegression.from_problem(problem, randomization), randomization)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """See `ValueModel.assumptions`."""
        if not self.bias_bounds.any():
            return ()
        return (
            "A policy may use an action more often than the tutor ever did. That is assumed to "
            "bring no extra benefit, and a limited loss such as boredom, which is why its interval "
            "reaches further down than up.",
        )

    @cached_property
    def bias_bounds(self) -> NDArray:
        """See `ValueModel.bias_bounds`."""
        weights = self.regression.problem.logs.weights * self.randomization.is_stepwise
        return self._bound_extrapolation_bias(divide_or_zero(weights, weights.sum())[:, None])

    def fit(self) -> BlipPosterior:
        """See `ValueModel.fit`."""
        return self.regression.fit(np.ones(len(self.regression.problem.logs), bool))

    def fit_without_fold(self, fold: int) -> BlipPosterior:
        """See `ValueModel.fit_without_fold`."""
        return self._fold_posteriors[fold]

    @cached_property
    def _fold_posteriors(self) -> list[BlipPosterior]:
        folds = self.regression.problem.folds
        return map_tasks(self.regression.fit, [folds != fold for fold in range(folds.max() + 1)])

    @cached_property
    def held_out_effects(self) -> NDArray:
        """(students, columns), θ from the model that did not see the student."""
        folds = self.regression.problem.folds
        effects = np.empty((len(folds), len(self.regression.basis.terms)))
        for fold in np.unique(folds):
            effects[folds == fold] = self.fit_without_fold(fold).means[folds == fold]
        return effects

    @cached_property
    def held_out_blips(self) -> NDArray:
        """(decisions,), the advantage of each logged action under `held_out_effects`."""
        lengths = self.regression.problem.logs.lengths
        effects = self.held_out_effects.astype(np.float32).repeat(lengths, axis=0)
        return np.vecdot(self.regression.basis.centered_features, effects).astype(float)

    @cached_property
    def held_out_values(self) -> NDArray:
        """(students, candidates), the values that `held_out_effects` imply."""
        return np.einsum("skc,sc->sk", self.regression.basis.expectations, self.held_out_effects)

    def score_gain(self, chosen: NDArray, other: NDArray, weights: NDArray) -> GainScores:
        """See `ValueModel.score_gain`."""
        basis, candidates = self.regression.basis, np.arange(len(self.regression.problem.names))
        scores, design_variances, horizon_factor = self._score_students(chosen, other)
        value = weights @ scores
        changed = (weights * (chosen != other))[:, None]
        sides = [changed * (side[:, None] == candidates) for side in (chosen, other)]
        upward, downward = (float(self._bound_extrapolation_bias(side).sum()) for side in sides)
        own, logged = (
            np.tensordot((sides[0] - sides[1]).astype(np.float32), table, 2)
            for table in (basis.expectations, basis.logged_expectations)
        )
        roots = np.array([each.shared_root for each in self._fold_posteriors])
        growth = value * (horizon_factor - 1)
        return GainScores(
            value=value,
            influence=weights * (scores - value),
            min_variance=weights**2 @ design_variances,
            model_variance=np.square((own - logged) @ roots).sum(axis=1).mean(),
            bias_bounds=(upward + max(-growth, 0), downward + max(growth, 0)),
        )

    @cache_by_policies
    def _score_students(self, chosen: NDArray, other: NDArray) -> tuple[NDArray, NDArray, float]:
        """Return (students,) scores, their variances under the design, and the horizon factor."""
        problem = self.regression.problem
        logs, students = problem.logs, np.arange(len(chosen))
        covered = problem.subtract_targets(chosen, other) * problem.has_overlap
        totals = covered @ np.ones(covered.shape[1])
        ratios = logs.gather_logged_actions(covered) / logs.propensities - totals
        ratio_variances = np.vecdot(covered, covered / logs.behavior.clip(min=MIN_PROPENSITY))
        residuals, variances = self._held_out_residuals
        predictions = self.held_out_values[students, chosen] - self.held_out_values[students, other]
        return (
            predictions + logs.sum_by_episode(ratios * residuals),
            logs.sum_by_episode((ratio_variances - totals**2) * variances),
            self._estimate_horizon_factor(ratios),
        )

    def _bound_extrapolation_bias(self, weights: NDArray) -> NDArray:
        """Return (candidates,) bounds on the overestimate of a (students, candidates) weighted sum.

        The scores are a first-order expansion about the behavior policy, whose remainder grows with
        the squared distance of a policy's trajectories from the logged ones. Returns to repeating
        an action are assumed to diminish, so the remainder can only lower the value.
        """
        problem = self.regression.problem
        settings = problem.settings
        totals = np.einsum("sk->k", weights)
        excess = (
            np.einsum("sk,sk->k", weights, self._distances) - settings.covered_distance * totals
        )
        excess = excess.clip(0, settings.max_extrapolation_distance * totals)
        return settings.extrapolation_rate * problem.outcome_std * excess

    def _estimate_horizon_factor(self, ratios: NDArray) -> float:
        """Return how much more often effects accrue if the policy changes the episodes' length.

        Lengthening by a fraction g, to first order, multiplies the hazard of ending by 1 - g, so
        episodes grow by 1 / (1 - g). The factor is 1 unless g is three standard errors from 0.
        """
        logs = self.regression.problem.logs
        if not np.ptp(logs.lengths):
            return 1.0
        lengths = logs.lengths[logs.episode_indices] / logs.lengths.mean()
        scores = logs.sum_by_episode(ratios * (lengths - logs.compute_step_means(lengths)))
        growth, error = scores.mean(), scores.std() / np.sqrt(len(scores))
        if abs(growth) <= 3 * error:
            return 1.0
        return float(1 / (1 - min(growth + 2 * np.copysign(error, growth), 0.9)))

    @cached_property
    def _distances(self) -> NDArray:
        """(students, candidates), Σ_t χ²(π_t ‖ β_t), less its largest term, which is exact."""
        problem = self.regression.problem
        logs = problem.logs
        differences = problem.targets - problem.targets[:, [problem.logged_index]]
        divergences = np.vecdot(
            differences, differences / logs.behavior.clip(min=MIN_PROPENSITY)[:, None]
        )
        divergences *= (problem.gamma if problem.has_early_rewards else 1) ** logs.steps[:, None]
        return logs.sum_by_episode(divergences) - np.maximum.reduceat(divergences, logs.starts)

    @cached_property
    def _held_out_residuals(self) -> tuple[NDArray, NDArray]:
        """(decisions,) each: the return's residual net of the blips, and its variance by step."""
        logs = self.regression.problem.logs
        blips = self.held_out_blips
        remaining = logs.sum_by_episode(blips)[logs.episode_indices]
        remaining -= logs.compute_lag_and_cumsum(blips)[1]
        residuals = self.regression.return_residuals - remaining
        variances = logs.compute_step_means(residuals**2)
        return residuals, self.regression.problem.regularize_variance(variances)
