from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.data.dataset import Logs
from planner_plugin.review import review
from planner_plugin.review.rendering import write_review_report
from planner_plugin.review.summary import format_verdict

POLICIES = np.array(["novice", "adept", "even"])


def make_semester_logs(student_count=3000, explore=0.6, seed=0):
    """The plan's policy gains 0.3 in K1 and 0.1 in K2. Outcomes also rise steeply with pretest."""
    rng = np.random.default_rng(seed)
    initial_observations = np.column_stack(
        [rng.random(student_count), rng.normal(3, 1, student_count)]
    )
    is_low_pretest = initial_observations[:, 0] < 0.5
    planned = np.where(is_low_pretest, "novice", "adept")
    rate = explore(is_low_pretest) if callable(explore) else np.full(student_count, explore)
    assigned = np.where(
        rng.random(student_count) < rate, rng.choice(POLICIES, student_count), planned
    )
    effect = np.select(
        [assigned == planned, assigned == "even"], [np.where(is_low_pretest, 0.3, 0.1), 0], -1
    )
    return Logs(
        features=("pretest", "hints"),
        actions=("WE", "PS"),
        students=np.arange(student_count).astype(str),
        lengths=np.ones(student_count, int),
        observations=initial_observations.astype(np.float32),
        taken=np.zeros(student_count, int),
        rewards=initial_observations[:, 0] + effect + rng.normal(0, 0.1, student_count),
        propensities=np.ones(student_count),
        behavior=np.tile([1.0, 0], (student_count, 1)),
        weights=np.ones(student_count),
        assigned_policies=assigned,
        assigned_propensities=rate / 3 + (1 - rate) * (assigned == planned),
    )


def interval_contains(gain, expected):
    return gain.low < expected < gain.high


def test_review_corrects_for_unequal_exploration_rates(plan):
    logs = make_semester_logs(explore=lambda is_low_pretest: np.where(is_low_pretest, 0.9, 0.15))
    result = review(plan, logs)
    unweighted_difference = (
        logs.rewards[logs.assigned_propensities > 0.35].mean()
        - logs.rewards[logs.assigned_policies == "even"].mean()
    )
    assert interval_contains(result.observed, 0.2) and not interval_contains(
        result.observed, unweighted_difference
    )
    assert interval_contains(result.subgroups[0].observed, 0.3) and interval_contains(
        result.subgroups[1].observed, 0.1
    )
    assert result.predicted == plan.findings.plan
    assert result.balance.p_value > 0.05
    assert result.drift.subgroup_p_value > 0.05 and result.drift.features == ()


def test_review_counts_zero_gain_for_baseline_subgroup(make_plan):
    result = review(make_plan(("novice", "even")), make_semester_logs())
    assert interval_contains(result.observed, 0.15)
    assert "nothing to compare" in result.subgroups[1].observed.reason


def test_review_ignores_nonrandomized_students(plan):
    logs = make_semester_logs(
        explore=lambda is_low_pretest: np.arange(len(is_low_pretest)) % 2 * 0.6
    )
    inflated = replace(logs, rewards=logs.rewards + 9 * (logs.assigned_propensities == 1))
    assert review(plan, inflated).observed == review(plan, logs).observed


def assign_with_holdback(logs, is_randomized):
    """Hold back 30% of `is_randomized` on the baseline, where all other students stay."""
    is_low_pretest = logs.observations[:, 0] < 0.5
    planned = np.where(is_low_pretest, "novice", "adept")
    rng = np.random.default_rng(1)
    is_treated = is_randomized & (rng.random(len(logs)) > 0.3)
    effects = is_treated * np.where(is_low_pretest, 0.3, 0.1)
    return replace(
        logs,
        rewards=logs.observations[:, 0] + effects + rng.normal(0, 0.1, len(logs)),
        assigned_policies=np.where(is_treated, planned, "even"),
        assigned_propensities=np.where(is_randomized, np.where(is_treated, 0.7, 0.3), 1),
    )


def test_review_counts_unrandomized_baseline_subgroup_under_holdback(make_plan):
    logs = make_semester_logs()
    logs = assign_with_holdback(logs, logs.observations[:, 0] < 0.5)
    observed = review(make_plan(("novice", "even")), logs).observed
    assert observed.gain == pytest.approx(0.15, abs=0.02) and observed.high - observed.low < 0.05


def test_review_restores_subgroup_shares_after_pause(plan):
    logs = make_semester_logs(20_000)
    is_paused = (logs.observations[:, 0] < 0.5) & (np.arange(len(logs)) > 4000)
    observed = review(plan, assign_with_holdback(logs, ~is_paused)).observed
    assert interval_contains(observed, 0.2) and observed.high - observed.low < 0.06


def test_review_applies_sample_weights(plan):
    logs = make_semester_logs(10_000)
    weights = np.where(logs.observations[:, 0] < 0.5, 9.0, 1)
    observed = review(plan, replace(logs, weights=weights, sample_weights=weights)).observed
    assert observed.gain == pytest.approx(0.9 * 0.3 + 0.1 * 0.1, abs=0.02)


def test_review_gains_no_precision_from_duplicates_within_clusters(plan):
    logs = make_semester_logs(300)
    indices = np.repeat(np.arange(300), 5)
    expected = review(plan, logs)
    actual = review(plan, replace(logs.subset(indices), clusters=indices))
    assert actual.observed.low == pytest.approx(expected.observed.low)
    assert actual.policies[0].low == pytest.approx(expected.policies[0].low)
    assert actual.drift.subgroup_p_value == pytest.approx(expected.drift.subgroup_p_value)


def test_review_reports_reduction_as_gain_under_minimize(plan):
    logs = make_semester_logs()
    findings = plan.findings.model_copy(update={"minimize": True, "outcome": "errors"})
    result = review(replace(plan, findings=findings), replace(logs, rewards=-logs.rewards))
    assert result.observed == review(plan, logs).observed
    assert "errors; lower is better" in format_verdict(result)[1]


def test_review_attributes_apparent_gain_to_dropout(plan):
    logs = make_semester_logs()
    rewards = np.random.default_rng(1).normal(size=len(logs))
    has_left = (logs.assigned_policies != "even") & (rewards < -0.8)
    result = review(plan, replace(logs, rewards=rewards, weights=1.0 * ~has_left))
    assert result.observed.gain > 0.2 and interval_contains(result.observed, 0)
    conclusion = format_verdict(result)[0]
    assert "dropout could explain" in conclusion and "More students left" in conclusion


@pytest.mark.parametrize("explore", [0.6, 0])
def test_write_review_report_shows_verdict_and_escapes_text(plan, tmp_path, explore):
    result = review(plan, make_semester_logs(explore=explore))
    markup = "<script>\u202e"
    result = result.model_copy(update={"baseline": markup, "outcome": markup, "notes": (markup,)})
    write_review_report(result, tmp_path / "review.html")
    page = (tmp_path / "review.html").read_text(encoding="utf-8")
    assert "<script" not in page and "\u202e" not in page and "&lt;script&gt;" in page
    assert (f"{result.observed.gain:+.3f}" if explore else "cannot show whether") in page


def test_review_explains_missing_estimate(plan):
    logs = make_semester_logs(300)
    cases = {
        "--explore": make_semester_logs(300, explore=0),
        "policy_propensity": replace(logs, assigned_policies=None, assigned_propensities=None),
        "drew adept": logs.subset(logs.assigned_policies != "adept"),
        "at least 3": logs.subset(np.cumsum(logs.assigned_policies == "even") < 3),
        "ended alike": replace(logs, rewards=np.ones(300)),
    }
    for reason, case in cases.items():
        observed = review(plan, case).observed
        assert (observed.gain, observed.low) == (None, None) and reason in observed.reason


def test_review_detects_attrition_imbalance_and_drift(plan):
    logs = make_semester_logs()
    is_censored = (logs.assigned_policies == "even") & (np.arange(len(logs)) % 4 == 0)
    hints = logs.observations[:, 1] + 0.4 + 0.5 * (logs.assigned_policies == "even")
    hints[:7] = np.nan
    initial_observations = np.column_stack([logs.observations[:, 0] ** 1.2, hints])
    result = review(
        plan, replace(logs, weights=1.0 * ~is_censored, observations=initial_observations)
    )
    assert {row.policy: row.left for row in result.policies} == {
        "adept": 0,
        "even": is_censored.sum(),
        "novice": 0,
    }
    assert interval_contains(result.extra_dropout, -0.25)
    assert (result.balance.largest.feature, result.balance.p_value < 0.01) == ("hints", True)
    assert [shift.feature for shift in result.drift.features] == ["hints"]
    assert (result.drift.cold_starts, result.drift.subgroup_p_value < 0.05) == (7, True)


def test_review_excludes_possible_training_students(plan):
    logs = make_semester_logs(100)
    mixed = review(plan, replace(logs, plans=np.array([plan.sha256] * 60 + ["other"] * 40)))
    assert mixed.students == 60 and "40 students" in mixed.notes[0]
    with pytest.raises(ValueError, match="began under this plan"):
        review(plan, replace(logs, plans=np.full(100, "other")))
    fitted = replace(plan, findings=plan.findings.model_copy(update={"sources": {"a": "1"}}))
    with pytest.raises(ValueError, match="fitted on these logs"):
        review(fitted, replace(logs, sources={"renamed": "1"}))
