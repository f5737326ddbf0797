from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm

from planner_plugin import effects
from planner_plugin.candidates import bind, compute_targets
from planner_plugin.effects.settings import EffectSettings
from policies import Always


def select_policies(logs, baseline="logged", **options):
    candidates = bind({action: Always(action) for action in logs.actions}, logs)
    targets = compute_targets(candidates, logs)
    return effects.select_policies(logs, targets, baseline=baseline, **options)


def test_one_step_interval_is_as_narrow_as_regression_interval(make_toy_logs):
    observations = np.random.default_rng(0).normal(size=(1000, 4))
    logs = make_toy_logs(observations, observations[:, [0]] + [0, 0.5], steps=1, noise=1)
    inputs = sm.add_constant(np.column_stack([logs.taken, observations]))
    low, high = sm.OLS(logs.rewards, inputs).fit(cov_type="HC1").conf_int()[1]

    gain = select_policies(logs, baseline="a").plan

    assert (gain.low, gain.high) == pytest.approx((low, high), abs=0.02)


def test_cross_fitting_removes_selection_bias(make_toy_logs):
    """All 12 policies are equal, and the settings force a change. Any gain is selection bias."""
    settings = EffectSettings(min_effect_size=-1, loss_aversion=0)
    gains = [
        select_policies(
            make_toy_logs(np.zeros((480, 1)), np.zeros(12), steps=1, seed=seed), settings=settings
        ).plan
        for seed in range(30)
    ]

    margin = np.mean([gain.high - gain.gain for gain in gains])
    # Without cross-fitting the mean estimate is 0.4 margins, where the truth is 0.
    assert np.mean([gain.gain for gain in gains]) < 0.28 * margin
    assert sum(gain.low <= 0 <= gain.high for gain in gains) >= 27


def test_selection_correction_leaves_upper_bound_unchanged(make_toy_logs):
    logs = make_toy_logs(np.zeros((480, 1)), np.zeros(12), steps=1, seed=1)

    selection = select_policies(logs, settings=EffectSettings(min_effect_size=-1, loss_aversion=0))

    unselected = selection.gains[0][selection.choices[0].policy]
    assert selection.plan.gain < unselected.gain
    assert selection.plan.high == pytest.approx(unselected.high)


def test_interval_extends_downward_beyond_logged_trajectories(make_toy_logs):
    """A loss starts at the tenth use of an action, which random actions almost never reach."""
    logs = make_toy_logs(np.zeros((3000, 1)), [0, 0, 0], steps=12)
    counts = logs.sum_by_episode(np.eye(3)[logs.taken]).max(axis=1)
    logs.rewards[logs.ends] -= 0.03 * (counts - 9).clip(min=0)

    selection = select_policies(logs)

    gain = selection.gains[0]["a"]
    assert gain.low <= -0.09 <= gain.high
    assert gain.high - gain.gain < 0.07 < gain.gain - gain.low < 0.15
    assert not selection.plan.claimed


def test_gains_stay_within_range_of_binary_outcome(make_toy_logs):
    logs = make_toy_logs(np.zeros((60, 1)), [0.5, 0, 0], steps=20)
    logs = replace(logs, rewards=(logs.rewards > 0.1).astype(float))

    for gain in select_policies(logs).gains[0].values():
        assert -logs.mean_return - 0.15 <= gain.low <= gain.high <= 1.15 - logs.mean_return
        assert -1e-9 <= logs.mean_return + gain.gain <= 1 + 1e-9


def test_interval_matches_cluster_robust_regression(make_toy_logs):
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(40), rng.integers(10, 40, 40))
    logs = make_toy_logs(rng.normal(size=(len(clusters), 2)), [0, 0], steps=1)
    taken = rng.permutation(40)[clusters] % 2
    rewards = logs.rewards + 0.15 * rng.normal(size=40)[clusters] + 0.5 * taken
    fit = sm.OLS(rewards, sm.add_constant(taken)).fit(
        cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True
    )

    gain = select_policies(replace(logs, taken=taken, rewards=rewards, clusters=clusters), "a").plan

    assert gain.low <= 0.5 <= gain.high
    assert 0.9 < (gain.high - gain.low) / np.ptp(fit.conf_int()[1]) < 1.25


@pytest.fixture
def attrition_logs(make_toy_logs):
    """The actions are equal, but the worst 15% of the students who get b leave."""
    logs = make_toy_logs(np.zeros((3000, 1)), [0, 0], steps=1)
    has_left = (logs.taken == 1) & (logs.rewards < np.quantile(logs.rewards, 0.15))
    weights = ~has_left / np.where(logs.taken == 1, 0.85, 1)
    return replace(logs, has_left=has_left, weights=weights)


def test_policy_that_raises_dropout_is_not_selected(attrition_logs):
    selection = select_policies(attrition_logs, baseline="a")

    assert [choice.policy for choice in selection.choices] == ["a"]
    assert "leave more often under b" in selection.notes[0]


def test_interval_covers_bias_of_differential_attrition(attrition_logs):
    gain = select_policies(attrition_logs, baseline="a").gains[0]["b"]

    assert gain.gain > 0.04
    assert -0.04 < gain.low <= 0


def test_protected_feature_is_audited_and_not_read(make_toy_logs):
    observations = np.random.default_rng(0).integers(2, size=(1000, 3))
    is_member = observations[:, 0] == 1
    logs = make_toy_logs(observations, np.where(is_member[:, None], [0.6, 0], [0, 0.2]), steps=1)

    selection = select_policies(logs, protected=["x0"], audit_groups={"others": ~is_member})

    assert [choice.policy for choice in selection.choices] == ["a"]
    assert selection.group_gains["others"].gain == pytest.approx(-0.1, abs=0.03)


def test_interval_covers_bias_of_differential_truncation(attrition_logs):
    logs = replace(attrition_logs, has_left=None, is_truncated=attrition_logs.has_left)

    gain = select_policies(logs, baseline="a").gains[0]["b"]

    assert gain.low <= 0 < gain.gain


def test_subgroup_keeps_baseline_if_its_policy_raises_dropout(make_toy_logs):
    """b helps where x0 = 1. It raises dropout there, and lowers it elsewhere."""
    rng = np.random.default_rng(0)
    is_member = rng.random(800) < 0.5
    logs = make_toy_logs(is_member[:, None], np.where(is_member[:, None], [0, 1], [0, -1]), steps=1)
    probabilities = np.where(is_member == (logs.taken == 1), 0.35, 0.03)
    has_left = rng.random(800) < probabilities
    logs = replace(logs, has_left=has_left, weights=~has_left / (1 - probabilities))

    assert [choice.policy for choice in select_policies(logs, "a").choices] == ["a"]
