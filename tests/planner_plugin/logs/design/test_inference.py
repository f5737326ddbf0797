"""Student-level trials, confounders, post-treatment columns and missing students."""

import numpy as np
import pytest

from planner_plugin import EduPlanner
from planner_plugin.logs import read_logs, write_logs
from policies import Always


def compute_weighted_difference(logs):
    signs = np.where(logs.taken == logs.actions.index("new"), 1, -1)
    return np.mean(signs * logs.returns() / logs.propensities)


@pytest.mark.parametrize("propensity", [0.5, None])
def test_read_logs_reads_constant_action_as_policy_trial(make_trial, rng, propensity, tmp_path):
    is_treated = np.repeat(rng.random(300) < 0.5, 3)
    columns = make_trial(is_treated, 0.4 * is_treated, propensity)
    logs = read_logs(columns | {"student": np.arange(900) // 3})
    assert logs.design.level == "student" and (logs.propensities == 1).all()
    assert logs.assigned_policies.tolist() == columns["action"][::3].tolist()
    assert logs.assigned_propensities == pytest.approx(0.5, abs=0.1)
    gain = EduPlanner({"new": Always("new"), "old": Always("old")}, "old").fit(logs).findings.plan
    assert gain.low < 1.2 < gain.high < gain.low + 1.1
    write_logs(logs, tmp_path / "log.csv")
    reloaded = read_logs(tmp_path / "log.csv")
    assert reloaded.assigned_propensities == pytest.approx(logs.assigned_propensities)


@pytest.mark.parametrize("kind", ["text", "number", "date"])
def test_read_logs_adjusts_for_many_valued_confounder(make_trial, rng, kind, tmp_path):
    groups = rng.integers(40, size=2400)
    is_high = (np.arange(40) >= 20 if kind == "date" else rng.random(40) < 0.5)[groups]
    labels = {
        "text": np.char.add("site ", groups.astype(str)),
        "number": groups,
        "date": (np.datetime64("2025-01-06") + groups).astype(str),
    }[kind]
    is_treated = rng.random(2400) < 0.2 + 0.5 * is_high
    logs = read_logs(make_trial(is_treated, 2.0 * is_high, None, origin=labels))
    assert logs.design.strata + logs.design.time_columns == ("origin",)
    assert compute_weighted_difference(logs) == pytest.approx(0, abs=0.15)  # Unadjusted, it is 1.
    write_logs(logs, tmp_path / "log.csv")
    assert read_logs(tmp_path / "log.csv").propensities == pytest.approx(logs.propensities)


def test_read_logs_excludes_weakly_imbalanced_feature(make_trial, rng):
    is_treated = rng.random(2000) < 0.5
    logs = read_logs(make_trial(is_treated, effort=0.25 * is_treated + rng.normal(size=2000)))
    assert (logs.features, logs.design.post_treatment_columns) == (("score",), ("effort",))


@pytest.mark.parametrize(("missing_count", "is_weakest"), [(170, False), (90, True)])
def test_read_logs_rejects_sample_ratio_mismatch(make_trial, missing_count, is_weakest):
    columns = make_trial(np.arange(2000) < 1000)
    order = np.argsort(columns["reward"][:1000]) if is_weakest else np.arange(1000)
    columns = {name: np.delete(x, order[:missing_count]) for name, x in columns.items()}
    with pytest.raises(ValueError, match=r"sample-ratio mismatch.*an empty reward") as error:
        read_logs(columns)
    assert "--ignore" not in str(error.value)


def test_read_logs_accepts_chance_deficit_with_real_effect(make_trial):
    is_treated = np.arange(1910) < 910
    assert len(read_logs(make_trial(is_treated, 0.8 * is_treated))) == 1910


def test_read_logs_rejects_mismatch_of_drawn_policies(make_trial):
    columns = make_trial(np.arange(1000) < 420, propensity=1.0)
    with pytest.raises(ValueError, match="new has 420 of 1,000"):
        read_logs(columns | {"policy": columns["action"], "policy_propensity": [0.5] * 1000})
