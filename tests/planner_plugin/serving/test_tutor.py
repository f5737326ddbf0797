import sqlite3
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from planner_plugin.serving.storage.records import (
    Assignment,
    Conflict,
    NotEnrolled,
    Step,
    StoreError,
)
from planner_plugin.serving.storage.schema import TABLES
from planner_plugin.serving.storage.store import Store
from planner_plugin.serving.tutor import Tutor
from policies import Always

LOW_PRETEST, HIGH_PRETEST = {"pretest": 0.1, "hints": 3}, {"pretest": 0.9, "hints": 3}


def prefer_examples(observations):
    return np.tile([0.8, 0.2], (len(observations), 1))


def select_problems(observations):
    return np.tile([0.0, 1.0], (len(observations), 1))


def test_start_keeps_assignment_within_course(plan, db):
    with Tutor(plan, db) as tutor:
        assignment = tutor.start("007", LOW_PRETEST)
        assert (assignment.policy, assignment.subgroup, assignment.propensity) == (
            "novice",
            "K1",
            1,
        )
        assert tutor.start("007", HIGH_PRETEST) == assignment
        assert tutor.start("007", HIGH_PRETEST, course="retake").policy == "adept"
        assert tutor.start("7", HIGH_PRETEST).policy == "adept"


def test_act_uses_policy_of_original_plan(make_plan, db):
    with Tutor(make_plan(), db) as tutor:
        original = tutor.start("old", LOW_PRETEST)
    with Tutor(make_plan(novice=Always("PS")), db) as tutor:
        assert tutor.start("old", LOW_PRETEST) == original
        assert tutor.start("new", LOW_PRETEST).policy == original.policy
        assert tutor.act("old", 0, LOW_PRETEST).action == "WE"
        assert tutor.act("new", 0, LOW_PRETEST).action == "PS"


def test_tutor_restores_functions_by_hash(make_plan, tmp_path):
    db, changed_plan = tmp_path / "tutor.db", make_plan(novice=select_problems)
    with Tutor(make_plan(novice=prefer_examples), db) as tutor:
        tutor.start("old", LOW_PRETEST)
    with (
        Tutor(changed_plan, db) as tutor,
        pytest.raises(ValueError, match="'novice' cannot be run"),
    ):
        assert tutor.list_missing_functions() == ["novice"]
        tutor.act("old", 0, LOW_PRETEST)
    with Tutor(changed_plan, db, retired=[prefer_examples]) as tutor:
        assert tutor.list_missing_functions() == []
        assert tutor.act("old", 0, LOW_PRETEST).probabilities == [0.8, 0.2]
    with Tutor(make_plan(renamed=prefer_examples), db) as tutor:
        assert tutor.act("old", 1, LOW_PRETEST).probabilities == [0.8, 0.2]


def test_concurrent_tutors_agree_on_assignments(make_plan, db, serve):
    plans = [make_plan(), make_plan(("adept", "novice"))]
    if isinstance(db, Path):
        Store(db).close()  # Only PostgreSQL can be set up by two at once.
    with ThreadPoolExecutor(16) as pool:
        tutors = list(pool.map(lambda plan: Tutor(plan, db), plans))
        clients = [serve(tutor) for tutor in tutors]

        def run_episode(call):
            client, student = clients[call % 2], f"s{call // 4}"
            flag = client.post(
                "/ofrep/v1/evaluate/flags/pedagogical-policy",
                json={"context": {"targetingKey": student, **LOW_PRETEST}},
            )
            step = {"student": student, "step": 0, "observation": LOW_PRETEST}
            action = client.post("/v1/actions", json=step)
            return student, flag.json()["value"], action.json()["action"]

        responses = set(pool.map(run_episode, range(160)))
    assert len(responses) == 40
    assert {response[1:] for response in responses} <= {("novice", "WE"), ("adept", "PS")}
    assignments, steps = map(tutors[0].store.read_entries, (Assignment, Step))
    assert {(a.student, a.policy) for a in assignments} == {response[:2] for response in responses}
    assert len(steps) == 40
    for tutor in tutors:
        tutor.store.close()


@settings(suppress_health_check=list(HealthCheck), max_examples=20)
@given(
    st.lists(
        st.lists(
            st.tuples(
                st.sampled_from(["a", "A", "é'"]), st.sampled_from(["", "a"]), st.floats(0, 1)
            ),
            min_size=1,
        )
    )
)
def test_store_add_keeps_first_write_for_any_batching(plan, batches):
    expected = {}
    with tempfile.TemporaryDirectory() as directory, Tutor(plan, Path(directory, "db")) as tutor:
        for batch in batches:
            proposals = [tutor.propose(s, [x, 3], course=course) for s, course, x in batch]
            first_writes = [expected.setdefault((p.student, p.course), p) for p in proposals]
            assert tutor.store.add_entries(proposals) == first_writes


def test_tutor_steps_and_outcomes_are_idempotent(plan, db):
    with Tutor(plan, db) as tutor:
        tutor.start("s", {})
        steps = [tutor.act("s", step, LOW_PRETEST) for step in range(20)]
        recorded, outcome = tutor.record("s", 20, LOW_PRETEST, "WE", 0.3), tutor.finish("s", 0.1)
    assert {(step.action, step.propensity) for step in steps} == {("WE", 0.5), ("PS", 0.5)}
    with Tutor(plan, db, seed=1) as tutor:
        assert [tutor.act("s", step, HIGH_PRETEST) for step in range(20)] == steps
        assert tutor.record("s", 20, LOW_PRETEST, "WE", 0.3) == recorded
        assert tutor.finish("s", 0.1) == outcome
        with pytest.raises(Conflict):
            tutor.record("s", 20, LOW_PRETEST, "PS", 0.7)
        with pytest.raises(Conflict):
            tutor.finish("s", 0.2)
        with pytest.raises(NotEnrolled):
            tutor.finish("s", 0.1, course="another")


def test_tutor_propensities_match_frequencies(make_plan, tmp_path):
    with Tutor(make_plan(novice=prefer_examples), tmp_path / "db", explore=0.3) as tutor:
        proposals = [tutor.propose(f"s{index}", LOW_PRETEST) for index in range(6000)]
        cold_start_policies = {
            tutor.propose(f"s{index}", {"pretest": 0.1}).policy for index in range(100)
        }
        tutor.start("s", LOW_PRETEST)
        steps = [tutor.act("s", step, LOW_PRETEST, applied_policy="novice") for step in range(400)]
    counts = Counter((proposal.policy, round(proposal.propensity, 9)) for proposal in proposals)
    assert set(counts) == {("novice", 0.8), ("adept", 0.1), ("even", 0.1)}
    for (_, propensity), count in counts.items():
        assert count / len(proposals) == pytest.approx(propensity, abs=0.016)
    assert cold_start_policies == {"even"}
    assert np.mean([step.action == "WE" for step in steps]) == pytest.approx(0.8, abs=0.06)


def test_act_rejects_non_runnable_policy(make_plan, tmp_path):
    with Tutor(make_plan(("logged", "adept"), "logged"), tmp_path / "db") as tutor:
        assert tutor.start("s", LOW_PRETEST).policy == "logged"
        with pytest.raises(ValueError, match="'logged' cannot be run"):
            tutor.act("s", 0, LOW_PRETEST)
        assert tutor.record("s", 0, LOW_PRETEST, "PS", {"WE": 0.25, "PS": 0.75}).propensity == 0.75


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tutor: tutor.start(7, LOW_PRETEST), "student"),
        (lambda tutor: tutor.start("s ", LOW_PRETEST), "student"),
        (lambda tutor: tutor.start("t", LOW_PRETEST, course="a\0"), "course"),
        (lambda tutor: tutor.act("s", -1, LOW_PRETEST), "step"),
        (lambda tutor: tutor.act("s", 0, LOW_PRETEST, applied_policy="other"), "other"),
        (lambda tutor: tutor.record("s", 0, LOW_PRETEST, "CPS", 1), "CPS"),
        (lambda tutor: tutor.record("s", 0, LOW_PRETEST, "WE", 0), "outside"),
        (lambda tutor: tutor.record("s", 0, LOW_PRETEST, "WE", {"WE": 0.5}), "add up"),
        (lambda tutor: tutor.finish("s", np.nan), "reward"),
        (lambda tutor: tutor.finish("s", 1, revision=-1), "revision"),
        (lambda tutor: tutor.start("t", LOW_PRETEST, cluster=""), "cluster"),
        (lambda tutor: tutor.start("t", events=[]), "prepare"),
        (lambda tutor: tutor.act("s", 0), "lacks pretest"),
        (lambda tutor: tutor.act("s", 0, {"features": LOW_PRETEST}), "lacks pretest.*features"),
        (lambda tutor: tutor.act("s", 0, {"pretest": 0.1, "hnts": 3}), "lacks hints.*hnts"),
        (lambda tutor: tutor.act("s", 0, LOW_PRETEST, reward=np.inf), "reward"),
        (lambda tutor: tutor.act("s", 0, LOW_PRETEST, available_actions=[]), "one or more"),
        (lambda tutor: tutor.act("s", 0, LOW_PRETEST, available_actions=["we"]), "not among"),
        (lambda tutor: tutor.record("s", 0, LOW_PRETEST, "WE"), "propensity"),
        (lambda tutor: tutor.record("s", 0, LOW_PRETEST, "CPS", override=True), "CPS"),
        (
            lambda tutor: tutor.record("s", 0, LOW_PRETEST, "WE", 1, available_actions=["PS"]),
            "masking",
        ),
    ],
)
def test_tutor_rejects_invalid_input_without_recording(tutor, call, message):
    enrolled = tutor.start("s", LOW_PRETEST)
    with pytest.raises(ValueError, match=message):
        call(tutor)
    assert list(map(tutor.store.read_entries, TABLES)) == [[enrolled], [], [], [], []]


def test_erase_removes_student_from_every_course(plan, db, run_cli):
    with Tutor(plan, db) as tutor:
        for student, course in [("gone", ""), ("gone", "retake"), ("kept", "")]:
            tutor.start(student, LOW_PRETEST, course=course)
            tutor.record(student, 0, LOW_PRETEST, "PS", course=course, override=True, reward=1)
            tutor.finish(student, 1, course=course)
        tutor.pause(student="gone")
        assert "2 courses" in run_cli("erase", "gone", "--db", db).stdout
        for entry_type in TABLES:
            assert [entry.student for entry in tutor.store.read_entries(entry_type)] == ["kept"]
        assert tutor.store.list_controls() == []
    assert "no record" in run_cli("erase", "gone", "--db", db, code=2).stderr


def test_erase_removes_bytes_from_open_database(tutor, tmp_path, run_cli):
    def find_student_bytes():
        content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        return b"student-77-" in content, np.float32([0.123456, 3]).tobytes() in content

    for index in range(150):
        tutor.start(f"student-{index}-", [0.123456 if index == 77 else 0.5, 3])
        tutor.act(f"student-{index}-", 0, LOW_PRETEST)
    assert find_student_bytes() == (True, True)
    run_cli("erase", "student-77-", "--db", tmp_path / "tutor.db")
    assert find_student_bytes() == (False, False)


def test_store_rejects_newer_schema_version(tutor):
    with closing(sqlite3.connect(tutor.store.file)) as connection, connection:
        connection.execute("UPDATE eduplanner_schema SET version = 3")
    with pytest.raises(StoreError, match="schema version 3"):
        Store(tutor.store.file)


@pytest.mark.parametrize("url", ["sqlite://", ":memory:", "mysql://me:secret@db/x", "://secret"])
def test_store_rejects_unsupported_url_without_leaking_password(url):
    with pytest.raises(ValueError, match="Give a file") as error:
        Store(url)
    assert "secret" not in str(error.value)


def test_store_rejects_old_sqlite_before_creating_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(StoreError, match=r"requires SQLite 3\.35 or later.*3\.34\.1"):
        Store(tmp_path / "store.db")
    assert list(tmp_path.iterdir()) == []

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 0))
    Store(tmp_path / "store.db").close()


def test_new_semester_starts_new_episode(make_plan, db):
    with Tutor(make_plan(), db, semester="autumn") as tutor:
        for student in ("returning", "graded late"):
            tutor.start(student, LOW_PRETEST)
            tutor.act(student, 0, LOW_PRETEST)
    with Tutor(make_plan(), db, semester="spring") as tutor:
        with pytest.raises(NotEnrolled):
            tutor.act("returning", 0, HIGH_PRETEST)
        assert tutor.start("returning", HIGH_PRETEST).policy == "adept"
        assert tutor.act("returning", 0, HIGH_PRETEST).action == "PS"
        assert tutor.finish("returning", 1).term == "spring"
        assert tutor.finish("graded late", 1).term == "autumn"
    with Tutor(make_plan(("even", "even")), db) as tutor:  # A restart without the semester.
        assert tutor.start("returning", LOW_PRETEST).policy == "adept"


def test_new_step_after_outcome_conflicts(plan, db):
    with Tutor(plan, db) as tutor:
        tutor.start("s", LOW_PRETEST)
        step = tutor.act("s", 0, LOW_PRETEST)
        tutor.finish("s", 1)
        with pytest.raises(Conflict, match="follows"):
            tutor.act("s", 1, LOW_PRETEST)
        assert tutor.store.read_entries(Step) == [step] == [tutor.act("s", 0, reward=0.5)]


def test_cluster_shares_one_draw(plan, tmp_path):
    with Tutor(plan, tmp_path / "db", explore=0.3, holdback=0.5) as tutor:
        draws = {
            (a.cluster, a.policy)
            for index in range(1200)
            for a in [tutor.propose(f"s{index}", LOW_PRETEST, cluster=f"class {index % 400}")]
        }
    assert len(draws) == 400
    assert Counter(policy for _, policy in draws)["novice"] == pytest.approx(160, abs=25)


def test_act_renormalizes_over_available_actions(make_plan, tmp_path):
    with Tutor(make_plan(novice=prefer_examples), tmp_path / "db") as tutor:
        for student, observation, action in [("a", LOW_PRETEST, "PS"), ("b", HIGH_PRETEST, "WE")]:
            tutor.start(student, observation)
            step = tutor.act(student, 0, observation, available_actions=[action])
            assert (step.action, step.propensity, sum(step.probabilities)) == (action, 1, 1)


def test_override_and_step_reward_keep_first_write(tutor):
    tutor.start("s", LOW_PRETEST)
    step = tutor.act("s", 0, LOW_PRETEST)
    for _ in range(2):
        assert tutor.record("s", 0, action="PS", override=True, reward=0.5) == step
    with pytest.raises(Conflict, match="another override"):
        tutor.record("s", 0, action="WE", override=True)
    with pytest.raises(Conflict, match="another reward"):
        tutor.act("s", 0, reward=0.25)
