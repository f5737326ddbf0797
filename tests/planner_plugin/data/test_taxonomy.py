import numpy as np

from planner_plugin.data.taxonomy import classify_features
from planner_plugin.logs import read_logs


def test_classify_features_handles_ragged_episodes_and_missing_values():
    logs = read_logs(
        {
            "student": ["a", "a", "a", "b", "b"],
            "action": ["WE", "PS", "WE", "PS", "PS"],
            "reward": [0, 0, 1, 0, 2],
            "difficulty": [1, 2, 3, np.nan, 2],
            "pretest": [0.1, 0.1, 0.1, 0.7, 0.7],
            "examples_seen": [0, 1, 1, 0, 0],
        }
    )
    assert classify_features(logs) == {
        "difficulty": "system-static",
        "pretest": "student-centric",
        "examples_seen": "interaction-driven",
    }
