"""Detection of features that were recorded after the decision."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs, write_logs
from policies import Always, Uniform
from simulations.semester import simulate


def repeat_outcome(columns):
    return np.repeat(columns["reward"][5::6], 6)


LEAKS = {
    "scaled outcome": lambda c: 50 + 1000 * repeat_outcome(c),
    "noisy outcome": lambda c: repeat_outcome(c) + 0.03 * c["noise_a"],
    "outcome on the last row": lambda c: np.where(c["step"] == 5, -c["reward"], np.nan),
    "pass or fail": lambda c: np.where(repeat_outcome(c) > 0, "pass", "fail"),
    "action as a code": lambda c: 10 * c["action"],
    "action as text": lambda c: np.array(["example", "problem", "both"])[c["action"]],
    "time on this problem": lambda c: 60 + 10 * (c["action"] == 1) + 10 * c["noise_a"],
    "missing after an example": lambda c: np.where(c["action"] == 0, np.nan, c["noise_a"]),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_read_logs_excludes_leaks_unless_requested(history, kind):
    columns, _ = history()
    columns["suspect"] = LEAKS[kind](columns)
    logs = read_logs(columns)
    assert logs.features == ("x", "noise_a", "noise_b", "noise_c", "noise_d")
    assert logs.observations[:, 0] == pytest.approx(columns["x"])
    assert "suspect" in logs.notes[0] and "after the decision" in logs.notes[0]
    explicit_logs = read_logs(columns, features="x,suspect")
    assert explicit_logs.features[1].startswith("suspect") and "suspect" in explicit_logs.notes[0]


def test_read_logs_excludes_renamed_posttest(history):
    columns, _ = history()
    pretest, final = np.random.default_rng(1).uniform(0.1, 0.9, (2, 600)).repeat(6, axis=1)
    columns["reward"] = (columns["step"] == 5) * (final - pretest) / np.sqrt(1 - pretest)
    logs = read_logs(columns | {"pretest": pretest, "final": 100 * final})
    assert "pretest" in logs.features and "final" not in logs.features


def test_read_logs_excludes_copy_of_immediate_reward(history):
    columns, _ = history()
    correct = (columns["noise_a"] + np.random.default_rng(1).normal(size=3600) > 0).astype(float)
    assert "correct" not in read_logs(columns | {"reward": correct, "correct": correct}).features


def test_read_logs_keeps_valid_features(history):
    columns, _ = history()
    columns["late_mastery"] = repeat_outcome(columns) + 0.1 * columns["noise_a"]
    columns["previous"] = np.where(columns["step"] > 0, np.roll(columns["action"], 1), -1)
    assert len(read_logs(columns).features) == 7


def test_read_logs_flags_no_simulator_feature(tmp_path):
    simulated = simulate(900, policies={"examples": Always("WE"), "even": Uniform()})
    write_logs(simulated, tmp_path / "log.parquet")
    logs = read_logs(tmp_path / "log.parquet")
    assert (logs.features, logs.notes) == (simulated.features, ())


REWARD_MODELS = {
    "trait": lambda x, treated, noise: (x, x + 0.2 * treated),
    "trait and its effect": lambda x, treated, noise: (x, x + 0.2 * x * (treated - 1 / 3)),
    "two clusters": lambda x, treated, noise: (x > 0, (x > 0) + 0.1 * noise),
    "tabular": lambda x, treated, noise: (np.round(3 * x), np.round(3 * x) + 0.5 * treated),
}


@pytest.mark.parametrize("kind", REWARD_MODELS)
def test_read_logs_keeps_feature_that_causes_reward(history, kind):
    columns, _ = history(steps=1)
    state, reward = REWARD_MODELS[kind](columns["x"], columns["action"] == 1, columns["noise_a"])
    assert "x" in read_logs(columns | {"x": state, "reward": reward}).features


def test_read_logs_keeps_cumulative_past_reward(history):
    columns, _ = history(students=100, steps=60)
    rewards = columns["x"].reshape(100, 60)
    columns |= {"reward": rewards.ravel(), "x": (rewards.cumsum(axis=1) - rewards).ravel()}
    assert "x" in read_logs(columns).features


def test_read_logs_notes_action_determinant_without_propensities(history):
    columns, _ = history()
    logs = read_logs(columns | {"shown": columns["action"] == 0}, ignore="propensity")
    assert "follows from shown" in logs.notes[0]
    assert logs.behavior[logs.taken != 0, 0].max() < 0.005


def test_read_logs_notes_and_keeps_outcome_proxy(history):
    columns, _ = history()
    logs = read_logs(
        columns | {"grade": repeat_outcome(columns) + 0.15 * columns["x"][::6].repeat(6)}
    )
    assert "grade" in logs.features
    assert "close to the outcome, from the first decision on: grade" in logs.notes[0]
