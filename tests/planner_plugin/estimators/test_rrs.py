"""Repeated random sampling, with and without augmentation."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.estimators import ESTIMATORS, Task, estimate, estimate_all, rrs


@pytest.mark.parametrize("name", ["is", "wis", "pdis", "wpdis"])
def test_rrs_equals_mean_over_bootstrap_resamples(mdp, name):
    logs = mdp.sample_logs(100)
    task = Task.from_logs(logs, mdp.compute_targets(logs), 1, seed=4)
    (sample_weights,) = task.generate_resamples(20, np.random.default_rng(4))
    samples = [
        logs.subset(np.repeat(range(100), (row * 100).round().astype(int)))
        for row in sample_weights
    ]
    assert {len(sample) for sample in samples} == {100}

    expected = np.mean(
        [estimate(s, mdp.compute_targets(s), name, draws=0)["stochastic"].value for s in samples]
    )
    actual = estimate(logs, mdp.compute_targets(logs), rrs(name), seed=4)["stochastic"]
    assert actual.value == pytest.approx(expected)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "fqe-neural"])
def test_rrs_preserves_draws_of_base_estimator(mdp, name):
    logs = mdp.sample_logs(300)
    actual = estimate_all(logs, mdp.compute_targets(logs), {"base": name, "rrs": rrs(name)})
    base, repeated = actual["base"]["stochastic"], actual["rrs"]["stochastic"]
    assert 0 < abs(repeated.value - base.value) < (base.high - base.low) / 4
    np.testing.assert_array_equal(repeated.draws, base.draws)


def test_rrs_augmentation_shifts_value_without_narrowing_interval(mdp):
    logs, calls = mdp.sample_logs(400), []

    def add_shifted_copies(real):
        calls.append(real)
        pool = real.subset(np.tile(range(400), 2))
        pool = replace(pool, rewards=pool.rewards + (pool.episode_indices >= 400))
        return pool, mdp.compute_targets(pool)

    estimators = {name: rrs(name, augment=add_shifted_copies) for name in ("wis", "fqe")}
    actual = estimate_all(logs, mdp.compute_targets(logs), estimators)

    assert len(calls) == 1
    for name in estimators:
        base, augmented = (
            estimate(logs, mdp.compute_targets(logs), name)["stochastic"],
            actual[name]["stochastic"],
        )
        assert augmented.value == pytest.approx(base.value + mdp.horizon / 2, abs=0.15)
        assert augmented.low <= base.low < base.high <= augmented.high
        assert augmented.diagnostic == base.diagnostic


def test_rrs_augmentation_adds_no_support(make_logs, make_constant_target):
    logs = make_logs(np.zeros((30, 1), int), np.ones(30), [0.5, 0.5])
    pool = make_logs(np.repeat([[0], [1]], 30, axis=0), np.ones(60), [0.5, 0.5])
    augmented = rrs("wis", augment=lambda _: (pool, {"b": make_constant_target(pool, 0, 1)}))
    actual = estimate(logs, {"b": make_constant_target(logs, 0, 1)}, augmented)["b"]
    assert (actual.value, actual.low, actual.supported) == (pytest.approx(1), None, False)


def test_rrs_rejects_zero_repeats():
    with pytest.raises(ValueError, match="repeats is 0"):
        rrs("wis", repeats=0)
