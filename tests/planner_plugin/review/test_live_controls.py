"""A review of an export stays unbiased under a holdback, clusters, pauses and overrides."""

import numpy as np
import pytest

from planner_plugin import Tutor, read_logs
from planner_plugin.review import review
from planner_plugin.serving.export import export_logs


def test_review_recovers_served_gain_from_export(make_plan, tmp_path):
    """Half of the students are reassigned to WE, which gains 0.5 over the uniform baseline."""
    plan, rng = make_plan(("novice", "even")), np.random.default_rng(0)
    with Tutor(plan, tmp_path / "tutor.db", holdback=0.4) as tutor:
        for index in range(320):
            if index == 240:
                tutor.pause(policy="novice")
            student, observation = str(index), {"pretest": (0.1, 0.9)[index % 2], "hints": 3}
            policy = tutor.start(student, observation, cluster=f"class-{index // 4}").policy
            tutor.act(student, 0, observation)
            is_overridden = index % 10 == 0  # A fifth of the reassigned students.
            if is_overridden:
                tutor.record(student, 0, observation, "PS", override=True)
            tutor.finish(
                student, rng.normal(0.5 * (policy == "novice") * (not is_overridden), 0.05)
            )
        export_logs(tutor.store, tmp_path / "log.csv")
    result = review(plan, read_logs(tmp_path / "log.csv", assignments_only=True))
    assert (result.randomised, result.clusters) == (120, 80)
    assert result.observed.gain == pytest.approx(0.5 * 0.5 * 0.8, abs=0.03)
