"""Plain event tables, the features file and the `prepare` command."""

import numpy as np
import pytest

from eduplanner.main import main
from planner_plugin import read_logs
from planner_plugin.events import FeatureSpecification, compute_observation
from planner_plugin.preparation import prepare_log

EVENTS = """\
student,time,problem,action,propensity,outcome,seconds,reward,grade,browser
007,2026-09-01 10:00:00,intro,,,hint,5,,7,x
007,2026-09-01 10:01:00,dice,WE,0.25,correct,20,0,7,x
007,2026-09-01 10:02:00,dice,,,incorrect,30,,7,x
007,2026-09-01 10:02:00,urns,PS,0.75,correct,40,0,7,x
007,2026-09-01 11:00:00,test,,,,,0.6,7,x
7,2026-09-01 10:00:00,dice,ps ,0.75,correct,10,0.1,8,y
8,2026-09-01 10:00:00,intro,,,correct,10,,8,y
"""
HEADER, *ROWS = EVENTS.splitlines(True)


@pytest.mark.parametrize("rows", [ROWS, ROWS[4::-1] + ROWS[5:]], ids=["sorted", "reversed"])
def test_prepare_log_builds_one_row_per_decision(write_file, rows):
    specification = FeatureSpecification(keep=("grade",))
    log = prepare_log(write_file(HEADER + "".join(rows)), specification=specification)
    expected = {
        "student": ["007", "007", "7"],
        "step": [0, 1, 0],
        "action": ["WE", "PS", "PS"],
        "propensity": [0.25, 0.75, 0.75],
        "reward": [0, 0.6, 0.1],
        "grade": [7, 7, 8],
        "last_seconds": [5, 50, 0],  # The tie at 10:02 ends the earlier problem first.
        "mean_hints": [1, 0.5, 0],
    }
    assert {name: log.columns[name].tolist() for name in expected} == expected
    assert "log.csv: columns not read: browser." in log.notes
    assert "Students left out, having no decision: 1." in log.notes


def test_prepare_log_counts_overlap_of_files_once(write_file):
    log = prepare_log(
        [write_file(HEADER + "".join(ROWS[:3]), "a.csv"), write_file(EVENTS, "b.csv")]
    )
    assert log.columns["last_seconds"].tolist() == [5, 50, 0]
    assert "Skipped 3 events also in an earlier file or sample." in log.notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",hint,", ",maybe,", "row 2, column 'outcome': 'maybe' is not an outcome"),
        (",20,", ",-20,", "row 3, column 'seconds': -20 is not from 0"),
        ("2026-09-01 10:01:00", "soon", "row 3, column 'time': 'soon'"),
        ("2026-09-01 10:01:00", "", "row 3, column 'time': it is missing"),
        (",urns,", ",,", "row 5, column 'problem': it is missing"),
        ("dice,,", "dice,PS,", "row 4, column 'action': 'PS' differs from 'WE' in log.csv, row 3"),
        ("40,0,", "40,0.2,", "row 6, column 'reward': '0.6' differs from '0.2'"),
        ("action", "mode", "has no decision.*--column action"),
        ("time", "when", "no column 'time'.*--column time"),
    ],
)
def test_prepare_log_locates_invalid_input(write_file, old, new, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        prepare_log(write_file(EVENTS.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("warm_up = []", "unknown key 'warm_up'. Did you mean 'warmup'"),
        ("recent_count = 0", "recent_count is 0"),
        ("warmup = [", "is not TOML"),
        ('warmup = ["intr"]', "matches 'intr'. Did you mean 'intro'"),
        ('skills = ["bayes"]', "has no skill 'bayes'"),
    ],
)
def test_prepare_log_rejects_invalid_features_file(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        prepare_log(
            write_file(EVENTS),
            specification=FeatureSpecification.from_toml(write_file(text, "f.toml")),
        )


def test_prepare_command_stores_specification_with_mapped_headers(write_file, tmp_path):
    events = write_file(EVENTS.replace("seconds", "Latency"))
    features = write_file('features = ["last_seconds"]', "features.toml")
    options = ["--column", "seconds=Latency", "--features-file", str(features)]
    with pytest.raises(SystemExit, match="0"):
        main(["prepare", str(events), "--out", str(tmp_path / "out.csv"), *options])

    logs = read_logs(tmp_path / "out.csv")

    np.testing.assert_array_equal(logs.observations, [[5], [50], [0]])
    specification = FeatureSpecification.from_json(logs.feature_specification)
    event = {"time": 0, "problem": "intro", "Latency": 5}
    assert compute_observation(specification, [event]) == {"last_seconds": 5}


def test_read_logs_rejects_different_specifications(write_file):
    specifications = (FeatureSpecification(recent_count=count) for count in (1, 2))
    frames = [prepare_log(write_file(EVENTS), specification=s).columns for s in specifications]
    with pytest.raises(ValueError, match="differ in feature_specification"):
        read_logs(frames)
