"""A sum of single effects (SuSiE; Wang, Sarkar, Carbonetto and Stephens 2020) on blip scores.

Student i has scores g_i ~ N(H_i θ(x_i), H_i) for each response, where H_i is their information
matrix. θ(x) = Σ_l m_l(x) b_l, where each effect l takes one modifier m_l from a list, or none.
The effects are fitted in turn on each other's residuals.

Students are the last axis of the scores and the information, so that NumPy's inner loops are long.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.effects.blips.modifiers import ModifierDictionary, Shortlist
from planner_plugin.effects.settings import BlipSettings


@dataclass(frozen=True)
class EffectPrior:
    """A mixture of Gaussians for b, each with covariance scale² × columns ⊗ responses.

    Attributes:
        column_scales: (patterns, columns), the relative standard deviation of each column.
        response_roots: (shapes, responses, responses), square roots with orthogonal columns of
            the covariances between responses, times each scale.
        shape_weights: (shapes,), their prior probabilities.
        loadings: (responses,), whose product with b is the effect on the return.
    """

    column_scales: NDArray
    response_roots: NDArray
    shape_weights: NDArray
    loadings: NDArray

    @classmethod
    def from_terms(
        cls,
        terms: NDArray,
        loadings: NDArray,
        response_scales: NDArray,
        correlation: float,
        settings: BlipSettings,
    ) -> Self:
        """Let an effect be on actions alone or on sequences too, and on any of the responses.

        Args:
            terms: (columns,), the term of each column.
            loadings: (responses,), see the attribute.
            response_scales: (responses,), the relative prior standard deviation of each.
            correlation: Of the effects on the two responses, where there is one on both.
            settings: The mixture's scales and weights.
        """
        patterns = [(terms == "action") + 0.5 * (terms == "state")]
        if "sequence" in terms or "state" in terms:
            patterns.append(np.where(terms == "action", 0.6, 1.0))
        covariances, weights = np.ones((1, 1, 1)), np.ones(1)
        if len(loadings) == 2:  # On both responses, mostly on the distal, or on the proximal one.
            correlated = [[1, correlation], [correlation, 1]]
            covariances = np.array([correlated, np.diag([1, 0]), np.diag([0.1, 2])])
            weights = np.array([0.5, 0.25, 0.25])
        eigenvalues, eigenvectors = np.linalg.eigh(
            covariances * np.outer(response_scales, response_scales)
        )
        roots = eigenvectors * np.sqrt(eigenvalues.clip(min=0))[:, None]
        return cls(
            column_scales=np.array(patterns),
            response_roots=np.concatenate([scale * roots for scale in settings.modifier_scales]),
            shape_weights=np.outer([*settings.modifier_scales.values()], weights).ravel(),
            loadings=loadings,
        )


@dataclass(frozen=True)
class SingleEffect:
    """The posterior of one effect: a mixture over modifiers, column patterns and response shapes.

    Attributes:
        modifiers: (students, modifiers), centered.
        probabilities: (modifiers, patterns, shapes). The remainder is that of no effect.
        axes: (modifiers, patterns, columns, columns), from independent coordinates to columns.
        means: (modifiers, patterns, shapes, columns, responses), of those coordinates.
        variances: The same for their variances.
        prior: The prior.
    """

    modifiers: NDArray
    probabilities: NDArray
    axes: NDArray
    means: NDArray
    variances: NDArray
    prior: EffectPrior

    @classmethod
    def fit(
        cls,
        modifiers: NDArray,
        prior_odds: NDArray,
        scores: NDArray,
        information: NDArray,
        prior: EffectPrior,
    ) -> Self:
        """Compute every Bayes factor in closed form, in the eigenbasis of its information.

        Args:
            modifiers: (students, modifiers).
            prior_odds: (modifiers,), of each against no effect.
            scores: (columns, responses, students), net of the other effects.
            information: (columns, columns, students).
            prior: The prior of b.
        """
        squares = np.square(modifiers)
        sums = np.tensordot(modifiers, scores, (0, 2)).astype(float)
        totals = np.tensordot(squares, information, (0, 2)).astype(float)
        # Heavy tails and unequal variances must not pass for evidence: a sandwich correction.
        dispersion = squares.T @ np.einsum("crs,crs->rs", scores, scores).T
        dispersion = dispersion.max(axis=1) / np.einsum("mcc->m", totals).clip(min=1e-30)
        sums, totals = (each / dispersion.clip(min=1)[:, None, None] for each in (sums, totals))

        scales = prior.column_scales[:, :, None]
        eigenvalues, eigenvectors = np.linalg.eigh(totals[:, None] * scales * scales.mT)
        axes = scales * eigenvectors
        rotated = (axes.mT @ sums[:, None])[:, :, None] @ prior.response_roots
        response_variances = np.square(prior.response_roots).sum(axis=1)[:, None]
        variances = 1 / (1 + eigenvalues.clip(min=0)[:, :, None, :, None] * response_variances)
        means = rotated * variances
        log_factors = (np.log(variances) + rotated * means).sum(axis=(3, 4)) / 2

        log_odds = log_factors + np.log(
            prior_odds[:, None, None] * prior.shape_weights / len(scales)
        )
        log_normalizer = np.logaddexp.reduce(log_odds, axis=None, initial=0)
        probabilities = np.exp(log_odds - log_normalizer)
        masses = probabilities.sum(axis=(1, 2))
        kept = masses >= min(masses.max(), 1e-6)  # The others would only take memory.
        return cls(
            modifiers[:, kept], probabilities[kept], axes[kept], means[kept], variances[kept], prior
        )

    def compute_mean(self) -> NDArray:
        """Return (columns, responses, students), the posterior mean of m(x) b."""
        weighted = self.probabilities[..., None, None] * self.means
        coefficients = self.axes @ (weighted @ self.prior.response_roots.mT).sum(axis=2)
        coefficients = coefficients.sum(axis=1).astype(self.modifiers.dtype)
        return np.tensordot(coefficients, self.modifiers, (0, 1))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Return (draws,) modifier indices, and their (draws, columns) effects on the return."""
        cumulative = self.probabilities.cumsum()
        flat = cumulative.searchsorted((rng.permutation(count) + 0.5) / count)
        is_active = flat < len(cumulative)
        modifier, pattern, shape = np.unravel_index(flat * is_active, self.probabilities.shape)
        index = modifier, pattern, shape
        coordinates = rng.normal(self.means[index], np.sqrt(self.variances[index]))
        effects = self.axes[modifier, pattern] @ coordinates @ self.prior.response_roots[shape].mT
        return modifier, effects @ self.prior.loadings * is_active[:, None]


def fit_single_effects(
    scores: NDArray,
    information: NDArray,
    dictionary: ModifierDictionary,
    standing: list[Shortlist],
    constant_prior: EffectPrior,
    modifier_prior: EffectPrior,
) -> list[SingleEffect]:
    """Fit the standing effects, and as many searched effects as have support, by backfitting.

    Args:
        scores: (columns, responses, students); 0 for a student who is held out.
        information: (columns, columns, students); 0 for a student who is held out.
        dictionary: The modifiers to search.
        standing: One shortlist for each effect that is always fitted. The first is the constant.
        constant_prior: The prior of the constant effect.
        modifier_prior: The prior of each other effect.
    """
    settings, residuals = dictionary.settings, scores.copy()
    total_information = information.sum(axis=2, dtype=float)
    weights = np.einsum("ccs->s", information, dtype=float)
    weights = (weights / max(weights.sum(), 1e-30)).astype(np.float32)
    effects: dict[int, SingleEffect] = {}
    fitted: dict[int, NDArray] = {}

    def update_effect(index: int) -> float:
        """Refit one effect on the others' residuals, and return its inclusion probability."""
        own = residuals + fitted[index] if index in fitted else residuals
        if index < len(standing):
            values, odds = standing[index]
        else:
            values, odds = dictionary.search_modifiers(
                _whiten_scores(own, total_information, weights, modifier_prior), weights
            )
        if not len(odds):
            return 0.0
        modifiers = np.asarray(values, np.float32, order="F")
        if index:
            modifiers = modifiers - weights @ modifiers
        prior = modifier_prior if index else constant_prior
        effects[index] = SingleEffect.fit(modifiers, odds, own, information, prior)
        fitted[index] = np.einsum("cds,drs->crs", information, effects[index].compute_mean())
        np.subtract(own, fitted[index], out=residuals)
        return float(effects[index].probabilities.sum())

    # A sharp modifier gets the first turn, or a correlated component would absorb most of it.
    update_effect(0)
    update_effect(len(standing))
    for index in range(1, len(standing) + settings.max_effect_count):
        if update_effect(index) < settings.min_inclusion and index >= len(standing):
            break
    # The last searched effect lacked support, and is not worth a second search.
    for refitted in [*range(index), *range(len(standing))]:
        update_effect(refitted)
    return list(effects.values())


def _whiten_scores(
    scores: NDArray, total_information: NDArray, weights: NDArray, prior: EffectPrior
) -> NDArray:
    """Return (students, tests) centered scores, whose sums have a variance of at most 1.

    Each direction is scaled down by its prior variance, so that unlikely ones add little noise.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(total_information)
    roots = np.sqrt(np.where(eigenvalues > 1e-6 * eigenvalues.max(initial=0), eigenvalues, np.inf))
    column_variances = np.square(prior.column_scales).mean(axis=0)
    left = (
        eigenvectors
        / roots
        @ eigenvectors.T
        * np.sqrt(column_variances / column_variances.max(initial=1e-9))
    )
    covariance = np.tensordot(
        prior.shape_weights, prior.response_roots @ prior.response_roots.mT, 1
    )
    variances, axes = np.linalg.eigh(covariance)
    right = axes * np.sqrt(variances.clip(min=0) / variances.max())
    whitened = np.kron(left, right).T.astype(scores.dtype) @ scores.reshape(-1, len(weights))
    whitened -= np.outer(whitened.sum(axis=1), weights)
    return whitened.T
