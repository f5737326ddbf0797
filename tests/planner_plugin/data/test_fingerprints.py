"""Recognition of episodes in another log."""

from dataclasses import replace

import numpy as np

from planner_plugin.logs import read_logs


def test_match_fingerprints_survives_new_ids_rewards_and_features(history):
    columns, _ = history(students=60)
    fingerprints = read_logs(columns, features="x,noise_a").fingerprints[:20]
    renamed = columns | {"student": 500 - columns["student"], "reward": 2 * columns["reward"]}
    is_match = read_logs(renamed).match_fingerprints(fingerprints, ["noise_a", "x"])
    assert np.flatnonzero(is_match).tolist() == list(range(40, 60))


def test_fingerprints_cannot_be_recomputed_from_ids_and_actions(history):
    logs = read_logs(history(students=60)[0])
    guessed = replace(logs, observations=np.zeros_like(logs.observations))
    assert not guessed.match_fingerprints(logs.fingerprints).any()
    assert guessed.match_fingerprints(logs.id_fingerprints).all()


def test_fingerprints_tell_identical_episodes_apart(history):
    logs = read_logs(history(students=60, steps=1)[0], features=[])
    assert logs.match_fingerprints(logs.fingerprints[:20]).sum() == 20


def test_match_fingerprints_skips_identical_episode_of_other_student(history):
    logs = read_logs(history(students=60)[0])
    extended = replace(logs.subset([0, 1, 0]), students=np.array([*logs.students[:2], "twin"]))
    assert extended.match_fingerprints(logs.fingerprints).tolist() == [True, True, False]
