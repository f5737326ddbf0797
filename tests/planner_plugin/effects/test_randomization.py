"""Trials in which the arms depend on the student, as a holdback without exploration gives."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin import EduPlanner, evaluate
from policies import Always

CANDIDATES = {action: Always(action) for action in "abc"}


@pytest.fixture
def make_trial(make_toy_logs):
    """Students with x0 = 1 draw a or b, which gains 1. The others draw a or `other_arm`."""

    def build_trial(other_arm):
        rng = np.random.default_rng(0)
        is_member = rng.random(600) < 0.3
        arms = np.where(is_member, 1, other_arm) * rng.integers(2, size=600)
        effects = np.where(is_member[:, None], [0, 1, 0], [0, -1, 0])
        logs = make_toy_logs(is_member[:, None], effects, steps=1, behavior=np.eye(3)[arms])
        return replace(
            logs,
            assigned_policies=np.array(list("abc"))[arms],
            assigned_propensities=np.where(is_member | (other_arm > 0), 0.5, 1),
        )

    return build_trial


def test_plan_gain_counts_students_outside_trial_as_unchanged(make_trial):
    findings = EduPlanner(CANDIDATES, baseline="a").fit(make_trial(other_arm=0)).findings

    assert [subgroup.policy for subgroup in findings.subgroups] == ["a", "b"]
    assert findings.plan.gain == pytest.approx(findings.subgroups[1].students / 600, abs=0.03)


@pytest.mark.parametrize("other_arm", [0, 2])
def test_value_is_not_identified_where_students_could_not_draw_policy(make_trial, other_arm):
    estimates = evaluate(make_trial(other_arm), CANDIDATES).estimates["auto"]

    assert estimates["b"].value is None
    assert estimates["a"].value == pytest.approx(0, abs=0.04)
