"""Validation of logged propensities, and estimation of unlogged ones."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs
from planner_plugin.logs.reader import ReadOptions, read_with_diagnostics


def compute_skewed_policy(x, step):
    return np.tile([0.8, 0.1, 0.1], (len(x), 1))


def compute_softmax_policy(x, step):
    odds = np.exp(np.outer(x, [1, 0, -1]))
    return odds / odds.sum(axis=1, keepdims=True)


def compute_threshold_policy(x, step):
    return np.where(x[:, None] > 0.3, [0, 0.3, 0.7], [0.6, 0.4, 0])


def compute_epsilon_greedy_policy(x, step):
    return 0.1 + 0.7 * np.eye(3)[np.digitize(x + 0.3 * step, [0, 1.2])]


def compute_step_dependent_policy(x, step):
    return np.where(step[:, None] == 2, [0.8, 0.1, 0.1], [0.2, 0.4, 0.4])


def compute_binary_policy(x, step):
    return np.where(x[:, None] > 0, [0.9, 0.1], [0.3, 0.7])


def compute_partly_deterministic_policy(x, step):
    return np.where(x[:, None] > 0, [1, 0, 0], [0.2, 0.3, 0.5])


@pytest.mark.parametrize("cell", ["0", "1.5", "-0.5", ""])
def test_read_propensities_rejects_invalid_values(read, cell):
    with pytest.raises(ValueError, match=r"log\.csv, row 3, column 'propensity'"):
        read(f"student,action,propensity,reward\na,WE,0.5,1\nb,PS,{cell},2\n")


def test_read_propensities_uses_per_action_columns(read):
    log = "student,action,reward,propensity_WE,propensity_PS,propensity_CPS\na,WE,1,0.2,0.3,0.5\n"
    logs = read(log)
    assert (logs.actions, logs.features, logs.has_estimated_propensities) == (
        ("CPS", "PS", "WE"),
        (),
        False,
    )
    assert (logs.behavior.tolist(), logs.propensities.tolist()) == ([[0.5, 0.3, 0.2]], [0.2])
    with pytest.raises(ValueError, match=r"0\.4 differs from 0\.2 in propensity_WE"):
        read(log.replace("reward", "propensity,reward").replace("WE,1", "WE,0.4,1"))


@pytest.mark.parametrize(
    "behavior_policy",
    [None, compute_skewed_policy, compute_binary_policy, compute_partly_deterministic_policy],
)
def test_derive_behavior_policy_is_exact_when_propensities_determine_it(history, behavior_policy):
    columns, expected = history(behavior_policy)
    logs = read_logs(columns)
    np.testing.assert_allclose(logs.behavior, expected, atol=1e-9)
    assert not any("estimated" in note for note in logs.notes)


def test_derive_behavior_policy_uses_matching_policy_columns(history):
    columns, expected = history(compute_softmax_policy)
    logs = read_logs(columns | {f"own_{a}": expected[:, a] for a in range(3)})
    np.testing.assert_allclose(logs.behavior, expected)


@pytest.mark.parametrize(
    "behavior_policy",
    [
        compute_skewed_policy,
        compute_softmax_policy,
        compute_threshold_policy,
        compute_step_dependent_policy,
    ],
)
def test_estimate_behavior_policy_recovers_true_policy(history, behavior_policy):
    columns, expected = history(behavior_policy)
    columns["x"] *= 1000
    logs = read_logs(columns, ignore="propensity")
    assert logs.has_estimated_propensities and "x" in logs.features
    assert np.abs(logs.behavior - expected).mean() < 0.025
    assert (logs.behavior[expected == 0] < 0.005).sum() >= 0.98 * (expected == 0).sum()


@pytest.mark.parametrize("behavior_policy", [compute_softmax_policy, compute_epsilon_greedy_policy])
def test_impute_behavior_policy_preserves_logged_propensities(history, behavior_policy):
    columns, expected = history(behavior_policy)
    logs = read_logs(columns)
    assert not logs.has_estimated_propensities
    assert logs.propensities.tolist() == columns["propensity"].tolist()
    assert np.abs(logs.behavior - expected).mean() < 0.025


@pytest.mark.parametrize("behavior_policy", [None, compute_softmax_policy])
def test_estimate_behavior_policy_is_cross_fitted_by_student(history, behavior_policy):
    columns, _ = history(behavior_policy, students=200, steps=1)
    before = read_logs(columns, ignore="propensity").behavior[0]
    columns["action"][0] = (columns["action"][0] + 1) % 3
    assert read_logs(columns, ignore="propensity").behavior[0] == pytest.approx(before)


@pytest.mark.parametrize(
    ("behavior_policy", "logged_propensity"),
    [
        (compute_skewed_policy, 1 / 3),
        (compute_skewed_policy, 0.25),
        (None, 0.9),
        (compute_binary_policy, 0.8),
    ],
)
def test_read_logs_rejects_miscalibrated_propensities(history, behavior_policy, logged_propensity):
    columns, _ = history(behavior_policy, students=100)
    columns["propensity"][:] = logged_propensity
    with pytest.raises(ValueError, match=r"do not fit the actions.*correct the propensities"):
        read_logs(columns)


def test_read_logs_rejects_one_miscalibrated_semester(history):
    calibrated, _ = history(students=3000)
    miscalibrated, _ = history(compute_skewed_policy, students=50)
    with pytest.raises(ValueError, match="do not fit"):
        read_logs([calibrated, miscalibrated | {"propensity": np.full(300, 1 / 3)}])


@pytest.mark.parametrize(
    "behavior_policy",
    [None, compute_skewed_policy, compute_binary_policy, compute_partly_deterministic_policy],
)
@pytest.mark.parametrize("student_count", [2, 15, 300])
def test_read_logs_accepts_correct_propensities(history, behavior_policy, student_count):
    results = [
        read_with_diagnostics(history(behavior_policy, student_count, seed=seed)[0], ReadOptions())
        for seed in range(8)
    ]
    # The sample-ratio and balance tests flag about 1% of correct logs between them.
    assert sum(bool(each.miscalibration) or len(each.logs.features) < 5 for each in results) <= 1


def test_read_logs_accepts_rounded_propensities_in_large_log(history):
    columns, _ = history(students=30_000)
    logs = read_logs(columns | {"propensity": columns["propensity"].round(2)})
    assert logs.behavior[0] == pytest.approx([1 / 3] * 3)


def test_read_logs_notes_deterministic_behavior_policy(history):
    columns, _ = history()
    logs = read_logs(columns | {"propensity": np.ones(3600)})
    assert (logs.behavior == np.eye(3)[logs.taken]).all()
    assert "Every propensity is 1" in logs.notes[0]
