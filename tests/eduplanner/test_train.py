import csv
import re

import numpy as np
import pytest
from stable_baselines3 import DQN

from policies import Network

DQN_NAMES = ["dqn-1", "dqn-2", "dqn-3"]


def write_log(path, student_indices):
    """Write one-step episodes whose optimal action is `hint` if `a` > 0, otherwise `quiz`."""
    rows = ["student,action,propensity,reward,a,b,c,d"]
    for student in student_indices:
        rng = np.random.default_rng(student)
        action, state = rng.choice(["hint", "quiz"]), rng.normal(size=4)
        reward = ((action == "hint") == (state[0] > 0)) + rng.normal(0, 0.3)
        rows.append(",".join(map(str, [f"s{student}", action, 0.5, reward, *state])))
    path.write_text("\n".join(rows) + "\n")
    return path


@pytest.fixture
def log_path(tmp_path):
    return write_log(tmp_path / "log.csv", range(450))


def read_learning_curve(directory):
    return list(csv.DictReader((directory / "learning_curve.csv").read_text().splitlines()))


def parse_estimates(stdout, name):
    """Return the numbers in the row of `name` in the table of values."""
    row = [line for line in stdout.splitlines() if line.startswith(name)][-1]
    return [float(number) for number in re.findall(r"[-+]?\d*\.\d+", row)]


def test_fit_evaluates_trained_policies_on_all_students(run_cli, log_path, tmp_path):
    stdout = run_cli("train", log_path, "--out", tmp_path / "dqns").stdout
    options = [f"--policy={name}={tmp_path}/dqns/{name}.npz" for name in DQN_NAMES]
    findings = run_cli("fit", log_path, *options, "--out", tmp_path / "plan.zip", "--json").json

    _, low, high, _, gain_low, _ = parse_estimates(stdout, "dqn-1")
    assert 0.85 < low < 0.98 < high < 1.1 and gain_low > 0.35  # The optimum is 1, against 0.5.
    assert findings["students"] == 450
    assert findings["best_single"]["low"] > 0.35
    losses = [float(row["loss"]) for row in read_learning_curve(tmp_path / "dqns")[:16]]
    assert losses[-1] < losses[0] / 2
    assert (tmp_path / "dqns/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_train_minimizes_on_share_of_students(run_cli, log_path, tmp_path):
    stdout = run_cli("train", log_path, "--minimize", "--share", 0.6, "--out", tmp_path).stdout

    value, low, high, reduction, *_ = parse_estimates(stdout, "dqn-1")
    assert low < value < high < 0.25 and reduction > 0.35  # The optimum is 0, against 0.5.
    assert "180 of the 450 students trained none" in stdout


def test_fit_requires_actions_of_imported_policy_and_excludes_its_training_students(
    run_cli, log_path, tmp_path
):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1, seed=0).save(tmp_path / "old.zip")
    write_log(tmp_path / "spring.csv", range(100))
    (tmp_path / "old.toml").write_text(
        'policy = "old.zip"\nactions = ["quiz", "hint"]\ntrained_on = ["spring.csv"]'
    )
    fit_arguments = ["fit", log_path, "--out", tmp_path / "plan.zip", "--json", "--policy"]

    assert "--actions" in run_cli(*fit_arguments, f"old={tmp_path}/old.zip", code=2).stderr
    findings = run_cli(*fit_arguments, f"old={tmp_path}/old.toml").json
    assert sum(subgroup["students"] for subgroup in findings["subgroups"]) == 350


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--share", "0"], "above 0"),
        (["--share", "0.001"], "at least 2 students"),
        (["--classroom", "trait"], "simulator"),
        (["--ignore", "a,b,c,d"], "feature"),
    ],
)
def test_train_writes_nothing_on_invalid_options(run_cli, log_path, tmp_path, options, message):
    assert (
        message in run_cli("train", log_path, *options, "--out", tmp_path / "dqns", code=2).stderr
    )
    assert not (tmp_path / "dqns").exists()


def test_train_rejects_overwriting_input_log(run_cli, log_path, tmp_path):
    log_path = log_path.rename(tmp_path / "learning_curve.csv")
    assert "is an input" in run_cli("train", log_path, "--out", tmp_path, code=2).stderr


@pytest.mark.slow
def test_train_online_increases_mean_return(run_cli, tmp_path):
    run_cli("train", "--out", tmp_path)

    returns = [float(row["mean_return"]) for row in read_learning_curve(tmp_path)[:16]]
    assert returns[-1] > returns[0] + 0.05
    assert Network.load(tmp_path / "dqn-1.npz").actions == ("WE", "PS", "CPS")
