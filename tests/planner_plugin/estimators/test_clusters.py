"""Clusters determine the folds, resamples and intervals of the named estimators."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from planner_plugin.estimators import Task, estimate, estimate_all

NAMES = ("wis", "dr", "wdr", "magic", "fqe", "dualdice")


def sample_clustered_logs(make_logs, cluster_count, seed):
    """Classes of 5 to 45 students draw one action each. Action b gains 0.3."""
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(cluster_count), rng.integers(5, 46, cluster_count))
    actions = (rng.permutation(cluster_count) % 2)[clusters]
    noise = rng.normal(0, 0.5, cluster_count)[clusters] + rng.normal(size=len(clusters))
    return replace(
        make_logs(actions[:, None], 0.3 * actions + noise, [0.5, 0.5]), clusters=clusters
    )


def test_task_keeps_clusters_together(make_logs):
    logs = sample_clustered_logs(make_logs, 20, 0)
    task = Task.from_logs(logs, {"logged": logs.behavior}, 1, 0)
    (resamples,) = task.generate_resamples(3, np.random.default_rng(0))
    for values in (task.assign_folds(3), *resamples):
        assert np.ptp(values) > 0
        assert all(np.ptp(values[logs.clusters == cluster]) == 0 for cluster in range(20))


def test_estimate_is_unsupported_with_few_clusters(make_logs, make_constant_target):
    logs = sample_clustered_logs(make_logs, 4, 0)
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, "wis")["b"]
    assert not actual.supported and "of 4 clusters" in actual.diagnostic


def measure_intervals(make_logs, cluster_count, names, log_count):
    """Return each estimator's coverage, and its mean width relative to statsmodels'."""
    results = []
    for seed in range(log_count):
        logs = sample_clustered_logs(make_logs, cluster_count, seed)
        model = sm.OLS(logs.rewards, np.eye(2)[logs.taken])
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": logs.clusters}, use_t=True)
        target = {"b": np.eye(2)[np.ones_like(logs.taken)]}
        estimates = estimate_all(logs, target, {name: name for name in names}, draws=400)
        width = np.ptp(expected.conf_int()[1])
        actual = [estimates[name]["b"] for name in names]
        results.append([(e.low < 0.3 < e.high, (e.high - e.low) / width) for e in actual])
    return np.mean(results, axis=0).T


def test_estimate_width_matches_statsmodels(make_logs):
    _, width_ratios = measure_intervals(make_logs, 40, NAMES, 5)
    assert ((width_ratios > 0.9) & (width_ratios < 1.25)).all()


@pytest.mark.slow
@pytest.mark.parametrize("cluster_count", [20, 60])
def test_estimate_has_cluster_robust_coverage(make_logs, cluster_count):
    coverages, width_ratios = measure_intervals(
        make_logs, cluster_count, ("wis", "wdr", "fqe"), 400
    )
    monte_carlo_error = np.sqrt(0.93 * 0.07 / 400)
    assert (coverages >= 0.93 - 2 * monte_carlo_error).all() and (width_ratios < 1.25).all()
