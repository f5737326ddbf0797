import numpy as np
import pytest

from its_env import ACTIONS, FEATURE_NAMES
from planner_plugin import EduPlanner, read_logs
from policies import Always
from simulations.semester import simulate


def test_simulate_writes_logs_without_hidden_state(run_cli, tmp_path):
    path = tmp_path / "history.csv"
    run_cli("simulate", "--students", 60, "--out", path, "--seed", 2, "--classroom", "trait")

    header = set(path.read_text(encoding="utf-8-sig").splitlines()[0].split(","))
    reserved_columns = {"student", "step", "action", "reward", "propensity"}
    assert header == {
        *FEATURE_NAMES,
        *reserved_columns,
        *(f"propensity_{action}" for action in ACTIONS),
    }
    actual, expected = read_logs(path), simulate(60, classroom="trait", seed=2)
    assert actual.features == FEATURE_NAMES
    assert (actual.observations == expected.observations).all()
    assert actual.returns() == pytest.approx(expected.returns())


def test_simulate_records_policy_assignment_probabilities(run_cli, tmp_path):
    path = tmp_path / "trial.parquet"
    policies = ("--policy", "usual=expert", "--policy", "examples=always:WE")
    run_cli("simulate", "--students", 60, "--out", path, *policies)
    logs = read_logs(path)
    assert set(logs.assigned_policies) == {"usual", "examples"}
    assert (logs.assigned_propensities == 0.5).all()


def test_simulate_matches_plan_features_and_actions_by_name(run_cli, tmp_path):
    history_path, plan_path, output_path = (
        tmp_path / name for name in ("history.parquet", "plan.zip", "next.csv")
    )
    run_cli("simulate", "--students", 600, "--out", history_path, "--classroom", "trait")
    features = ["hints", "pretest", "minutes", "bottom_out_hints"]
    logs = read_logs(history_path, features=features, actions=["CPS", "PS", "WE"])
    plan = EduPlanner({action: Always(action) for action in ("WE", "PS")}).fit(logs)
    plan.save(plan_path)

    run_cli(
        "simulate",
        "--students",
        80,
        "--plan",
        plan_path,
        "--out",
        output_path,
        "--classroom",
        "trait",
    )

    next_logs = read_logs(output_path)
    initial_observations = [
        dict(zip(FEATURE_NAMES, row, strict=True)) for row in next_logs.filled[next_logs.starts]
    ]
    assert list(next_logs.assigned_policies) == [
        plan.select(observation).policy for observation in initial_observations
    ]
    assert {"WE", "PS"} <= set(next_logs.assigned_policies)
    assigned, logged_actions = (
        next_logs.assigned_policies[next_logs.episode_indices],
        np.array(next_logs.actions)[next_logs.taken],
    )
    assert ((logged_actions == assigned) | (assigned == "logged")).all()
    assert "input" in run_cli("simulate", "--plan", plan_path, "--out", plan_path, code=2).stderr


def test_simulate_records_propensities_of_holdback_and_exploration(run_cli, tmp_path):
    candidates = {action: Always(action) for action in ACTIONS}
    planner = EduPlanner(candidates, baseline="WE", personalise=False)
    planner.fit(simulate(400, classroom="one-for-all")).save(tmp_path / "plan.zip")
    options = ["--explore", 0.3, "--holdback", 0.2, "--out", tmp_path / "next.parquet"]

    assert "--plan" in run_cli("simulate", *options, code=2).stderr
    run_cli("simulate", "--plan", tmp_path / "plan.zip", "--students", 600, *options)

    logs = read_logs(tmp_path / "next.parquet", assignments_only=True)
    explored = 0.8 * 0.3 / 3
    for name, expected in {
        "WE": 0.2 + explored,
        "PS": 0.8 * 0.7 + explored,
        "CPS": explored,
    }.items():
        is_assigned = logs.assigned_policies == name
        assert is_assigned.mean() == pytest.approx(expected, abs=0.05)
        assert np.median(logs.assigned_propensities[is_assigned]) == pytest.approx(expected)


def test_simulate_writes_nothing_for_unknown_classroom(run_cli, tmp_path):
    result = run_cli("simulate", "--classroom", "nope", "--out", tmp_path / "log.csv", code=2)
    assert "hidden-learning" in result.stderr and not list(tmp_path.iterdir())
