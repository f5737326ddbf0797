import csv

import duckdb
import numpy as np
import pytest

from planner_plugin import read_logs
from planner_plugin.review import review
from planner_plugin.serving.export import batches, export_logs, exporter, writer
from planner_plugin.serving.tutor import Tutor
from policies import Columns
from simulations.closed_loop import ClosedLoopSettings, run_closed_loop

LOW_PRETEST = {"pretest": 0.125, "hints": 3}
SCHOOLS = {"school": ("north", "south")}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_logs_round_trips_records(make_plan, db, tmp_path, suffix):
    plan = make_plan(categories=SCHOOLS, box=Columns("box_"))
    north = LOW_PRETEST | {
        "school": "North",
        "box_WE": 0.75,
        "box_PS": 0.25,
        "email": "a@example.org",
    }
    with Tutor(plan, db, semester="autumn") as tutor:
        for student, course in [("007", ""), ("007", "retake"), ("=1+1", ""), ("silent", "")]:
            tutor.start(student, north, course=course)
        tutor.act("007", 1, north | {"hints": None, "school": "new"})
        with pytest.raises(ValueError, match="box_WE is 'oops'"):
            tutor.act("007", 0, north | {"box_WE": "oops"})
        tutor.act("007", 0, north)
        tutor.finish("007", 0.5)
        tutor.record("007", 0, north, "PS", 0.25, course="retake", applied_policy="own")
        tutor.finish("007", -0.25, course="retake")
        tutor.act("=1+1", 5, north)
        tutor.finish("silent", 1)
        summary = export_logs(tutor.store, path := tmp_path / f"log.{suffix}")
    assert list(vars(summary).values()) == [4, 4, 1, 1, 1, 1, 0]
    assert b"example.org" not in path.read_bytes()

    logs = read_logs(path, actions=plan.actions, policy_columns=["box_"])
    assert logs.students.tolist() == ["007", "007", "=1+1"]
    assert logs.features == ("pretest", "hints", "school=new", "school=north")
    np.testing.assert_equal(logs.observations[:2], [[0.125, 3, 0, 1], [0.125, np.nan, 1, 0]])
    assert logs.taken.tolist() == [0, 0, 1, 0]
    assert logs.propensities.tolist() == [1, 1, 0.25, 1]
    assert logs.columns["box_WE"].tolist() == [0.75] * 4
    assert logs.returns()[logs.weights > 0].tolist() == [0.5, -0.25]
    assert (set(logs.assigned_policies), set(logs.semesters)) == ({"novice"}, {"autumn"})
    assert (set(logs.plans), logs.applied_policies[1]) == ({plan.sha256}, "own")


def test_export_logs_round_trips_special_ids_and_values(tutor, tmp_path):
    students = ["NA", "null", ".", "1e3", "a b", 'a,"b";', "'=x", "é", "#1", "student", "Total"]
    for student in students:
        tutor.start(student, LOW_PRETEST)
        tutor.act(student, 0, [0.125, np.inf if student == "NA" else 3])
        tutor.finish(student, len(student))
    export_logs(tutor.store, tmp_path / "log.csv")
    logs = read_logs(tmp_path / "log.csv")
    assert dict(zip(logs.students, logs.returns(), strict=True)) == {s: len(s) for s in students}
    assert np.isnan(logs.observations).sum() == 1


def test_export_logs_escapes_formulas_in_csv(make_plan, db, tmp_path):
    with Tutor(make_plan(categories=SCHOOLS), db) as tutor:
        tutor.start("=1+1", LOW_PRETEST, course="@a")
        observation = LOW_PRETEST | {"school": '+"b",c'}
        tutor.record("=1+1", 0, observation, "PS", 0.5, course="@a", applied_policy="-d")
        export_logs(tutor.store, path := tmp_path / "log.csv")
    (row,) = csv.DictReader(path.read_text().splitlines())
    cells = [row[name] for name in ("student", "course", "school", "applied_policy")]
    assert cells == ["'=1+1", "'@a", '\'+"b",c', "'-d"]


@pytest.mark.parametrize("name", ["\u200b", "\ufeffs1", "Jose\u0301"])
def test_start_rejects_unnormalized_names(tutor, name):
    with pytest.raises(ValueError, match="NFC"):
        tutor.start(name, LOW_PRETEST)
    with pytest.raises(ValueError, match="NFC"):
        tutor.start("s1", LOW_PRETEST, course=name)


def test_export_logs_bounds_oversized_values(make_plan, tmp_path):
    with Tutor(make_plan(categories=SCHOOLS), tmp_path / "db") as tutor:
        tutor.start("a", LOW_PRETEST)
        tutor.act("a", 0, LOW_PRETEST | {"school": "north"})
        tutor.act("a", 1, LOW_PRETEST | {"hints": 1e35, "school": "x" * 200_000})
        with pytest.raises(ValueError, match="The reward is 1e"):
            tutor.finish("a", 1e300)
        tutor.finish("a", 1)
        export_logs(tutor.store, tmp_path / "log.csv")
    logs = read_logs(tmp_path / "log.csv")
    assert logs.categories["school"] == ("north", "x" * 1000)
    np.testing.assert_equal(logs.observations[:, 1], [3, np.nan])


def test_read_logs_scores_preserve_exported_outcomes(tutor, tmp_path):
    tutor.start("new", LOW_PRETEST)
    tutor.act("new", 0, LOW_PRETEST)
    tutor.finish("new", 0.25)
    export_logs(tutor.store, tmp_path / "log.csv")
    history = {"student": ["old"], "action": ["PS"], "propensity": [0.5], "hints": [1]}
    scores = {"student": ["old"], "pretest": [0.75], "posttest": [1]}
    logs = read_logs([history, tmp_path / "log.csv"], scores=scores)
    assert dict(zip(logs.students, logs.returns(), strict=True)) == {"old": 0.5, "new": 0.25}


def test_export_logs_merges_plans_with_different_features(make_plan, tmp_path):
    with Tutor(make_plan(), tmp_path / "db") as tutor:
        tutor.start("a", LOW_PRETEST)
    with Tutor(make_plan(categories=SCHOOLS), tmp_path / "db") as tutor:
        tutor.start("b", [0.5, 2, 0, 1])
        export_logs(tutor.store, tmp_path / "log.csv")
    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [(row["pretest"], row["school"]) for row in rows] == [("0.125", ""), ("0.5", "south")]


def test_review_accepts_export_without_steps(make_plan, run_cli, tmp_path):
    plan, rng = make_plan(categories=SCHOOLS), np.random.default_rng(0)
    plan.save(tmp_path / "plan.zip")
    with Tutor(plan, db := tmp_path / "db", explore=0.5) as tutor:
        for index in range(200):
            school = "north" if index else "new"
            initial_observation = {"pretest": rng.random(), "hints": 3, "school": school}
            policy = tutor.start(f"s{index}", initial_observation).policy
            tutor.finish(f"s{index}", rng.normal(0.4 * (policy != "even"), 0.1))
    log = tmp_path / "log.csv"
    assert "fit does not: 200" in run_cli("export", "--db", db, "--out", log).stdout
    result = run_cli("review", tmp_path / "plan.zip", log, "--json").json
    assert result["observed"]["low"] < 0.4 < result["observed"]["high"]
    assert (result["students"], result["randomised"]) == (200, 199)
    assert result["drift"]["cold_starts"] == 1
    assert "The plan did better than even." in run_cli("review", tmp_path / "plan.zip", log).stdout


@pytest.mark.parametrize("later", [{"pretest": 0.9, "hints": 3}, {"hints": 3}])
def test_review_uses_served_subgroups(plan, tmp_path, later):
    rng = np.random.default_rng(0)
    with Tutor(plan, tmp_path / "db", explore=1) as tutor:
        for student in map(str, range(60)):
            policy = tutor.start(student, LOW_PRETEST).policy
            tutor.act(student, 1, later)
            tutor.finish(student, rng.normal(0.4 * (policy == "novice"), 0.1))
        export_logs(tutor.store, tmp_path / "log.csv")
    result = review(plan, read_logs(tmp_path / "log.csv", assignments_only=True))
    assert [each.students for each in result.subgroups] == [60, 0]
    assert result.observed.low < 0.4 < result.observed.high


def test_censoring_weights_ignore_students_without_steps(tutor, tmp_path):
    for index in range(90):
        initial_observation = [(0.1, 0.9)[index % 2], 3]
        tutor.start(student := str(index), initial_observation)
        if index < 60:
            tutor.act(student, 0, initial_observation)
            tutor.finish(student, index)
    export_logs(tutor.store, tmp_path / "log.csv")
    logs = read_logs(tmp_path / "log.csv", assignments_only=True)
    assert logs.weights.tolist() == [1] * 60 + [0] * 30
    assert "30 students got a policy but never began." in logs.notes
    assert sum(each.left for each in review(tutor.plan, logs).policies) == 30


def test_export_command_never_overwrites_or_creates_store(tutor, run_cli, tmp_path):
    db = tutor.store.file
    assert (
        "no students" in run_cli("export", "--db", db, "--out", tmp_path / "a.csv", code=2).stderr
    )
    assert "is an input" in run_cli("export", "--db", f"sqlite:///{db}", "--out", db, code=2).stderr
    run_cli("export", "--db", tmp_path / "typo.db", "--out", tmp_path / "a.csv", code=2)
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.slow
def test_run_closed_loop_outperforms_expert(tmp_path):
    semesters = list(run_closed_loop(ClosedLoopSettings(student_count=100), tmp_path))
    assert [each.fitted_on for each in semesters] == [300, 400, 500]
    assert [each.review.students for each in semesters] == [100] * 3
    assert np.mean([each.served - each.expert for each in semesters]) > 0


def test_export_logs_records_controls(plan, db, tmp_path):
    with Tutor(plan, db) as tutor:
        tutor.start("a", LOW_PRETEST, cluster="7b")
        tutor.record("a", 0, LOW_PRETEST, "PS", override=True, reward=0.25)
        tutor.act("a", 1, LOW_PRETEST, available_actions=["PS"])
        tutor.start("b", LOW_PRETEST)
        tutor.pause(policy="novice")
        tutor.act("a", 2, LOW_PRETEST, reward=0.5)
        tutor.act("b", 0, LOW_PRETEST, reward=0.125)
        for reward, revision in [(85, 0), (2, 2), (1, 1)]:
            tutor.finish("a", reward, revision=revision)
        summary = export_logs(tutor.store, path := tmp_path / "log.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))

    def read_numbers(name):
        return [float(row[name]) if row[name] else None for row in rows]

    assert summary.overrides == 1
    assert path.stat().st_mode & 0o777 == 0o600
    assert [(row["action"], row["applied_action"]) for row in rows[:2]] == [
        ("WE", "PS"),
        ("PS", "PS"),
    ]
    assert [row["applied_policy"] for row in rows] == ["novice", "novice", "even", "even"]
    assert [row["cluster"] for row in rows] == ["7b", "7b", "7b", ""]
    assert read_numbers("propensity_WE") == [1, 0, 0.5, 0.5]
    assert read_numbers("available_WE") == [1, 0, 1, 1]
    assert read_numbers("reward") == [0.25, None, 2.5, 0.125]
    assert read_numbers("truncated") == [0, 0, 0, 1]

    logs = read_logs(path)
    assert logs.features == plan.features
    assert logs.returns()[logs.has_outcome].tolist() == [2.75]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_export_logs_is_independent_of_batch_size(make_plan, db, tmp_path, monkeypatch, suffix):
    for name, plan in [("a", make_plan()), ("b", make_plan(categories=SCHOOLS))]:
        with Tutor(plan, db) as tutor:
            for step_count in (2, 0, 3):
                tutor.start(student := f"{name}{step_count}", LOW_PRETEST)
                for step in range(step_count):
                    tutor.act(student, step, {"pretest": step, "hints": 1, "school": "north"})
                tutor.finish(student, step_count)
    whole_path, batched_path = tmp_path / f"whole.{suffix}", tmp_path / f"[batched].{suffix}"
    expected_summary = export_logs(tutor.store, whole_path)
    monkeypatch.setattr(exporter, "BATCH_CELL_COUNT", 1)
    monkeypatch.setattr(batches, "FETCH_ROW_COUNT", 2)
    monkeypatch.setattr(writer, "CHUNK_ROW_COUNT", 2)
    assert export_logs(tutor.store, batched_path) == expected_summary
    tutor.store.close()
    batched_path = batched_path.rename(tmp_path / f"batched.{suffix}")
    assert (
        duckdb.sql(f"FROM '{batched_path}'").fetchall()
        == duckdb.sql(f"FROM '{whole_path}'").fetchall()
    )
