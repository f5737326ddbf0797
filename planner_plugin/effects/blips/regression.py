"""The blip model: who gains how much from which action, learned one decision at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from planner_plugin.data.dataset import BATCH_CELL_COUNT
from planner_plugin.effects.blips.basis import Basis
from planner_plugin.effects.blips.modifiers import ModifierDictionary, Shortlist
from planner_plugin.effects.blips.residuals import compute_residuals
from planner_plugin.effects.blips.shared_effects import fit_shared_effects
from planner_plugin.effects.blips.single_effects import (
    EffectPrior,
    SingleEffect,
    fit_single_effects,
)
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.randomization import Randomization
from planner_plugin.stats.ridge import solve_least_squares
from planner_plugin.subgroups import fit_clusters


@dataclass(frozen=True, eq=False)
class BlipPosterior:
    """The posterior of θ(initial observation), in the unit of the return.

    Attributes:
        basis: The features that θ multiplies.
        means: (students, columns), the posterior mean of θ.
        shared_root: (columns, k), a square root of the covariance of the part that students share.
        is_modified: (columns,), which columns the single effects are on.
        effects: The single effects.
    """

    basis: Basis
    means: NDArray
    shared_root: NDArray
    is_modified: NDArray
    effects: list[SingleEffect]

    def sample_values(self, students: NDArray, count: int) -> NDArray:
        """See `ValuePosterior.sample_values`. The draws are shifted to have the exact mean."""
        rng = np.random.default_rng(0)
        shared = self.shared_root @ rng.normal(size=(self.shared_root.shape[1], count))
        expectations = self.basis.expectations[students]
        samples = [effect.sample(count, rng) for effect in self.effects]
        # Students are the last axis of these products, which makes their inner loops long.
        modifiers = [
            effect.modifiers[students].T[indices]
            for effect, (indices, _) in zip(self.effects, samples, strict=True)
        ]
        coefficients = np.stack([each for _, each in samples], axis=2, dtype=np.float32)
        modified = coefficients @ np.stack(modifiers, axis=1)
        by_column = np.ascontiguousarray(expectations[..., self.is_modified].T)
        draws = np.einsum("dcs,cks->dks", modified, by_column).T.copy()
        draws += np.tensordot(expectations, shared.astype(np.float32), 1)
        means = np.einsum("skc,sc->sk", expectations, self.means[students])
        return draws + (means - draws.mean(axis=2)).astype(np.float32)[..., None]


@dataclass(frozen=True, eq=False)
class BlipRegression:
    """A regression of residual responses on centered action features (G-estimation).

    Attributes:
        problem: The logs and candidates.
        basis: The action features.
        return_residuals: (decisions,), the return from each decision on, minus its prediction.
        cluster_labels: (students,), each one's cluster of initial observations.
        standing_shortlists: The modifiers that get an effect without being searched for.
        dictionary: The candidate effect modifiers.
        row_students: (rows,). A row is a randomized decision or a randomized whole policy.
        row_weights: (rows, 1), which sum to the effective sample size.
        features: (rows, columns), centered.
        responses: (rows, responses), uncorrelated, of variance 1.
        is_modified: (columns,), whether the column's effect may differ between students.
        information: (modified columns, modified columns, students).
        response_scales: (responses,), the relative prior standard deviation of effects on each.
        loadings: (responses,), whose product with `responses` is the return's residual.
    """

    problem: Problem
    basis: Basis
    return_residuals: NDArray
    cluster_labels: NDArray
    standing_shortlists: list[Shortlist]
    dictionary: ModifierDictionary
    row_students: NDArray
    row_weights: NDArray
    features: NDArray
    responses: NDArray
    is_modified: NDArray
    information: NDArray
    response_scales: NDArray
    loadings: NDArray

    @classmethod
    def from_problem(cls, problem: Problem, randomization: Randomization) -> Self:
        """Compute the rows of the regression, and the dictionary of modifiers."""
        logs, settings, basis = problem.logs, problem.settings.blip, Basis.from_problem(problem)
        dictionary = ModifierDictionary.from_observations(logs.initial_observations, settings)
        sample = np.random.default_rng(0).permutation(len(logs))[: settings.max_search_size]
        mixture = fit_clusters(logs if len(sample) == len(logs) else logs.subset(sample))
        cluster_labels = mixture.assign_subgroups(logs.initial_observations)
        labels, sizes = np.unique(cluster_labels, return_counts=True)
        clusters = cluster_labels[:, None] == np.delete(labels, sizes.argmax())
        components = 2 * dictionary.smooth[:, : dictionary.component_count]
        covariates = np.hstack([np.ones((len(logs), 1)), clusters, components])

        actions = basis.centered_features[:, basis.terms == "action"].astype(float)
        doses = logs.sum_by_episode(basis.centered_features).astype(float)
        action_doses = doses[:, basis.terms == "action"][:, : settings.max_contrast_count]
        products = (action_doses[:, :, None] * covariates[:, None]).reshape(len(logs), -1)
        residuals = compute_residuals(problem, covariates, actions, np.hstack([doses, products]))
        responses, loadings = _decorrelate_responses(residuals, problem.outcome_std)
        scales = np.ones(len(loadings))
        if problem.has_early_rewards and len(loadings) == 2:
            # An effect that shows in one reward at a time is large against that reward's noise.
            scales[1] = max(residuals[:, 0].std() / residuals[:, 1].std(), 1)

        step_weights = logs.gather_logged_actions(logs.behavior) / logs.propensities
        step_weights = _scale_to_effective_size(step_weights * logs.weights[logs.episode_indices])
        students, features, weights = _build_trial_rows(problem, randomization, basis, covariates)
        row_weights = np.concatenate([step_weights, weights], dtype=np.float32)[:, None]
        row_students = np.concatenate([logs.episode_indices, students])
        features = np.vstack([basis.centered_features, features], dtype=np.float32)
        basis = replace(basis, centered_features=features[: len(logs.taken)])  # Frees a copy.
        responses = np.vstack([responses, responses[logs.starts[students]]])

        is_modified = np.zeros(len(basis.terms), bool)
        for term in ("action", "state", "sequence"):
            is_modified[np.flatnonzero(basis.terms == term)[: settings.max_modified_count]] = True
        modified = features.compress(is_modified, axis=1)
        weighted = row_weights * modified
        # Dependent students carry less information, which is the same as noisier responses.
        inflation = _compute_design_effect(
            logs.cluster_indices, _sum_outer_products(row_students, weighted, responses)
        )
        responses, loadings = responses / np.sqrt(inflation), loadings * np.sqrt(inflation)
        # In a policy trial `logged` is the mixture of all arms, not the arm that a student drew.
        for stratum in np.unique(randomization.strata[randomization.in_trial]):
            index = randomization.in_trial & (randomization.strata == stratum), problem.logged_index
            for table in (basis.expectations, basis.logged_expectations):
                table[index] = table[index].mean(axis=0, dtype=float)
        return cls(
            problem=problem,
            basis=basis,
            return_residuals=residuals[:, 0],
            cluster_labels=cluster_labels,
            standing_shortlists=dictionary.list_standing(logs.initial_observations, clusters),
            dictionary=dictionary,
            row_students=row_students,
            row_weights=row_weights,
            features=features,
            responses=responses,
            is_modified=is_modified,
            information=_sum_outer_products(row_students, weighted, modified),
            response_scales=scales,
            loadings=loadings,
        )

    def fit(self, is_training: NDArray) -> BlipPosterior:
        """Fit the shared effects and then the single effects on their residuals.

        Args:
            is_training: (students,), a mask of the students to learn from.
        """
        settings, loadings = self.dictionary.settings, self.loadings
        shared, covariances = fit_shared_effects(
            *self._sum_moments(np.flatnonzero(is_training[self.row_students])),
            self.basis.terms,
            self.response_scales,
            settings,
        )
        # The constant single effect takes over the mean effects of the actions themselves.
        is_shared = ~(self.is_modified & np.isin(self.basis.terms, ["action", "state"]))[:, None]
        shared = shared * is_shared
        residuals = self.responses - self.features @ shared.astype(np.float32)
        residuals *= self.row_weights * is_training[self.row_students, None]
        scores = _sum_outer_products(
            self.row_students, self.features.compress(self.is_modified, axis=1), residuals
        )
        information = self.information * is_training
        terms = self.basis.terms[self.is_modified]
        constant_prior, modifier_prior = (
            EffectPrior.from_terms(terms, loadings, self.response_scales, correlation, settings)
            for correlation in (settings.constant_correlation, settings.modifier_correlation)
        )
        effects = fit_single_effects(
            scores,
            information,
            self.dictionary,
            self.standing_shortlists,
            constant_prior,
            modifier_prior,
        )

        means = np.tile((shared @ loadings).astype(np.float32), (len(is_training), 1))
        means[:, self.is_modified] += (loadings @ sum(each.compute_mean() for each in effects)).T
        root = np.linalg.cholesky(np.tensordot(loadings**2, covariances, 1)) * is_shared
        return BlipPosterior(self.basis, means, root, self.is_modified, effects)

    def _sum_moments(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """Return XᵀWX and XᵀWY of the indexed `rows`, in float64 without a copy of them all."""
        column_count = len(self.basis.terms)
        gram = np.zeros((column_count, column_count))
        moments = np.zeros((column_count, len(self.loadings)))
        for batch in np.array_split(rows, 1 + self.features.size // BATCH_CELL_COUNT):
            features = self.features.take(batch, axis=0).astype(float)
            weighted = features * self.row_weights[batch]
            gram += weighted.T @ features
            moments += weighted.T @ self.responses.take(batch, axis=0)
        return gram, moments


def _decorrelate_responses(residuals: NDArray, outcome_std: float) -> tuple[NDArray, NDArray]:
    """Split the return into uncorrelated distal and proximal parts, each of variance 1.

    Returns:
        (decisions, responses) parts, and (responses,) loadings that sum them to the return.
    """
    floor = 1e-3 * outcome_std + 1e-30
    outcome, proximal = residuals[:, :1], residuals[:, 1:]
    proximal = proximal[:, proximal.std(axis=0) > 1e-3 * floor]
    proximal = proximal / np.sqrt(np.square(proximal).mean(axis=0))
    slopes = (proximal * outcome).mean(axis=0)
    distal = outcome - proximal @ slopes[:, None]
    std = max(np.sqrt(np.square(distal).mean()), floor)
    return np.hstack([distal / std, proximal]), np.array([std, *slopes])


def _build_trial_rows(
    problem: Problem, randomization: Randomization, basis: Basis, covariates: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the students, centered features and weights of the whole policies that were drawn.

    Rows are weighted as if all arms were equally likely. A student's own feature expectations
    depend on the arm drawn, so their prediction from the covariates stands in.
    """
    students = np.flatnonzero(randomization.arm_weights.any(axis=1))
    if not len(students):
        return students, basis.centered_features[:0], np.empty(0)
    is_arm, arm_weights = randomization.is_arm[students], randomization.arm_weights[students]
    slopes = solve_least_squares(covariates, basis.expectations)
    expectations = np.tensordot(covariates[students], slopes, 1)
    arm_counts, totals = is_arm.sum(axis=1), arm_weights.sum(axis=1)
    centered = arm_weights / totals[:, None] - is_arm / arm_counts[:, None]
    weights = _scale_to_effective_size(totals / arm_counts * problem.logs.weights[students])
    return students, np.einsum("sk,skc->sc", centered, expectations), weights


def _compute_design_effect(clusters: NDArray, scores: NDArray) -> float:
    """Return the variance of a sum of (..., students) `scores` over that under independence."""
    scores = (scores - scores.mean(axis=-1, dtype=float, keepdims=True)).reshape(-1, len(clusters))
    totals = sum(np.square(np.bincount(clusters, score)).sum() for score in scores)
    return max(totals / max(np.square(scores).sum(), 1e-30), 1.0)


def _scale_to_effective_size(weights: NDArray) -> NDArray:
    """Scale weights so that they sum to their effective sample size."""
    return weights * weights.sum() / max(weights @ weights, 1e-30)


def _sum_outer_products(students: NDArray, left: NDArray, right: NDArray) -> NDArray:
    """Return (left columns, right columns, students), summed over each student's rows."""
    rows, right = np.arange(len(students) + 1), np.ascontiguousarray(right, np.float32)
    sums = np.empty((left.shape[1], right.shape[1], students.max() + 1), np.float32)
    for index, column in enumerate(left.T):
        sums[index] = (sparse.csc_array((column, students, rows)) @ right).T
    return sums
