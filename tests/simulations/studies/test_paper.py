import json

import numpy as np
import pytest

from planner_plugin.estimators import Estimate
from policies import Always, Uniform
from simulations.semester import enroll_cohort, simulate
from simulations.studies.paper.experiment import score_result
from simulations.studies.paper.methods import select_fixed_policy, select_highest_estimate
from simulations.studies.paper.planted import compute_cluster_recovery
from simulations.studies.paper.study import Study
from simulations.studies.results import Mean
from simulations.truth import true_values


def test_compute_cluster_recovery_matches_hand_calculation():
    metrics = compute_cluster_recovery(np.array(list("aaaabb")), np.array([0, 0, 0, 1, 1, 1]))

    assert metrics == {
        "a": {"recall": 0.75, "precision": 1},
        "b": {"recall": 1, "precision": 2 / 3},
    }


@pytest.mark.parametrize(
    ("values", "text", "verdict"),
    [
        ([1.0, 1.2, None], "1.100 ± 0.100", "not shown"),  # With two histories, t is 12.7.
        ([1.0, 1.1, 1.2], "1.100 ± 0.058", "yes"),
        ([-1.0, -1.1, -1.2], "-1.100 ± 0.058", "no: the reverse"),
        ([0, 0], "0.000 ± 0.000", "no: the same"),
        ([None], "none", "cannot tell"),
    ],
)
def test_mean_formats_value_and_verdict(values, text, verdict):
    assert (str(Mean.from_values(values)), Mean.from_values(values).verdict) == (text, verdict)


def test_select_highest_estimate_keeps_baseline_without_other_values():
    values = {"expert": -0.5, "dqn": None}
    result = select_highest_estimate(
        {name: Estimate(value, None, None, False, "") for name, value in values.items()}
    )

    assert result.select(np.zeros((2, 1))).tolist() == ["expert", "expert"]
    assert result.estimate is None


def test_score_result_observed_value_approximates_true_value():
    policies = {"expert": Uniform(), "solve": Always("PS")}
    semester, types = (
        simulate(3000, policies=policies),
        enroll_cohort(3000, "default", 0).students.types,
    )

    metrics = score_result(
        select_fixed_policy("solve", 1), semester, types, true_values(policies, students=3000)
    )

    assert metrics["observed"] == pytest.approx(metrics["true"], abs=0.02)
    assert metrics["true_error"] == pytest.approx(1 - metrics["true"])


@pytest.mark.slow
def test_study_run_writes_all_outputs_and_resumes(tmp_path):
    study = Study(histories=1, students=150, problems=(1, 11), plantings=1)
    study.run(tmp_path, jobs=1)
    (run,) = (tmp_path / "runs").iterdir()
    modification_time, text = (
        run.stat().st_mtime_ns,
        (tmp_path / "results.md").read_text(encoding="utf-8"),
    )

    study.run(tmp_path, jobs=1)

    assert run.stat().st_mtime_ns == modification_time
    assert (tmp_path / "results.md").read_text(encoding="utf-8") == text
    assert "| system-static | 25 (18%) | 18% |" in text
    rows = json.loads((tmp_path / "results.json").read_text())["tables"]["methods"]["rows"]
    true_values_by_method = {name: cells[0]["value"] for name, *cells in rows}
    assert (
        true_values_by_method["Algorithm 1 with Eq. 3"]
        == true_values_by_method["Expert"]
        <= true_values_by_method["Truly best single policy"]
    )
    assert "auto" in true_values_by_method
    for figure in ("figure-3.png", "figure-4.png"):
        assert (tmp_path / figure).read_bytes().startswith(b"\x89PNG")
