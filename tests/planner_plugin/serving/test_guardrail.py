from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.serving.storage.records import Outcome, Step
from planner_plugin.serving.tutor import Tutor

LONG_AGO = "2000-01-01T00:00:00.000+00:00"


def enroll_students(tutor, effects, dropout_rates=None, prefix="s", **fields):
    """Store 240 episodes, with additive `effects` and `dropout_rates` by policy."""
    rng = np.random.default_rng(0)
    proposals = [tutor.propose(f"{prefix}{i}", [(0.1, 0.9)[i % 2], 3]) for i in range(240)]
    assignments = tutor.store.add_entries([replace(proposal, **fields) for proposal in proposals])
    outcomes = [
        Outcome(
            **a.episode_key,
            reward=rng.normal(effects.get(a.policy, 0), 0.2),
            applied_policy=None,
            revision=0,
        )
        for a in assignments
        if rng.random() >= (dropout_rates or {}).get(a.policy, 0)
    ]
    tutor.store.add_entries(outcomes)
    return assignments


@pytest.mark.parametrize("minimize", [False, True])
def test_guardrail_pauses_only_the_harmful_policy(plan, db, run_cli, minimize):
    plan = replace(plan, findings=plan.findings.model_copy(update={"minimize": minimize}))
    sign = -1 if minimize else 1
    with Tutor(plan, db, holdback=0.5) as tutor:
        enroll_students(tutor, {"novice": -0.6 * sign, "adept": 0.05 * sign})
        assert tutor.start("s0", [0.1, 3]).policy == "even"
        assert tutor.guardrail.check_trials() == []
    status = run_cli("status", "--db", db, "--json").json
    [pause], [plan_status] = status["pauses"], status["plans"]
    assert pause["target"] == "novice" and "Guardrail: in K1, the gain" in pause["reason"]
    for comparison, truth in zip(plan_status["subgroups"], [-0.6, 0.05], strict=True):
        assert comparison["gain"]["low"] < truth < comparison["gain"]["high"] < truth + 0.3
    assert (plan_status["students"], plan_status["finished"]) == (240, 240)
    assert "policy 'novice'. Guardrail" in run_cli("status", "--db", db).stdout


def test_resume_restarts_the_evidence(plan, tmp_path):
    with Tutor(plan, tmp_path / "db", holdback=0.5) as tutor:
        enroll_students(tutor, {"novice": -0.5})
        assert len(tutor.guardrail.check_trials()) == 1
        tutor.resume(policy="novice")
        assert tutor.guardrail.check_trials() == []
        enroll_students(tutor, {"novice": -0.5}, prefix="later")
        assert [pause.target for pause in tutor.guardrail.check_trials()] == ["novice"]


@pytest.mark.parametrize("state", ["inactive", "recently enrolled", "recently active"])
def test_guardrail_counts_only_inactive_students_as_dropouts(plan, db, state):
    with Tutor(plan, db, holdback=0.5) as tutor:
        fields = {} if state == "recently enrolled" else {"recorded_at": LONG_AGO}
        assignments = enroll_students(tutor, {}, {"adept": 0.6}, **fields)
        if state == "recently active":
            step = {"step": 0, "action": "PS", "propensity": 1, "applied_policy": "adept"}
            step |= {"probabilities": None, "action_mask": None, "observation": b"", "verbatim": ""}
            tutor.store.add_entries([Step(**a.episode_key, **step) for a in assignments])
        reasons = {pause.target: pause.reason for pause in tutor.guardrail.check_trials()}
    assert list(reasons) == (["adept"] if state == "inactive" else [])
    assert all("extra dropout" in reason for reason in reasons.values())


def test_status_describes_a_semester_without_randomization(tutor, run_cli):
    assert "No student has enrolled" in run_cli("status", "--db", tutor.store.file).stdout
    tutor.start("cold", {})
    tutor.start("warm", [0.1, 3])
    stdout = run_cli("status", "--db", tutor.store.file).stdout
    assert "50.0% cold starts" in stdout and "no guardrail" in stdout
