import numpy as np
import pytest

from planner_plugin import evaluate, read_logs
from planner_plugin.estimators import ESTIMATORS, rrs
from policies import Always, Uniform, declare


@pytest.fixture
def log_path(tmp_path):
    """Write 600 episodes of two uniformly random actions. Each `quiz` adds 0.5 to the return."""
    rng, lines = np.random.default_rng(0), ["student,step,action,propensity,reward,quizzes"]
    for student, (first_action, second_action) in enumerate(rng.integers(2, size=(600, 2))):
        reward = (first_action + second_action) / 2 + rng.normal(0, 0.1)
        lines.append(f"s{student},0,{['read', 'quiz'][first_action]},0.5,0,0")
        lines.append(f"s{student},1,{['read', 'quiz'][second_action]},0.5,{reward},{first_action}")
    (path := tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    return path


def index_estimates(result):
    return {(row["policy"], row["estimator"]): row for row in result.json["estimates"]}


def test_evaluate_recovers_true_value_with_every_estimator(run_cli, log_path):
    names = ["auto", *ESTIMATORS]
    options = [f"--estimator={name}" for name in names]
    rows = index_estimates(
        run_cli(
            "evaluate", log_path, "--policy=quiz=always:quiz", *options, "--gamma=0.5", "--json"
        )
    )

    assert list(rows) == [(policy, name) for name in names for policy in ("quiz", "logged")]
    for name in names:
        row = rows["quiz", name]
        assert row["supported"] is True
        assert row["low"] <= row["value"] <= row["high"]
        assert row["value"] == pytest.approx(0.5, abs=0.06), name


def test_evaluate_defaults_to_auto_estimator(run_cli, log_path):
    header, logged = run_cli("evaluate", log_path).stdout.splitlines()
    assert header.split()[:3] == ["Policy", "Estimator", "Value"]
    assert logged.split()[:3] == ["logged", "auto", f"{read_logs(log_path).mean_return:.4f}"]


def test_evaluate_help_lists_every_estimator(run_cli):
    words = run_cli("evaluate", "--help").stdout.replace(",", " ").replace(";", " ").split()
    assert set(ESTIMATORS) <= set(words)


@pytest.mark.parametrize(
    ("option", "message"),
    [("--estimator=ips", "Use one of: auto, is, wis"), ("--gamma=1.5", "gamma is 1.5")],
)
def test_evaluate_rejects_invalid_options(run_cli, log_path, option, message):
    assert message in run_cli("evaluate", log_path, option, code=2).stderr


def test_evaluate_excludes_training_students(log_path):
    logs = read_logs(log_path)
    candidate = declare(Uniform(), trained_on=logs.fingerprints[:200])
    result = evaluate(logs, {"trained": candidate}, "wis")
    assert result.students == 400
    assert result.estimates["wis"]["trained"].value == pytest.approx(logs.returns()[200:].mean())


def test_evaluate_accepts_labeled_estimators(log_path):
    result = evaluate(read_logs(log_path), {"quiz": Always("quiz")}, {"WIS RRS": rrs("wis")})
    assert result.estimates["WIS RRS"]["quiz"].value == pytest.approx(1, abs=0.03)
    assert str(result).startswith("quiz by WIS RRS: ")


def test_evaluate_matches_hand_calculation_on_ragged_episodes(run_cli, shared):
    path = shared / "inputs" / "ragged.csv"
    rows = index_estimates(
        run_cli("evaluate", path, "--policy=ps=always:PS", "--estimator=is", "--json")
    )
    assert rows["logged", "is"]["value"] == pytest.approx(0.2)
    assert rows["ps", "is"]["value"] == pytest.approx(-0.15)
    assert not rows["ps", "is"]["supported"]


def test_evaluate_is_not_overconfident_without_overlap(run_cli, shared):
    path = shared / "data" / "cloze_practice.csv"
    options = [f"--estimator={name}" for name in ("is", "wdr", "fqe", "dualdice")]
    rows = index_estimates(
        run_cli("evaluate", path, "--policy=study=always:study", *options, "--json")
    )
    assert rows["study", "is"]["value"] is None
    for name in ("wdr", "fqe", "dualdice"):
        row = rows["study", name]
        assert not row["supported"] or row["low"] < 0.5494 < row["high"]
