"""A screen of all pairs of features for an interaction."""

import numpy as np
from numpy.typing import NDArray


def rank_feature_pairs(features: NDArray, responses: NDArray, count: int) -> list[tuple[int, int]]:
    """Return the `count` pairs i < j with the largest Σ_r (Σ_s y_sr x_si x_sj)², in no order.

    With fewer pairs of positive strength, the others are arbitrary and may have i ≥ j.

    Args:
        features: (students, features), float32, centered.
        responses: (students, responses), float32.
        count: At most the squared number of features.
    """
    is_informative = responses.any(axis=1)
    features, responses = features[is_informative], responses[is_informative]
    gram = features.T @ features
    strengths, scaled = np.zeros_like(gram), np.empty_like(features)
    for response in responses.T:
        # Nonnegative weights make the product symmetric, which BLAS computes in half the time.
        shift = response.min(initial=0)
        np.multiply(features, np.sqrt(response - shift)[:, None], out=scaled)
        strengths += np.square(scaled.T @ scaled + shift * gram)
    indices = np.argpartition(-np.triu(strengths, 1), count - 1, axis=None)[:count]
    return [divmod(index, len(gram)) for index in indices.tolist()]
