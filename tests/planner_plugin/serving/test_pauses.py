import time
from collections import Counter
from types import SimpleNamespace

import pytest

from planner_plugin.serving import pauses
from planner_plugin.serving.storage.records import Assignment
from planner_plugin.serving.tutor import Tutor

LOW_PRETEST, HIGH_PRETEST = {"pretest": 0.1, "hints": 3}, {"pretest": 0.9, "hints": 3}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["even", "even", "even"]),
        (["--policy", "novice"], ["even", "even", "adept"]),
        (["--student", "a"], ["even", "novice", "adept"]),
    ],
)
def test_pause_reaches_another_instance_in_mid_course(
    plan, db, run_cli, monkeypatch, options, expected
):
    clock = SimpleNamespace(offset=0, monotonic=lambda: time.monotonic() + clock.offset)
    monkeypatch.setattr(pauses, "time", clock)
    observations = {"a": LOW_PRETEST, "b": LOW_PRETEST, "c": HIGH_PRETEST}
    with Tutor(plan, db) as tutor:

        def list_policies(step):
            clock.offset += 2
            flags = [tutor.start(*item).policy for item in observations.items()]
            # A client echoes the policy that it got at the start.
            steps = [
                tutor.act(a.student, step, LOW_PRETEST, applied_policy=a.policy)
                for a in tutor.store.read_entries(Assignment)
            ]
            assert [s.applied_policy for s in steps] == flags
            assert [s.propensity for s in steps] == [0.5 if p == "even" else 1 for p in flags]
            return flags

        assert list_policies(0) == ["novice", "novice", "adept"]
        run_cli("pause", "--db", db, *options)
        assert list_policies(1) == expected
        assert tutor.act("a", 0).applied_policy == "novice"  # A retry keeps its answer.
        run_cli("resume", "--db", db, *options)
        assert list_policies(2) == ["novice", "novice", "adept"]


def test_propensities_match_frequencies_with_holdback_and_pause(plan, tmp_path):
    with Tutor(plan, tmp_path / "db", explore=0.6, holdback=0.25) as tutor:
        tutor.pause(policy="adept")
        proposals = [tutor.propose(f"s{index}", LOW_PRETEST) for index in range(3000)]
        paused = {tutor.propose(f"s{index}", HIGH_PRETEST) for index in range(50)}
    counts = Counter((proposal.policy, round(proposal.propensity, 9)) for proposal in proposals)
    assert set(counts) == {("novice", 0.45), ("even", 0.55)}  # 0.45 = 0.75 * (0.4 + 0.6 / 3)
    assert counts["novice", 0.45] / 3000 == pytest.approx(0.45, abs=0.025)
    assert {(each.policy, each.propensity) for each in paused} == {("even", 1)}


def test_pause_and_resume_reject_targets_that_match_nothing(tutor, run_cli):
    db = ("--db", tutor.store.file)
    for name in ("novcie", "even"):
        assert "adept, logged, novice" in run_cli("pause", *db, "--policy", name, code=2).stderr
    assert "not both" in run_cli("pause", *db, "--policy=adept", "--student=a", code=2).stderr
    assert "has enrolled yet" in run_cli("pause", *db, "--student", "a").stdout
    assert "student 'a'" in run_cli("resume", *db, code=2).stderr
    run_cli("pause", *db)
    assert "Still paused: student 'a'" in run_cli("resume", *db).stdout
