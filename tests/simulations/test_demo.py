import numpy as np
import pytest

from planner_plugin import Plan, read_logs
from policies import Network
from simulations.demo import HISTORY_STUDENT_COUNT
from simulations.truth import true_values


@pytest.mark.slow
def test_demo_prints_true_values_of_saved_plan(run_cli, tmp_path):
    stdout = run_cli("demo", "--out", tmp_path).stdout

    plan = Plan.load(tmp_path / "plan.zip")
    semester = read_logs(tmp_path / "next-semester.csv")
    history = read_logs(tmp_path / "history.csv")
    assert len(history) == HISTORY_STUDENT_COUNT
    assert set(history.students).isdisjoint(semester.students)
    assert plan.sha256[:12] in (tmp_path / "report.html").read_text(encoding="utf-8")
    initial_observations = history.initial_observations
    expected = plan.compute_probabilities("dqn-1", initial_observations)
    assert Network.load(tmp_path / "dqn-1.npz")(initial_observations) == pytest.approx(expected)

    truth = true_values(plan.candidates, students=1148, seed=1)
    (row,) = (line.split() for line in stdout.splitlines() if line.startswith("all "))
    expert, best_single, planned = map(float, row[2:])
    assert expert == pytest.approx(truth.values["expert"].mean(), abs=5e-4)
    assert best_single == pytest.approx(max(map(np.mean, truth.values.values())), abs=5e-4)
    is_held_back = semester.assigned_policies == "expert"
    assert is_held_back.mean() == pytest.approx(0.2, abs=0.04)
    assert planned == pytest.approx(semester.returns()[~is_held_back].mean(), abs=0.02)
    assert plan.format_rule() in stdout and (tmp_path / "review.html").exists()
    assert planned > best_single + 0.015 > expert + 0.05
