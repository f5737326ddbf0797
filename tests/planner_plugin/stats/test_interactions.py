from itertools import combinations

import numpy as np

from planner_plugin.stats.interactions import rank_feature_pairs


def test_rank_feature_pairs_matches_enumeration():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((200, 9), np.float32)
    responses = rng.standard_normal((200, 3), np.float32) * (rng.random((200, 1)) < 0.8)

    def compute_strength(pair):
        return np.square(features[:, pair].prod(axis=1) @ responses).sum()

    expected = sorted(combinations(range(9), 2), key=compute_strength)[-4:]
    assert set(rank_feature_pairs(features, responses, 4)) == set(expected)
