from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin.effects.policy_tree import fit_policy_tree
from planner_plugin.effects.settings import TreeSettings
from planner_plugin.rules.tree import iterate_paths, predict_labels


def fit_tree(observations, utilities, **settings):
    features = np.arange(observations.shape[1])
    observations = observations.astype(np.float32)
    return fit_policy_tree(
        observations, utilities / len(utilities), features, TreeSettings(**settings)
    )


@given(st.integers(0, 1000))
def test_fit_policy_tree_reaches_best_tree_of_depth_two(seed):
    """On three binary features, all trees of depth 2 can be enumerated."""
    observations = np.repeat(list(product([0, 1], repeat=3)), 10, axis=0)
    utilities = np.repeat(np.random.default_rng(seed).normal(size=(8, 3)), 10, axis=0)
    best = max(
        sum(
            utilities[(observations[:, root] == side) & (observations[:, child] == value)]
            .sum(axis=0)
            .max()
            for side, child in enumerate(children)
            for value in (0, 1)
        )
        for root, *children in product(range(3), repeat=3)
    )

    labels = predict_labels(fit_tree(observations, utilities, leaf_cost=1e-6), observations)

    assert utilities[np.arange(80), labels].sum() >= best - 1e-3


@given(st.integers(0, 1000))
def test_fit_policy_tree_respects_limits_on_noise(seed):
    rng = np.random.default_rng(seed)
    observations = rng.lognormal(size=(120, 4)).astype(np.float32)
    observations[rng.random(observations.shape) < 0.05] = np.nan

    paths = list(iterate_paths(fit_tree(observations, rng.normal(size=(120, 3)))))

    assert len(paths) <= 8
    for _, path in paths:
        passes = [condition.evaluate(observations) == result for condition, result in path]
        assert np.all([np.ones(120, bool), *passes], axis=0).sum() >= 8


def test_fit_policy_tree_rounds_threshold():
    observations = np.random.default_rng(0).random((2000, 3))

    tree = fit_tree(observations, (observations[:, [1]] - 0.3012) * [0, 1])

    assert (tree.condition.features, tree.condition.threshold) == ((1,), 0.3)
    assert (tree.if_true, tree.if_false) == (1, 0)


def test_fit_policy_tree_uses_weighted_sum_for_oblique_boundary():
    observations = np.random.default_rng(0).normal(size=(2000, 20))

    tree = fit_tree(observations, observations[:, :3] @ [[0, 4], [0, 2], [0, -1]])

    assert tree.condition.features == (0, 1, 2)
    assert tree.condition.coefficients == pytest.approx((1, 0.5, -0.25), abs=0.03)
