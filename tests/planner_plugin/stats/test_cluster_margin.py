"""Coverage and width of the interval for a cluster-randomized difference in means."""

import numpy as np
from scipy import stats

from planner_plugin.stats.intervals import compute_cluster_margin


def test_compute_cluster_margin_covers_with_twenty_unequal_clusters():
    rng, is_covered, width_ratios = np.random.default_rng(0), [], []
    for _ in range(1500):
        clusters = np.repeat(np.arange(20), rng.integers(5, 60, 20))
        arms = (rng.permutation(20) % 2)[clusters]
        outcomes = 0.5 * rng.normal(size=20)[clusters] + rng.normal(size=len(clusters))
        sizes = np.bincount(arms)
        means = np.bincount(arms, outcomes) / sizes
        influence = (2 * arms - 1) * (outcomes - means[arms]) / sizes[arms]
        weights = np.ones(len(clusters))
        margin = compute_cluster_margin(influence, weights, clusters, is_cluster_randomized=True)
        is_covered.append(abs(means[1] - means[0]) < margin)
        width_ratios.append(margin / np.linalg.norm(np.bincount(clusters, influence)))
    sandwich_width = stats.t.ppf(0.975, 19) * np.sqrt(20 / 19)  # The usual CR1 interval.
    assert np.mean(is_covered) > 0.93 and np.mean(width_ratios) < 1.25 * sandwich_width
