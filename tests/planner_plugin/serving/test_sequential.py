import numpy as np
import pytest
from scipy import integrate, stats

from planner_plugin.serving.sequential import (
    PRIOR_PRECISION,
    compute_critical_value,
    estimate_difference,
)


def test_critical_value_matches_numerically_integrated_bayes_factor():
    information, degrees_of_freedom = 12.0, 20.0
    t = compute_critical_value(information, degrees_of_freedom, alpha=0.05)

    def compute_joint_density(effect):
        likelihood = stats.nct.pdf(t, degrees_of_freedom, effect * information**0.5)
        return likelihood * stats.norm.pdf(effect, scale=PRIOR_PRECISION**-0.5)

    marginal_likelihood, _ = integrate.quad(compute_joint_density, -1, 3)
    assert marginal_likelihood / stats.t.pdf(t, degrees_of_freedom) == pytest.approx(20, rel=1e-3)


def run_looks(outcomes, is_plan, clusters):
    weights = np.array([is_plan / 0.8, ~is_plan / 0.2])
    for size in np.geomspace(20, len(outcomes), 12).astype(int):
        yield estimate_difference(outcomes[:size], weights[:, :size], clusters[:size], 0.05)


@pytest.mark.parametrize("cluster_size", [1, 10])
@pytest.mark.parametrize("distribution", ["normal", "lognormal", "rare event"])
def test_sequence_covers_zero_at_every_look(distribution, cluster_size):
    rng, miss_count = np.random.default_rng(0), 0
    clusters = np.arange(1000) // cluster_size
    for _ in range(60):
        scores = (rng.normal(size=1000) + rng.normal(size=1000)[clusters]) / np.sqrt(2)
        outcomes = {"normal": scores, "lognormal": np.exp(scores), "rare event": 1.0 * (scores > 2)}
        intervals = run_looks(outcomes[distribution], rng.random(1000)[clusters] < 0.8, clusters)
        miss_count += any(i.low is not None and not i.low <= 0 <= i.high for i in intervals)
    assert miss_count <= 3


def test_sequence_is_under_twice_as_wide_as_welch_interval():
    rng = np.random.default_rng(0)
    is_plan = rng.random(1000) < 0.8
    outcomes = rng.normal(0.3 * is_plan)
    *_, interval = run_looks(outcomes, is_plan, np.arange(1000))
    low, high = stats.ttest_ind(outcomes[is_plan], outcomes[~is_plan]).confidence_interval()
    assert interval.difference == pytest.approx((low + high) / 2)
    assert 1.3 < (interval.high - interval.low) / (high - low) < 1.8
