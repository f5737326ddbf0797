"""The planner's guarantees under every method: direction, protected features and privacy."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin import EduPlanner, Plan
from planner_plugin.report import write_report
from planner_plugin.report.summary import format_recommendation
from planner_plugin.rules.gaussian import GaussianRule
from policies import Always, Uniform
from policies.io.archive import read_zip_members

CANDIDATES = {"a": Always("a"), "b": Always("b"), "even": Uniform()}
METHODS = pytest.mark.parametrize(
    "method", [{}, {"estimator": "wis"}, {"method": "paper", "augment": False}], ids=str
)
NOISE = np.random.default_rng(0).normal(size=(400, 2))
IS_NORTH = np.arange(400) % 2


def fit_plan(logs, **settings):
    return EduPlanner(CANDIDATES, baseline="even", **settings).fit(logs)


@pytest.fixture(scope="module")
def school_logs(make_toy_logs):
    """Action a is worth 0.6 more than b in the north, and 0.2 less in the south."""
    observations = np.column_stack(
        [IS_NORTH, 1 - IS_NORTH, NOISE[:, 0] + 8 * IS_NORTH, NOISE[:, 1]]
    )
    return replace(
        make_toy_logs(observations, np.where(IS_NORTH[:, None], [0.6, 0], [0, 0.2]), 1),
        features=("school=North", "school=South", "income", "quiz"),
        categories={"school": ("North", "South")},
    )


@METHODS
def test_minimize_chooses_the_lower_outcome_and_reports_a_reduction(make_toy_logs, method):
    logs = make_toy_logs(NOISE, [0.7, 0.3], 1)
    plan = Plan.from_bytes(fit_plan(logs, minimize=True, **method).to_bytes())

    assert {subgroup.policy for subgroup in plan.findings.subgroups} == {"b"}
    assert plan.findings.plan.gain == pytest.approx(0.2, abs=0.06)
    assert plan.findings.mean_return == pytest.approx(0.5, abs=0.05)
    assert "Lower is better" in format_recommendation(plan.findings)[1]


@METHODS
def test_protected_features_never_change_a_decision(school_logs, method):
    observations = school_logs.initial_observations
    assert {d.policy for d in fit_plan(school_logs, **method).select_all(observations)} == {
        "a",
        "b",
    }

    plan = fit_plan(school_logs, protected=["School", "income"], **method)

    for values in ([1, 0, 8], [0, 1, 0], [np.nan] * 3, [0, 0, 1e9]):
        changed = np.column_stack([np.tile(values, (400, 1)), observations[:, 3]])
        assert plan.select_all(changed) == plan.select_all(observations)
    assert set(plan.required_features) <= {"quiz"}


def test_protected_groups_have_their_assignments_and_gains(school_logs, tmp_path):
    plan = fit_plan(school_logs, protected=["school=North", "income"])
    north, south, low_income, _ = plan.findings.protected_groups
    write_report(plan, tmp_path / "report.html")

    assert (north.name, north.students, north.assignments) == ("school is North", 200, {"a": 1})
    assert north.low < 0.3 < north.high and south.low < -0.1 < south.high < 0
    assert low_income.name.startswith("income <= ")
    assert "“school is South” is expected to do worse" in (tmp_path / "report.html").read_text(
        "utf-8"
    )


def test_fit_rejects_an_unknown_protected_name(school_logs):
    with pytest.raises(ValueError, match=r"'incme'.*Did you mean 'income'"):
        fit_plan(school_logs, protected=["incme"])


@METHODS
def test_logged_is_not_chosen_over_a_named_baseline(make_toy_logs, method):
    logs = make_toy_logs(NOISE, [1, 0], 1, behavior=[0.8, 0.2])
    plan = EduPlanner({"b": Always("b")}, baseline="b", **method).fit(logs)
    assert plan.selected_policies == ("b",)


@METHODS
def test_plans_that_differ_by_one_student_do_not_reveal_that_student(make_toy_logs, method):
    observations = np.random.default_rng(1).normal(size=(400, 12)) + 6 * IS_NORTH[:, None]
    logs = make_toy_logs(observations, [0.5, 0], 1)
    plan, other = (fit_plan(each, **method) for each in (logs, logs.subset(np.arange(399))))

    for get_means in (lambda p: p.feature_means, lambda p: p.rule.summary.center):
        recovered = 400 * get_means(plan) - 399 * get_means(other)
        assert np.isclose(recovered, observations[-1], atol=0.1).mean() < 0.2
    recovered = 400 * plan.findings.mean_return - 399 * other.findings.mean_return
    assert recovered != pytest.approx(logs.returns()[-1], abs=0.05)


@METHODS
def test_plan_does_not_depend_on_a_feature_that_four_students_have(make_toy_logs, method):
    def fit_arrays(value):
        rare = np.where(np.arange(400) < 4, value, np.nan)
        logs = make_toy_logs(np.column_stack([NOISE, rare]), [0.5, 0], 1)
        members = read_zip_members(fit_plan(logs, **method).to_bytes())
        return {name: content for name, content in members.items() if name.endswith(".npy")}

    assert fit_arrays(123456) == fit_arrays(7)


def test_coarsen_keeps_nearly_every_assignment():
    labels = np.arange(400) % 3
    observations = 50 + 7 * (NOISE + np.array([[0, 0], [3, 0], [0, 3]])[labels])
    rule = GaussianRule.from_labels(observations, [0, 1], labels)
    coarse_rule = rule.round_parameters(observations)

    agreement = coarse_rule.assign_subgroups(observations) == rule.assign_subgroups(observations)
    assert agreement.mean() > 0.97 and not coarse_rule.find_cold_starts(observations).any()


def test_plan_of_four_students_stores_no_category(school_logs):
    assert b"North" not in fit_plan(school_logs.subset(np.arange(4))).to_bytes()


def test_plan_stores_the_feature_specification_of_the_logs(school_logs):
    plan = fit_plan(replace(school_logs, feature_specification='{"version": 1}'))
    assert Plan.from_bytes(plan.to_bytes()).feature_specification == '{"version": 1}'
