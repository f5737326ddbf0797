from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from planner_plugin import EduPlanner, evaluate, read_logs
from planner_plugin.findings import NO_CHANGE
from policies import Always, Columns, Uniform


def sample_features(student_count, feature_count, seed=0):
    return np.random.default_rng(seed).normal(size=(student_count, feature_count))


def fit_plan(logs, **settings):
    return EduPlanner({action: Always(action) for action in logs.actions}, **settings).fit(logs)


def select_policy_names(plan, observations):
    return np.array([decision.policy for decision in plan.select_all(observations)])


def interval_contains(gain, truth):
    return gain.low <= truth <= gain.high


def test_fit_assigns_own_policy_to_cluster_of_two_percent(make_toy_logs):
    observations = sample_features(1500, 20)
    is_rare = np.arange(1500) < 30
    observations[is_rare, :6] += 4
    plan = fit_plan(
        make_toy_logs(observations, np.where(is_rare[:, None], [-0.6, 0.6], [0.2, -0.2]))
    )

    assert np.mean(select_policy_names(plan, observations[is_rare]) == "b") > 0.9
    assert np.mean(select_policy_names(plan, observations[~is_rare]) == "a") > 0.98
    assert interval_contains(plan.findings.plan, 0.02 * 0.6 + 0.98 * 0.2)
    assert plan.findings.best_single.policy == "a"
    assert set(plan.rule_features) <= {f"x{index}" for index in range(6)}
    assert sum(subgroup.students for subgroup in plan.findings.subgroups) == 1500


@pytest.mark.parametrize(
    "benefit", [lambda x: 0.3 * x, lambda x: 0.4 * (np.abs(x) - 0.8)], ids=["slope", "hump"]
)
def test_fit_finds_smooth_modifier_among_many_features(make_toy_logs, benefit):
    observations = sample_features(2000, 40)
    effects = benefit(observations[:, [17]]) * [1, -1]
    plan = fit_plan(make_toy_logs(observations, effects, steps=2))

    attained_gain = effects[:, 0] @ (select_policy_names(plan, observations) == "a") + effects[
        :, 1
    ] @ (select_policy_names(plan, observations) == "b")
    assert attained_gain > 0.95 * effects.max(axis=1).sum()
    assert plan.findings.over_single.claimed


RULES = {
    "threshold": lambda x: x[:, 3] >= 3,
    "conjunction": lambda x: (x[:, 3] >= 2) & (x[:, 14] > 0.8),
    "interaction": lambda x: (x[:, 12] > 1) ^ (x[:, 17] > 1),
    "missingness": lambda x: np.isnan(x[:, 20]),
}


@pytest.mark.parametrize("rule", RULES)
def test_fit_recovers_rule_on_skewed_features(make_toy_logs, rule):
    rng = np.random.default_rng(3)
    observations = np.hstack([rng.poisson(2, (3000, 10)), rng.lognormal(size=(3000, 12))])
    observations[rng.random(3000) < 0.25, 20] = np.nan
    benefits = RULES[rule](observations)
    effects = np.where(benefits[:1000, None], [-0.2, 0.2], [0.2, -0.2])
    plan = fit_plan(make_toy_logs(observations[:1000], effects, steps=4))

    policies = select_policy_names(plan, observations[1000:])
    assert np.mean((policies == "b") == benefits[1000:]) > 0.93
    assert len(plan.rule_features) <= 3


def test_fit_keeps_baseline_for_distinct_minority_without_evidence(make_toy_logs):
    """The outcomes of the 20 outlying students say nothing, and the majority's gain is small."""
    observations = sample_features(1500, 20)
    observations[:20, :8] += 6
    logs = make_toy_logs(observations, [0.05, -0.05], steps=8)
    rewards = np.where(logs.episode_indices < 20, 0, logs.rewards)
    policies = select_policy_names(fit_plan(replace(logs, rewards=rewards)), observations)

    assert np.mean(policies[:20] == "a") < 0.2
    assert np.mean(policies[20:] == "a") > 0.95


def test_fit_does_not_depend_on_seed(make_toy_logs):
    observations = sample_features(300, 4)
    logs = make_toy_logs(observations, observations[:, [0]] * [0.1, -0.1])

    assert fit_plan(logs, seed=1).findings.subgroups == fit_plan(logs, seed=2).findings.subgroups


def test_fit_selects_single_policy_without_heterogeneity(make_toy_logs):
    findings = fit_plan(make_toy_logs(sample_features(1000, 5), [0.3, 0, -0.3])).findings

    (everyone,) = findings.subgroups
    assert (everyone.policy, everyone.description) == ("a", "all students")
    assert everyone.stability > 0.9
    assert findings.over_single == NO_CHANGE
    assert findings.plan.claimed and interval_contains(findings.plan, 0.3)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("steps", [1, 400, "ragged"])
def test_interval_covers_gain_at_any_horizon(make_toy_logs, steps, dense):
    lengths = np.arange(300) % 25 + 1 if steps == "ragged" else steps
    logs = make_toy_logs(sample_features(300, 3), [2.0, -2.0], lengths, dense=dense, noise=0.1)
    findings = fit_plan(logs).findings

    assert findings.best_single.policy == "a"
    assert interval_contains(findings.best_single, 2)
    assert findings.best_single.gain == pytest.approx(2, abs=0.5)


def test_fit_selects_best_of_25_actions(make_toy_logs):
    effects = np.eye(25)[7]
    plan = fit_plan(make_toy_logs(sample_features(1500, 3), effects, steps=2))

    assert plan.findings.best_single.policy == "h"
    assert interval_contains(plan.findings.best_single, 24 / 25)


def test_fit_adjusts_for_state_dependent_propensities(make_toy_logs):
    observations = sample_features(3000, 3)
    is_strong = observations[:, [0]] > 0
    behavior = np.where(is_strong, [0.9, 0.1], [0.2, 0.8])
    effects = np.where(is_strong, 1.0, 0.0) + np.array([-0.1, 0.1])  # Yet a goes with high returns.
    findings = fit_plan(make_toy_logs(observations, effects, 3, behavior=behavior)).findings

    assert findings.best_single.policy == "b"
    assert interval_contains(findings.best_single, 0.2 * behavior[:, 0].mean())


def test_fit_keeps_baseline_for_students_without_overlap(make_toy_logs):
    observations = sample_features(2000, 3)
    never_varied = observations[:, 0] > 0.3
    behavior = np.where(never_varied[:, None], [1.0, 0.0], [0.5, 0.5])
    plan = fit_plan(make_toy_logs(observations, [0, 0.5], 3, behavior=behavior))

    policies = select_policy_names(plan, observations)
    assert np.mean(policies[never_varied] == "b") < 0.03
    assert np.mean(policies[~never_varied] == "b") > 0.85


def test_fit_reports_no_gain_without_overlap(make_toy_logs):
    logs = make_toy_logs(sample_features(200, 3), [0, 0.5], behavior=[1.0, 0.0])
    findings = fit_plan(logs).findings

    assert [subgroup.policy for subgroup in findings.subgroups] == ["logged"]
    assert findings.subgroups[0].gains["b"].gain is None
    assert findings.subgroups[0].gains["a"] == NO_CHANGE
    assert "too little overlap to compare b" in findings.notes[-1]


def test_fit_reports_zero_gain_for_identical_candidates(make_toy_logs):
    logs = make_toy_logs(sample_features(200, 3), [0, 0.5])
    findings = EduPlanner({"one": Uniform(), "two": Uniform()}, baseline="two").fit(logs).findings

    assert [subgroup.policy for subgroup in findings.subgroups] == ["two"]
    assert findings.plan == NO_CHANGE
    assert set(findings.subgroups[0].gains.values()) == {NO_CHANGE}


def test_fit_uses_policy_trial_without_random_steps(make_toy_logs):
    observations = sample_features(1500, 3)
    arms = np.random.default_rng(1).choice(3, 1500, p=[0.7, 0.15, 0.15])
    effects = np.where(observations[:, [0]] > 0, [0, 0.3, -0.3], [0, -0.3, 0.3])
    logs = make_toy_logs(observations, effects, behavior=np.eye(3)[arms])
    probabilities = np.array([0.7, 0.15, 0.15])[arms]
    trial = replace(
        logs, assigned_policies=np.array(["a", "b", "c"])[arms], assigned_propensities=probabilities
    )
    plan = fit_plan(trial, baseline="a")

    best = np.where(observations[:, 0] > 0, "b", "c")
    assert np.mean(select_policy_names(plan, observations) == best) > 0.85
    assert plan.findings.plan.claimed and plan.findings.plan.high - plan.findings.plan.low < 0.2
    assert fit_plan(logs, baseline="a").findings.plan == NO_CHANGE


def test_fit_models_interactions_between_steps(make_toy_logs):
    """One step at a time, a looks 0.15 better. But repeating an action costs far more."""
    logs = make_toy_logs(sample_features(1148, 3), [0.15, -0.15], 12, repeat=-0.8)
    findings = fit_plan(logs).findings

    assert [subgroup.policy for subgroup in findings.subgroups] == ["logged"]
    assert interval_contains(findings.subgroups[0].gains["a"], 0.15 - 0.4)


def test_interval_covers_value_when_actions_change_episode_length():
    """CartPole pays 1 a step. Always pushing left ends it at once, and leaning in prolongs it."""
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)

    def collect_episodes(policy, count):
        rows = []
        for student in range(count):
            state, is_done = env.reset(seed=student)[0], False
            while not is_done:
                action = int(rng.random() < policy(state[None])[0, 1])
                rows.append((student, action, 0.5, 1.0, *state))
                state, _, *ends, _ = env.step(action)
                is_done = any(ends)
        return pd.DataFrame(rows, columns=["student", "action", "propensity", "reward", *"wxyz"])

    candidates = {
        "lean": lambda states: np.where(states[:, [3]] > 0, [0.2, 0.8], [0.8, 0.2]),
        "left": lambda states: np.tile([1.0, 0], (len(states), 1)),
    }
    logs = read_logs(collect_episodes(lambda _: np.array([[0.5, 0.5]]), 300), rewards="sum")
    estimates = evaluate(logs, candidates).estimates["auto"]

    for name, policy in candidates.items():
        assert interval_contains(estimates[name], len(collect_episodes(policy, 50)) / 50)
        assert estimates[name].low >= 0
    assert estimates["lean"].high - estimates["lean"].low < 60
    assert "left" not in EduPlanner(candidates).fit(logs).selected_policies


def test_fit_applies_censoring_weights(make_toy_logs):
    observations = sample_features(4000, 2)
    is_motivated = observations[:, 0] > 0
    logs = make_toy_logs(observations, np.where(is_motivated[:, None], [0.4, -0.4], [0, 0]), 1)
    has_outcome = is_motivated | (np.arange(4000) % 4 == 0)
    findings = fit_plan(
        replace(logs, weights=has_outcome * np.where(is_motivated, 1, 4.0))
    ).findings

    assert findings.best_single.gain == pytest.approx(0.2, abs=0.03)
    assert findings.without_outcome == (~has_outcome).sum()


def test_fit_is_invariant_to_scale(make_toy_logs):
    observations = sample_features(600, 6)
    logs = make_toy_logs(observations, observations[:, [0]] * [0.3, -0.3])
    scale = np.array([1024, 1, 1 / 1024, 1, 1, 1], np.float32)
    rescaled = replace(logs, observations=logs.observations * scale, rewards=logs.rewards * 128)
    plan, other = fit_plan(logs), fit_plan(rescaled)

    assert (
        select_policy_names(plan, observations) == select_policy_names(other, observations * scale)
    ).all()
    assert other.findings.plan.low == pytest.approx(128 * plan.findings.plan.low, rel=1e-3)


@pytest.mark.parametrize(
    ("student_count", "feature_count"), [(1, 2), (2, 1), (5, 0), (24, 117), (30, 4), (200, 0)]
)
@pytest.mark.parametrize("noise", [0, 0.2])
def test_fit_handles_tiny_and_degenerate_logs(make_toy_logs, student_count, feature_count, noise):
    observations = sample_features(student_count, feature_count)
    observations[0] *= 1000
    plan = fit_plan(make_toy_logs(observations, [0.0, 0.0], noise=noise))

    assert sum(subgroup.students for subgroup in plan.findings.subgroups) == student_count
    assert min(subgroup.students for subgroup in plan.findings.subgroups) >= min(student_count, 8)
    assert not plan.findings.plan.claimed
    assert plan.select(observations[-1]).policy in plan.selected_policies


def test_fit_seldom_claims_or_personalizes_without_effect(make_toy_logs):
    plans = [
        fit_plan(make_toy_logs(sample_features(200, 4, seed), [0, 0, 0], 4, seed=seed))
        for seed in range(20)
    ]

    assert sum(plan.findings.plan.claimed for plan in plans) <= 1
    assert sum(len(plan.findings.subgroups) > 1 for plan in plans) <= 2
    assert sum(interval_contains(plan.findings.plan, 0) for plan in plans) >= 18


def test_evaluate_recovers_known_value(make_toy_logs):
    logs = make_toy_logs(sample_features(4000, 2), [1.3, 1.0], 3)
    values = evaluate(logs, {"a": Always("a")}).estimates["auto"]

    assert values["a"].value == pytest.approx(1.3, abs=0.02)
    assert values["logged"].value == pytest.approx(logs.mean_return)


def test_fit_claims_no_gain_on_real_cloze_log(shared):
    findings = fit_plan(read_logs(shared / "data/cloze_practice.csv")).findings

    assert not findings.plan.claimed
    assert findings.subgroups[0].gains["study"].low < 0 < findings.subgroups[0].gains["study"].high


def test_fit_gives_wide_intervals_on_real_smartprimer_log(shared):
    candidates = {"own": Columns("logged_"), "even": Uniform(), "hint": Always("hint")}
    findings = EduPlanner(candidates).fit(read_logs(shared / "data/smartprimer.csv")).findings

    assert findings.students == 171
    assert not findings.plan.claimed
    assert all(s.gains["even"].high - s.gains["even"].low > 0.5 for s in findings.subgroups)
