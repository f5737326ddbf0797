import csv
import hashlib
import html
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from planner_plugin import Plan

POLICY_OPTIONS = ("--policy", "examples=always:WE", "--policy", "practice=always:PS")
FIT_ARGUMENTS = ("fit", "history.csv", *POLICY_OPTIONS)


@pytest.fixture(autouse=True)
def write_history(tmp_path, monkeypatch):
    """Write a log where WE has effect +0.5 on novices and -0.5 on others: the best gain is 0.25."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    rows = ["student,level,action,propensity,reward"]
    for index in range(400):
        is_novice, is_example = index % 2, generator.integers(2)
        level = generator.normal(2 if is_novice else 8, 0.5)
        reward = generator.normal(0.5 * (is_novice == is_example), 0.1)
        rows.append(f"pupil-{index},{level:.3f},{'WE' if is_example else 'PS'},0.5,{reward:.3f}")
    Path("history.csv").write_text("\n".join(rows) + "\n")


def test_fit_estimates_the_true_gain(run_cli):
    findings = run_cli(*FIT_ARGUMENTS, "--out", "plan.zip", "--json").json
    assert 0.2 < findings["plan"]["low"] < findings["plan"]["high"] < 0.3
    assert findings["plan"]["gain"] == pytest.approx(0.25, abs=0.015)  # 3 standard errors.
    assert [term["feature"] for term in findings["rule"]["terms"]] == ["level"]
    assert {subgroup["policy"] for subgroup in findings["subgroups"]} == {"examples", "practice"}
    assert sum(subgroup["students"] for subgroup in findings["subgroups"]) == 400
    assert {"policy", "gain", "low", "high"} <= findings["best_single"].keys()


def test_fit_output_matches_report(run_cli):
    stdout = run_cli(*FIT_ARGUMENTS, "--out", "plan.zip", "--report", "first.html").stdout
    run_cli("report", "plan.zip", "--out", "second.html")

    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    page = html.unescape(Path("first.html").read_text(encoding="utf-8"))
    assert "Personalising beats one policy for all" in stdout
    assert all(line.removeprefix("Note: ") in page for line in stdout.splitlines())
    assert "pupil-" not in page
    for name in ("plan.zip", "history.csv"):
        assert hashlib.sha256(Path(name).read_bytes()).hexdigest() in page
    assert html.escape(stdout.splitlines()[0]) in Plan.load("plan.zip")._repr_html_()


def test_assign_uses_baseline_for_incomplete_or_out_of_distribution_students(run_cli):
    run_cli(*FIT_ARGUMENTS, "--out", "plan.zip")
    Path("new.csv").write_text("Id,level\n007,2.1\n7,7.9\n=1+1,\nodd,9000\n")

    result = run_cli("assign", "plan.zip", "new.csv", "--column", "student=Id", "--out", "out.csv")

    rows = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["policy"] for row in rows] == ["examples", "practice", "logged", "logged"]
    assert [row["student"] for row in rows[:2]] == ["007", "7"]
    assert not rows[2]["student"].startswith("=")
    assert "lacks level" in rows[2]["reason"]
    assert "unfamiliar" in rows[3]["reason"]
    assert "no subgroup: 2" in result.stdout


def test_fit_excludes_training_students_of_policy_card(run_cli):
    lines = Path("history.csv").read_text().splitlines(keepends=True)
    Path("seen.csv").write_text("".join(lines[:101]))
    Path("card.toml").write_text('policy = "always:WE"\ntrained_on = ["seen.csv"]\n')
    result = run_cli("fit", "history.csv", "--policy", "a=card.toml", "--out", "plan.zip", "--json")
    assert result.json["students"] == 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*FIT_ARGUMENTS, "--out", "history.csv"), "an input"),
        ((*FIT_ARGUMENTS, "--out", "plan.zip", "--report", "history.csv"), "an input"),
        ((*FIT_ARGUMENTS, "--out", "plan.zip", "--report", "./plan.zip"), "a file of its own"),
        ((*FIT_ARGUMENTS, "--out", "plan.zip", "--baseline", "nobody"), "nobody"),
        ((*FIT_ARGUMENTS, "--out", "plan.zip", "--estimator", "guess"), "guess"),
        (("report", "history.csv", "--out", "report.html"), "history.csv"),
        (("assign", "absent.zip", "history.csv", "--out", "out.csv"), "absent.zip"),
    ],
)
def test_commands_write_nothing_on_invalid_input(run_cli, arguments, message):
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run_cli(*arguments, code=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents


@pytest.mark.parametrize(
    ("name", "student_count", "specs"),
    [
        ("smartprimer", 171, ["own=columns:logged_", "even=uniform", "hint=always:hint"]),
        ("cloze_practice", 478, ["study=always:study", "quiz=always:quiz"]),
    ],
)
def test_fit_reports_no_significant_gain_on_real_logs(run_cli, shared, name, student_count, specs):
    options = [f"--policy={spec}" for spec in specs]
    run_cli(
        "fit", shared / "data" / f"{name}.csv", *options, "--out=plan.zip", "--report=report.html"
    )
    page = Path("report.html").read_text(encoding="utf-8")
    assert f"From {student_count} past students" in page
    assert "Verdict: clear gain" not in page


@pytest.mark.parametrize(("scale", "expects_warning"), [(1, False), (0.01, True)])
def test_assign_warns_of_feature_scale_shift(run_cli, scale, expects_warning):
    run_cli(*FIT_ARGUMENTS, "--out", "plan.zip")
    rows = [f"{index},{scale * (2 if index % 2 else 8)}" for index in range(20)]
    Path("new.csv").write_text("\n".join(["student,level", *rows]))
    result = run_cli("assign", "plan.zip", "new.csv", "--out", "out.csv")
    assert ("differ greatly from the history in level" in result.stderr) == expects_warning


def test_output_is_lossless_when_locale_encoding_is_cp1252():
    def run_command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "eduplanner", *arguments],
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
            encoding="utf-8",
        )

    fit_arguments = (*FIT_ARGUMENTS[:-1], "练习=always:PS", "--out", "plan.zip")
    text = run_command(*fit_arguments)
    assert text.returncode == 0, text.stderr
    assert "练习" in text.stdout
    subgroups = json.loads(run_command(*fit_arguments, "--json").stdout)["subgroups"]
    assert {subgroup["policy"] for subgroup in subgroups} == {"examples", "练习"}
    assert "练习.csv does not exist" in run_command("inspect", "练习.csv").stderr


def test_assign_needs_only_the_columns_that_the_printed_rule_reads(run_cli):
    header, *rows = Path("history.csv").read_text().splitlines()
    rows = [f"{row},{'FMX'[index % 3]},{index % 7}" for index, row in enumerate(rows)]
    Path("history.csv").write_text("\n".join([f"{header},sex,age", *rows]))
    Path("new.csv").write_text("student,level\n1,2\n2,8\n")

    result = run_cli(*FIT_ARGUMENTS, "--out", "plan.zip", "--minimize", "--protected", "sex, age")
    run_cli("assign", "plan.zip", "new.csv", "--out", "out.csv")

    plan = Plan.load("plan.zip")
    assert plan.format_rule() in result.stdout
    assert plan.findings.protected == ("sex=F", "sex=M", "sex=X", "age")
    rows = csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row["policy"] for row in rows] == ["practice", "examples"]
