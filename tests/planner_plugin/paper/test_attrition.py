"""The paper's selection neither chooses nor credits a policy under which students leave."""

from dataclasses import replace

import numpy as np

from planner_plugin import EduPlanner
from policies import Always


def test_fit_with_named_estimator_rejects_policy_that_raises_dropout(make_toy_logs):
    logs = make_toy_logs(np.random.default_rng(0).normal(size=(1000, 2)), [0, 0], steps=1)
    has_left = (logs.taken == 1) & (logs.rewards < -0.1)
    logs = replace(logs, weights=1.0 * ~has_left, has_left=has_left)
    planner = EduPlanner({"a": Always("a"), "b": Always("b")}, baseline="a", estimator="wis")
    findings = planner.fit(logs).findings
    for subgroup in findings.subgroups:
        assert subgroup.policy == "a"
        assert subgroup.gains["b"].gain > 0.05 and subgroup.gains["b"].low < 0
    assert any("leave more often under b" in note for note in findings.notes)


def test_fit_with_named_estimator_covers_bias_of_differential_truncation(make_toy_logs):
    """The actions are equal, but the worst episodes under b are truncated."""
    logs = make_toy_logs(np.zeros((1000, 1)), [0, 0], steps=1)
    is_truncated = (logs.taken == 1) & (logs.rewards < -0.1)
    logs = replace(logs, weights=1.0 * ~is_truncated, is_truncated=is_truncated)
    planner = EduPlanner({"a": Always("a"), "b": Always("b")}, baseline="a", estimator="wis")
    findings = planner.fit(logs).findings
    for gain in (findings.plan, findings.subgroups[0].gains["b"]):
        assert gain.low <= 0 < 0.05 < gain.gain
    assert findings.extra_dropout is None
