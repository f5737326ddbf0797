"""Detection of the independent units."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs, write_logs


@pytest.fixture
def rooms(rng):
    return np.repeat(np.arange(24), rng.integers(8, 40, 24))


@pytest.mark.parametrize("propensity", [0.5, None])
@pytest.mark.parametrize("header", ["cluster", "class_id", "aula"])
def test_read_logs_finds_randomized_groups(make_trial, rooms, header, propensity, tmp_path):
    labels = rooms if header == "class_id" else np.char.add("room ", rooms.astype(str))
    logs = read_logs(make_trial(rooms % 2 == 0, propensity=propensity, **{header: labels}))
    assert (logs.design.level, logs.design.cluster_column) == ("cluster", header)
    assert len(set(zip(logs.cluster_indices, rooms, strict=True))) == 24
    assert logs.cluster_indices.max() == 23 and logs.features == ("score",)
    write_logs(logs, tmp_path / "log.csv")
    assert read_logs(tmp_path / "log.csv").cluster_indices.max() == 23


def test_read_logs_prefers_coarsest_randomized_groups(make_trial, rooms):
    logs = read_logs(make_trial(rooms // 2 % 2 == 0, cluster=rooms, teacher=rooms // 2))
    assert (logs.design.cluster_column, logs.cluster_indices.max()) == ("teacher", 11)


def test_read_logs_keeps_individually_randomized_students_independent(make_trial, rooms, rng):
    logs = read_logs(make_trial(rng.random(len(rooms)) < 0.5, classroom=rooms))
    assert logs.clusters is None and logs.design.level == "decision"


def test_read_logs_does_not_take_threshold_rule_for_randomized_groups(make_trial, rooms):
    logs = read_logs(make_trial(rooms > 11, propensity=None, level=rooms))
    assert logs.clusters is None and logs.propensities.mean() > 0.97


def test_read_logs_clusters_returning_students(make_trial, rng):
    columns = make_trial(np.tile(rng.random(80) < 0.5, 3), semester=np.repeat(list("abc"), 80))
    logs = read_logs(columns | {"student": np.tile(np.arange(80), 3)})
    assert (logs.design.level, logs.design.cluster_column) == ("cluster", "student")
    assert np.bincount(logs.cluster_indices).tolist() == [3] * 80


def test_read_logs_treats_student_without_cluster_as_independent(make_trial):
    logs = read_logs(make_trial(np.arange(4) % 2, cluster=["a", "A", "", ""]))
    assert sorted(np.bincount(logs.cluster_indices)) == [1, 1, 2]
