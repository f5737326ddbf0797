"""Whole semesters in the simulator, against its ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from its_env import ACTIONS, PROBLEMS
from planner_plugin import EduPlanner, Tutor, read_logs
from planner_plugin.review import review
from planner_plugin.serving.export import export_logs
from planner_plugin.serving.http.app import create_app
from planner_plugin.serving.http.server import serve_in_background
from planner_plugin.serving.storage.records import Assignment
from simulations.closed_loop import CANDIDATES, roll_out_over_http
from simulations.semester import enroll_cohort, simulate

pytestmark = pytest.mark.slow

MASKED_STEP, OVERRIDDEN_STEP = 3, 5


def fit_plan(policy, baseline):
    """Fit a plan, then make it select `policy` for everyone."""
    plan = EduPlanner(CANDIDATES, baseline=baseline).fit(simulate(100, seed=0))
    findings = plan.findings.model_dump()
    for subgroup in findings["subgroups"]:
        subgroup["policy"] = policy
    nodes = [findings["rule"]]
    for node in nodes:
        if "policy" in node:
            node["policy"] = policy
        else:
            nodes += [node["if_true"], node["if_false"]]
    return replace(plan, findings=type(plan.findings).model_validate(findings))


def compute_true_value(policy, has_controls):
    """Return the mean NLG of a candidate, simulated without the service."""
    cohort, rng = enroll_cohort(4000, "default", seed=7), np.random.default_rng(0)
    for step in range(len(PROBLEMS)):
        actions = rng.choice(ACTIONS if policy == "expert" else [policy], 4000).astype(object)
        if has_controls and step == MASKED_STEP:
            actions[:] = "PS"
        if has_controls and step == OVERRIDDEN_STEP:
            actions[actions == "CPS"] = "WE"
        cohort.teach(list(map(ACTIONS.index, actions)))
    return cohort.compute_expected_gain().mean()


def test_guardrail_stops_harmful_plan_over_http(tmp_path):
    values = {name: compute_true_value(name, has_controls=False) for name in CANDIDATES}
    worst, best = min(values, key=values.get), max(values, key=values.get)
    with (
        Tutor(fit_plan(worst, best), tmp_path / "db", holdback=0.5) as tutor,
        serve_in_background(create_app(tutor)) as url,
    ):
        for wave in range(20):
            students = [f"{wave}-{index}" for index in range(25)]
            roll_out_over_http(enroll_cohort(25, "default", seed=wave), students, url)
            if controls := tutor.store.list_controls():
                break
        roll_out_over_http(enroll_cohort(10, "default", seed=99), list("abcdefghij"), url)
        later = [a for a in tutor.store.read_entries(Assignment) if a.student.isalpha()]
    assert [(control.target, control.reason[:9]) for control in controls] == [(worst, "Guardrail")]
    assert {(each.policy, each.propensity) for each in later} == {(best, 1)}


def test_fit_and_review_of_export_with_controls_match_truth(tmp_path):
    plan, cohort = fit_plan("CPS", "expert"), enroll_cohort(480, "default", seed=1)
    students = list(map(str, range(480)))
    with Tutor(plan, tmp_path / "db", holdback=0.5) as tutor:
        for index, observation in enumerate(cohort.observe()):
            if index == 420:
                tutor.pause()
            tutor.start(students[index], observation, cluster=f"class {index // 3}")
        tutor.resume()
        for step in range(len(PROBLEMS)):
            actions, available = [], ["PS"] if step == MASKED_STEP else None
            for student, observation in zip(students, cohort.observe(), strict=True):
                action = tutor.act(student, step, observation, available_actions=available).action
                if step == OVERRIDDEN_STEP and action == "CPS":
                    tutor.record(student, step, action=(action := "WE"), override=True)
                actions.append(ACTIONS.index(action))
            rewards = cohort.teach(actions)
        tutor.guardrail.check_if_due = lambda: None  # The first revisions are wrong on purpose.
        for student, reward in zip(students, rewards, strict=True):
            tutor.act(student, 0, reward=reward / 2)
            tutor.finish(student, -reward)
            tutor.finish(student, reward / 2, revision=1)
        export_logs(tutor.store, path := tmp_path / "log.parquet")

    values = {name: compute_true_value(name, has_controls=True) for name in CANDIDATES}
    logs = read_logs(path)
    assert logs.mean_return == pytest.approx(rewards.mean())
    observed = review(plan, read_logs(path, assignments_only=True)).observed
    fitted = EduPlanner({n: CANDIDATES[n] for n in ("expert", "CPS")}, "expert", personalise=False)
    for gain in (observed, fitted.fit(logs).findings.subgroups[0].gains["CPS"]):
        standard_error = (gain.high - gain.low) / (2 * 1.96)
        assert standard_error < 0.025
        assert gain.gain == pytest.approx(values["CPS"] - values["expert"], abs=3 * standard_error)
