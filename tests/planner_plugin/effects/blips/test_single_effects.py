from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from planner_plugin.effects.blips.single_effects import EffectPrior, SingleEffect
from planner_plugin.effects.settings import BlipSettings


@pytest.fixture
def regression():
    """A design, two responses, and the effect fitted to their scores. The noise is below 1."""
    rng = np.random.default_rng(0)
    design, modifiers = rng.normal(size=(40, 2)), rng.normal(size=(40, 3))
    responses = 0.25 * modifiers[:, [1]] * design[:, [0]] + 0.4 * rng.normal(size=(40, 2))
    terms, loadings = np.array(["action", "state"]), np.array([1, 0.5])
    prior = EffectPrior.from_terms(terms, loadings, np.array([1, 2]), 0.9, BlipSettings())
    scores = np.einsum("sc,sr->crs", design, responses)
    information = np.einsum("sc,sd->cds", design, design)
    effect = SingleEffect.fit(modifiers, np.array([1, 2, 3]), scores, information, prior)
    return design, responses, effect


def test_single_effect_matches_dense_gaussian_posterior(regression):
    design, responses, effect = regression
    prior, observed = effect.prior, responses.ravel()
    odds, means = [], []
    shapes = zip(prior.response_roots, prior.shape_weights, strict=True)
    for index, scales, (root, weight) in product(range(3), prior.column_scales, shapes):
        inputs = np.kron(effect.modifiers[:, [index]] * design, np.eye(2))
        covariance = np.kron(np.diag(scales**2), root @ root.T)
        marginal = inputs @ covariance @ inputs.T + np.eye(80)
        log_factor = multivariate_normal(cov=marginal).logpdf(observed)
        log_factor -= multivariate_normal(cov=np.eye(80)).logpdf(observed)
        odds.append((index + 1) * np.exp(log_factor) * weight / len(prior.column_scales))
        coefficients = covariance @ inputs.T @ np.linalg.solve(marginal, observed)
        means.append(np.multiply.outer(coefficients.reshape(2, 2), effect.modifiers[:, index]))
    probabilities = np.array(odds) / (1 + sum(odds))

    assert effect.probabilities.ravel() == pytest.approx(probabilities, rel=1e-5)
    assert effect.compute_mean() == pytest.approx(np.tensordot(probabilities, means, 1), abs=1e-6)


def test_single_effect_draws_have_posterior_mean(regression):
    effect = regression[2]

    indices, coefficients = effect.sample(20_000, np.random.default_rng(1))

    expected = (effect.prior.loadings @ effect.compute_mean()).T
    assert effect.modifiers[:, indices] @ coefficients / 20_000 == pytest.approx(expected, abs=0.02)
