"""Sample weights, truncation, available actions and the outcome of students who left."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs, write_logs

LOG = """student,action,propensity,reward,sample_weight,truncated,available_b
1,a,1,1,3,,no
1,b,0.5,2,3,,
2,a,0.5,4,1,yes,yes
3,b,0.5,,1,,
4,a,0.5,0,1,,
4,b,0.5,5,1,,
"""


def test_read_logs_separates_truncation_from_dropout(read):
    logs = read(LOG)
    assert logs.features == ()
    assert logs.is_truncated.tolist() == [False, True, False, False]
    assert logs.has_left.tolist() == [False, False, True, False]
    assert (logs.weights / logs.weights.sum()).tolist() == [0.75, 0, 0, 0.25]


def test_dropout_outcome_scores_only_students_who_left(read):
    logs = read(LOG, dropout_outcome=-2)
    assert logs.returns()[logs.has_outcome].tolist() == [3, -2, 5]
    assert not logs.has_left.any()


def test_read_truncation_keeps_episodes_that_reach_time_limit(read):
    logs = read("student,action,reward,truncated\n1,a,1,0\n1,b,2,1\n2,a,3,0\n")
    assert logs.has_outcome.all()


def test_write_logs_round_trips_design_columns(read, tmp_path):
    logs = read(LOG)
    write_logs(logs, tmp_path / "copy.csv")
    reloaded = read_logs(tmp_path / "copy.csv")
    for name in ("weights", "sample_weights", "is_truncated", "has_left", "available", "behavior"):
        np.testing.assert_allclose(getattr(reloaded, name), getattr(logs, name))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,b,0.5,,1,,", "3,b,0.5,,-1,,", "row 5, column 'sample_weight'"),
        ("3,b,0.5,,1,,", "3,b,0.5,,1,,no", "row 5, column 'available_b'"),
        ("4,a,0.5,0,1,,", "4,a,0.5,0,1,yes,", "row 6, column 'truncated'"),
        ("1,a,1,1,3,,no", "1,a,1,1,3,,7", "7 is not a boolean"),
    ],
)
def test_read_logs_rejects_invalid_design_columns(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(LOG.replace(old, new))


@pytest.mark.parametrize("ignore", [None, "propensity"])
def test_behavior_policy_honors_available_actions(ignore):
    rng = np.random.default_rng(3)
    available = np.column_stack([np.ones(3000, bool), rng.random((3000, 2)) < 0.6])
    expected = available / available.sum(axis=1, keepdims=True)
    taken = (available * rng.random((3000, 3))).argmax(axis=1)
    columns = {
        "student": np.arange(3000),
        "action": taken,
        "propensity": expected[np.arange(3000), taken],
        "reward": rng.normal(size=3000),
        "available_1": available[:, 1],
        "available_2": available[:, 2],
    }
    behavior = read_logs(columns, ignore=ignore).behavior
    assert not behavior[~available].any()
    assert np.abs(behavior - expected).mean() < (0.025 if ignore else 1e-9)


def test_read_logs_omits_category_of_few_students():
    tracks = ["arts"] * 8 + ["science"] * 8 + ["rare"] * 4
    columns = {"student": np.arange(20), "action": ["a", "b"] * 10, "reward": [1, 2, 3, 4, 5] * 4}
    assert read_logs(columns | {"track": tracks}).categories == {"track": ("arts", "science")}
