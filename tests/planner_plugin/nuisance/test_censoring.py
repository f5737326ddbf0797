"""Inverse probability of censoring weights."""

import numpy as np
import pytest
from scipy.special import expit

from planner_plugin.logs import read_logs
from planner_plugin.nuisance.censoring import SETTINGS, fit_hazard_model


def censor_episodes(columns, hazard):
    """Truncate each episode at its first censoring event, drawn with probability `hazard`."""
    events = (np.random.default_rng(1).random(len(hazard)) < hazard).reshape(-1, 6)
    kept = (events.cumsum(axis=1) - events == 0).ravel()
    columns = columns | {"reward": np.where(events.ravel(), np.nan, columns["reward"])}
    return {name: values[kept] for name, values in columns.items()}


CENSORING_CAUSES = {
    "action": lambda c: c["action"] == 1,
    "state": lambda c: c["x"] > 0.5,
    "first action": lambda c: (c["action"] == 1) & (c["step"] == 0),
}


@pytest.mark.parametrize("cause", CENSORING_CAUSES)
def test_censoring_weights_correct_attrition_bias(history, cause):
    columns, _ = history(students=4000)
    exposed = CENSORING_CAUSES[cause](columns)
    columns["reward"] += (columns["step"] == 5) * exposed.reshape(-1, 6).sum(axis=1).repeat(6)
    expected = columns["reward"].sum() / 4000

    logs = read_logs(censor_episodes(columns, np.where(exposed, 0.25, 0.01)))

    corrected = np.average(logs.returns(), weights=logs.weights)
    assert abs(corrected - expected) < abs(logs.mean_return - expected) / 3
    assert logs.weights.mean() == pytest.approx(1)
    assert ("Leaving depends on the action" in logs.notes[-1]) == (cause != "state")


def test_censoring_weights_are_nearly_uniform_under_random_censoring(history):
    logs = read_logs(censor_episodes(history()[0], np.full(3600, 0.03)))
    assert logs.weights[logs.weights > 0].std() < 0.15
    assert "no sign" in logs.notes[-1]


def test_censoring_weights_are_one_without_censoring(history):
    assert (read_logs(history()[0]).weights == 1).all()


def test_fit_hazard_model_satisfies_first_order_conditions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    events = rng.random(300) < expit(x - 3)

    logits, log_likelihood = fit_hazard_model([x], events)

    hazards, slope = expit(logits), np.polyfit(x, logits, 1)[0]
    assert (events - hazards).sum() == pytest.approx(0, abs=1e-4)
    assert (events - hazards) @ x == pytest.approx(slope / SETTINGS.prior_std**2, abs=1e-4)
    assert log_likelihood == pytest.approx(np.log(np.where(events, hazards, 1 - hazards)).sum())
