"""The effects that all students share: Bayesian linear regression with model averaging.

Most logs have next to no interaction between steps, and a few have a strong one. Each term's prior
is therefore a mixture of a narrow and a wide Gaussian, and every combination is fitted exactly.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from planner_plugin.effects.settings import BlipSettings


def fit_shared_effects(
    gram: NDArray,
    moments: NDArray,
    terms: NDArray,
    response_scales: NDArray,
    settings: BlipSettings,
) -> tuple[NDArray, NDArray]:
    """Compute the posterior moments of the coefficients, for responses of unit noise variance.

    Args:
        gram: (columns, columns), XᵀX.
        moments: (columns, responses), XᵀY.
        terms: (columns,), the term of each column.
        response_scales: (responses,), the relative prior standard deviation for each response.
        settings: The priors.

    Returns:
        (columns, responses) means, and (responses, columns, columns) covariances.
    """
    names = [name for name in ("time", "sequence", "dose", "repetition") if name in terms]
    is_wide = np.array(list(product([False, True], repeat=len(names))), bool)
    is_wide_column = is_wide @ (terms == np.array(names, str)[:, None])
    scales = np.array([settings.term_scales[term] for term in terms])
    scales = scales * np.where(is_wide_column, settings.wide_scale_factor, 1)
    variances = np.square(
        scales[:, None] * response_scales[:, None]
    )  # (models, responses, columns)

    covariances = np.linalg.inv(gram + np.eye(len(terms)) / variances[..., None])
    means = np.matvec(covariances, moments.T)
    log_determinants = np.linalg.slogdet(covariances).logabsdet - np.log(variances).sum(axis=2)
    log_evidence = (log_determinants + np.vecdot(means, moments.T)).sum(axis=1) / 2
    weights = softmax(log_evidence + is_wide.sum(axis=1) * np.log(settings.wide_scale_odds))

    mean = np.tensordot(weights, means, 1)
    deviations = means - mean
    return mean.T, np.tensordot(
        weights, covariances + deviations[..., None] * deviations[..., None, :], 1
    )
