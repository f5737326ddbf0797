"""Exclusion of ids, dates and names from the features."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs

IDENTIFIERS = {
    "sis_id": lambda student: 900_100 + 7 * student,
    "userId": lambda student: 4_000_000_000 + student,
    "row": lambda student: np.arange(len(student)),
    "timestamp": lambda student: 1.7e12 + 1e6 * student,
    "day": lambda student: [f"2026-09-{1 + s % 20:02}" for s in student],
    "enrolled": lambda student: [f"9/{1 + s % 20}/26 10:00" for s in student],
}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_read_logs_excludes_ids_and_dates_unless_requested(history, name):
    columns, _ = history()
    columns[name] = IDENTIFIERS[name](columns["student"])
    logs = read_logs(columns)
    assert len(logs.features) == 5 and logs.notes[0].endswith(f": {name}.")
    assert read_logs(columns, features=[name]).features[0].startswith(name)


def test_read_logs_keeps_features_with_identifier_like_names(history):
    columns, _ = history()
    student = columns["student"]
    valid_features = {"problem_id": student % 7, "time": 1000 * student, "valid": student}
    logs = read_logs(columns | valid_features | {"engagement_index": student})
    assert (len(logs.features), logs.notes) == (9, ())


def test_read_logs_excludes_names_despite_one_duplicate(history):
    columns, _ = history(students=24)
    columns["name"] = [f"Child {min(student, 22)}" for student in columns["student"]]
    logs = read_logs(columns)
    assert "Child" not in str([logs.features, logs.categories, logs.notes])
