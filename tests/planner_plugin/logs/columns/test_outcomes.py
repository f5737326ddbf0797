"""Parsing of rewards and test scores."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs

SCORED_LOG = """student,action,Pre-Test,posttest
a,WE,36,
a,PS,,76
b,PS,75,65
gone,WE,50,
top,WE,100,90
"""


def test_read_outcomes_computes_nlg_and_excludes_missing_outcomes(read):
    logs = read(SCORED_LOG, max_score=100)
    assert logs.returns()[:2] == pytest.approx([0.5, -0.2])
    assert (logs.weights > 0).tolist() == [True, True, False, False]
    assert logs.features == ("pretest",)
    assert logs.observations[:, 0].tolist() == [36, 36, 75, 50, 100]
    assert not any("gone" in note or "top" in note for note in logs.notes)


def test_read_outcomes_rejects_wrong_max_score(read):
    with pytest.raises(ValueError, match=r"row 2, column 'Pre-Test'.*--max-score"):
        read(SCORED_LOG)
    with pytest.raises(ValueError, match="no score is above 1"):
        read("student,action,pretest,posttest\na,WE,36%,76%\n", max_score=100)


def test_read_outcomes_rejects_conflicting_scores(read):
    with pytest.raises(ValueError, match=r"row 2, column 'Pre-Test': '36' differs"):
        read(SCORED_LOG.replace("PS,,", "PS,40,"), max_score=100)


def test_join_scores_matches_by_student_id(read, write_file):
    log = "Id,action\n007,WE\n007,PS\n7,PS\nc,WE\n"
    scores = write_file("Id;Before;posttest\n7;75;65\n007;36;76\nz;1;2\n", "scores.csv")
    options = {"columns": {"student": "Id", "pretest": "Before"}, "max_score": 100}
    logs = read(log, scores=scores, **options)
    assert logs.returns() == pytest.approx([0.5, -0.2, 0])
    assert logs.weights[2] == 0
    assert list(logs.sources) == ["log.csv", "scores.csv"]
    assert "scores.csv has 1 student not found in the log." in logs.notes
    with pytest.raises(ValueError, match=r"twice\.csv, row 3.*row 2"):
        read(log, scores=write_file("Id,Before,posttest\n7,1,2\n7,1,3\n", "twice.csv"), **options)


def test_read_outcomes_rejects_repeated_outcome_by_default(read):
    log = (
        "student,action,reward\na,WE,0.5\na,PS,0.5\na,WE,0.5\nb,PS,0.1\nb,WE,0.1\nc,PS,0\nc,PS,0\n"
    )
    with pytest.raises(ValueError, match=r"row 2.*--rewards last.*--rewards sum"):
        read(log)
    assert read(log, rewards="last").returns() == pytest.approx([0.5, 0.1, 0])
    assert read(log, rewards="sum").returns() == pytest.approx([1.5, 0.2, 0])


@pytest.mark.parametrize("pattern", ["empty first row", "half of the class"])
def test_read_outcomes_rejects_partly_repeated_outcome_by_default(history, pattern):
    columns, _ = history()
    outcomes = columns["reward"][5::6]
    columns["reward"] = {
        "empty first row": np.where(columns["step"] == 0, np.nan, outcomes.repeat(6)),
        "half of the class": np.where(
            columns["student"] % 2, columns["reward"], outcomes.repeat(6)
        ),
    }[pattern]
    with pytest.raises(ValueError, match="--rewards last"):
        read_logs(columns)
    assert read_logs(columns, rewards="last").returns() == pytest.approx(outcomes)


def test_read_outcomes_sums_discrete_rewards_repeated_by_chance(history):
    columns, _ = history(steps=2)
    scores = np.clip(np.round(9 + 2 * columns["x"]), 0, 10)
    logs = read_logs(columns | {"reward": scores}, ignore="x")
    assert logs.mean_return == pytest.approx(2 * scores.mean())


def test_read_outcomes_rejects_outcome_before_last_row(history):
    columns, _ = history()
    rewarded = columns["step"] == np.where(columns["student"] % 2, 5, 2)
    with pytest.raises(ValueError, match="only reward is not on their last row"):
        read_logs(columns | {"reward": np.where(rewarded, columns["x"], np.nan)})


def test_read_outcomes_notes_zeros_in_short_episodes(history):
    columns, _ = history()
    kept = (columns["student"] >= 50) | (columns["step"] < 3)
    logs = read_logs({name: values[kept] for name, values in columns.items()})
    assert logs.notes[0].startswith("50 students with fewer decisions")


def test_read_outcomes_sums_constant_step_cost(read):
    logs = read("student,action,reward\na,WE,-1\na,PS,-1\nb,PS,-1\n")
    assert logs.returns().tolist() == [-2, -1]
