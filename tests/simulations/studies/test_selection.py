import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from its_env import load_classroom
from planner_plugin.findings import Gain, Subgroup
from simulations.studies.selection.aipw import estimate_aipw_gain
from simulations.studies.selection.designs import PUBLISHED_DESIGNS
from simulations.studies.selection.scenarios import OneStepScenario, TrialScenario
from simulations.studies.selection.scoring import Scorer
from simulations.studies.selection.study import Study
from simulations.studies.selection.suites import build_suite
from simulations.truth import Truth

VALUES = {"expert": [0, 0, 0, 0.1], "a": [0.3, 0.1, 0.2, -0.1], "b": [0, 0, 0, 0.5]}
TRUTH = Truth(None, np.array([*"xxxy"]), {name: np.array(v) for name, v in VALUES.items()})


def build_plan(overall, policies):
    """Return a plan for `TRUTH` whose subgroups are the types, and every interval [0.1, 0.3]."""
    interval = Gain(gain=0.2, low=0.1, high=0.3)
    subgroups = {
        name: Subgroup.model_construct(
            name=name, policy=policy, gains=dict.fromkeys(VALUES, interval), **dict(interval)
        )
        for name, policy in zip("xy", policies, strict=True)
    }
    decisions = [SimpleNamespace(subgroup=n, policy=subgroups[n].policy) for n in TRUTH.types]
    single = SimpleNamespace(policy="expert", claimed=False)
    findings = SimpleNamespace(plan=overall, best_single=single, subgroups=subgroups.values())
    return SimpleNamespace(findings=findings, select_all=lambda observations: decisions)


def test_scorer_regret_and_harm_match_hand_calculation():
    scorer = Scorer(TRUTH, ("expert",))

    assert scorer.oracle_gain == pytest.approx(0.75 * 0.2 + 0.25 * 0.4)
    assert scorer.score_assignments("a") == pytest.approx({"regret": 0.15, "harmed": 0.5})
    assert scorer.score_assignments(np.array([*"aaab"]))["regret"] == pytest.approx(0)


def test_scorer_applies_weights_and_unit():
    scorer = Scorer(TRUTH, ("expert",), unit=0.1, weights=np.array([1, 0, 0, 1]))
    assert scorer.score_assignments("a")["regret"] == pytest.approx(0.5 * 0.6 / 0.1)


def test_score_plan_counts_each_interval():
    plan = build_plan(Gain(gain=0.1, low=0.05, high=0.15), "aa")
    expected = {
        **{"plan_covered": 1, "plan_intervals": 1, "half_width": 0.05},
        **{"subgroups_covered": 1, "subgroups_intervals": 2},  # True gains: 0.2 and -0.2.
        **{"rejected_covered": 0, "rejected_intervals": 2},  # True gains: 0 and 0.4.
        **{"claimed": True, "false_claim": True, "personalized": False},
        **{"regret": 0.15, "harmed": 0.5},
    }
    assert Scorer(TRUTH, ("expert",)).score_plan(plan) == pytest.approx(expected)


def test_score_plan_excludes_unchanged_plan_from_coverage():
    plan = build_plan(Gain(gain=0, low=0, high=0), ["expert", "expert"])
    metrics = Scorer(TRUTH, ("expert",)).score_plan(plan)
    assert metrics["plan_intervals"] == metrics["subgroups_intervals"] == 0
    assert (metrics["rejected_covered"], metrics["rejected_intervals"]) == (1, 4)


@pytest.mark.parametrize(
    ("name", "expected_gain"),
    [
        ("nie-wager-a", 1 / 12),  # E max(U + V - 1, 0) / 2.
        ("nie-wager-c", 1),
        ("athey-wager-jump", 1 / 4),
        ("zhou-athey-wager", 3 * np.pi / 4 * 0.35 + 0.5 * (0.61 - np.pi / 4 * 0.35)),
    ],
)
def test_design_oracle_gain_over_first_action_matches_closed_form(name, expected_gain):
    means = PUBLISHED_DESIGNS[name](100_000, np.random.default_rng(0)).means
    assert (means.max(axis=1) - means[:, 0]).mean() == pytest.approx(expected_gain, rel=0.02)


def test_aipw_removes_confounding_with_nearly_efficient_width():
    scenario = OneStepScenario(PUBLISHED_DESIGNS["nie-wager-c"])
    _, experiment = scenario.simulate_history({}, 3000, seed=0)

    gain, half_width = estimate_aipw_gain(experiment, np.full(3000, "a1"), "a0")

    # The efficiency bound is E[1 / e + 1 / (1 - e)] = 2 + 2 E exp(X_2 + X_3) = 2 + 2 exp(1).
    assert half_width == pytest.approx(1.96 * np.sqrt((2 + 2 * np.e) / 3000), rel=0.25)
    assert gain == pytest.approx(1, abs=1.5 * half_width)


def test_trial_scenario_logged_value_matches_mean_outcome():
    scenario = TrialScenario(load_classroom("one-for-all"), "logged")
    policies = scenario.build_candidates(0)
    _, experiment = scenario.simulate_history(policies, 1000, seed=0)
    values = scenario.build_scorer(policies, 1000, seed=0).truth.values

    assert values["logged"].mean() == pytest.approx(experiment.outcomes.mean(), abs=0.015)
    for arm, name in enumerate(experiment.arm_names):
        mask = experiment.arms == arm
        assert experiment.outcomes[mask].mean() == pytest.approx(
            values[name][mask].mean(), abs=0.02
        )


@pytest.mark.parametrize("name", ["threshold", "conjunction", "crossover", "sequence"])
def test_rule_classroom_has_no_good_single_policy(name):
    scenario = build_suite("rules").scenarios[name]
    scorer = scenario.build_scorer(scenario.build_candidates(0), 500, seed=0)
    assert 0.07 < scorer.score_assignments(scorer.best_single)["regret"] < 0.14


def test_no_effect_classroom_gives_every_policy_the_same_value():
    scenario = build_suite("null-multi-step").scenarios["no-effect"]
    scorer = scenario.build_scorer(scenario.build_candidates(0), 50, seed=0)
    assert not np.any(list(scorer.gains.values()))


def test_build_suite_lists_valid_names_for_unknown_name():
    with pytest.raises(ValueError, match=r"no suite 'rule'.*classrooms, rules"):
        build_suite("rule")


def test_study_writes_tables_and_curves(tmp_path):
    study = Study(1, 1, (150,), ("classrooms",), ("one-for-all",), True, test_student_count=200)
    regret = study.run(tmp_path, jobs=1).tables["Regret in NLG, with fixed actions"]

    assert [row[1] for row in regret.rows] == ["1,148", "150"]
    means = dict(zip(regret.headers, regret.rows[0], strict=True))
    assert means["truly best single"].value == pytest.approx(0, abs=1e-9)
    assert means["auto"].value < means["baseline"].value
    assert means["population FQE"].value < means["baseline"].value
    assert json.loads((tmp_path / "results.json").read_text())["settings"]["histories"] == 1
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_quick_study_beats_best_single_policy_on_published_designs(run_cli, tmp_path):
    options = ["--quick", "--json", "--suite", "published", "--suite", "trials", "--jobs", "1"]
    tables = run_cli("study", "selection", *options, "--out", tmp_path).json["tables"]

    def get_last_row(title):
        return dict(zip(tables[title]["headers"], tables[title]["rows"][-1], strict=True))

    regret = get_last_row("Regret in % of the outcome's SD, on published designs")
    assert regret["auto"]["value"] < regret["truly best single"]["value"] / 2
    for description in ("on published designs", "in whole-policy trials"):
        intervals = get_last_row(f"Coverage and claims of auto, {description}")
        assert 0.8 < intervals["Width / AIPW's"]["value"] < 1.3


@pytest.mark.slow
def test_shuffled_outcomes_of_real_children_seldom_give_a_claim(shared, repository, monkeypatch):
    specs = ["own=columns:logged_", "even=uniform", "hint=always:hint"]
    monkeypatch.setattr("sys.argv", ["placebo.py", str(shared / "data/smartprimer.csv"), *specs])
    assert runpy.run_path(str(repository / "examples/placebo.py"))["claims"].max() <= 5
