"""Reading of reference log files."""

import pytest

from planner_plugin.logs import read_logs


@pytest.mark.parametrize(
    ("name", "student_count", "mean_return"),
    [
        ("inputs/ragged.csv", 4, 0.2),
        ("inputs/scores.csv", 4, 0.15),
        ("inputs/spreadsheet.csv", 3, 0.2),
        ("data/smartprimer.csv", 171, 1.5789),
        ("data/cloze_practice.csv", 478, 0.5494),
    ],
)
def test_read_logs_matches_reference_files(shared, name, student_count, mean_return):
    logs = read_logs(shared / name)
    assert (len(logs), logs.mean_return) == (student_count, pytest.approx(mean_return, abs=1e-4))
    assert not any("after the decision" in note for note in logs.notes)
