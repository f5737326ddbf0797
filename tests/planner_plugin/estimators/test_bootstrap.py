"""Bootstrap confidence intervals and argument validation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin.estimators import ESTIMATORS, estimate, estimate_all

FAST_ESTIMATORS = {name: name for name in ESTIMATORS if name != "fqe-neural"}


def test_estimate_all_intervals_cover_true_value(mdp):
    covered = {name: [] for name in FAST_ESTIMATORS}
    for seed in range(60):
        logs = mdp.sample_logs(300, seed, noise_std=1)
        actual = estimate_all(
            logs, mdp.compute_targets(logs), FAST_ESTIMATORS, gamma=mdp.gamma, draws=300
        )
        for name, estimates in actual.items():
            for policy, result in estimates.items():
                covered[name].append(
                    result.low <= mdp.compute_value(getattr(mdp, policy)) <= result.high
                )
                assert name != "fqe" or result.high - result.low < 1.2
    assert {
        name: np.mean(is_covered)
        for name, is_covered in covered.items()
        if np.mean(is_covered) < 0.88
    } == {}


@pytest.mark.parametrize("name", FAST_ESTIMATORS)
def test_estimate_shares_seeded_resamples_between_policies(mdp, name):
    logs = mdp.sample_logs(200)
    target = mdp.compute_targets(logs)["stochastic"]
    pair = estimate(logs, {"original": target, "duplicate": target.copy()}, name, seed=3)
    single = estimate(logs, {"original": target}, name, seed=3)
    np.testing.assert_allclose(pair["original"].draws, pair["duplicate"].draws)
    np.testing.assert_allclose(pair["original"].draws, single["original"].draws)


def test_estimate_keeps_supported_interval_within_outcome_range(make_logs, make_constant_target):
    actions = (np.arange(100) < 60).astype(int)[:, None]
    logs = make_logs(actions, actions, [0.5, 0.5])
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, "is")["b"]
    assert actual.draws.mean() == pytest.approx(1.2, abs=0.02)
    assert (actual.supported, actual.value, actual.high) == (True, 1, 1)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.integers(0, 3), st.integers(0, 99))
def test_estimate_all_returns_finite_ordered_bounds_or_none(
    make_logs, lengths, feature_count, seed
):
    rng, row_count = np.random.default_rng(seed), sum(lengths)
    rewards = rng.choice([0, 0, 1, 1000], row_count)
    states = rng.integers(3, size=(row_count, feature_count))
    logs = make_logs(
        rng.integers(2, size=row_count), rewards, [0.5, 0.5], observations=states, lengths=lengths
    )
    targets = {"deterministic": np.eye(2)[rng.integers(2, size=row_count)], "same": logs.behavior}

    for estimates in estimate_all(logs, targets, FAST_ESTIMATORS, draws=50).values():
        for result in estimates.values():
            assert np.isfinite(result.value) if result.value is not None else not result.supported
            if result.low is not None:
                assert -np.inf < result.low <= result.value <= result.high < np.inf
                assert result.supported or result.low < result.high


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0}, "gamma is 0"),
        ({"draws": 5}, "draws is 5"),
        ({"estimator": "ips"}, "No estimator is named 'ips'. Use one of: is, wis"),
        ({"targets": {}}, "no policy"),
        ({"targets": {"short": np.full((3, 2), 0.5)}}, r"'short'.*\(30, 2\)"),
        ({"targets": {"scores": np.ones((30, 2))}}, "'scores'.*sum to 1"),
        ({"targets": {"missing": np.full((30, 2), np.nan)}}, "'missing'.*sum to 1"),
    ],
)
def test_estimate_rejects_invalid_arguments(mdp, change, message):
    logs = mdp.sample_logs(10)
    with pytest.raises(ValueError, match=message):
        estimate(logs, **{"targets": mdp.compute_targets(logs), "estimator": "is", **change})
