"""A chain of five states: `right` moves on, `left` starts over, and the last state pays 1."""

from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.effects.boosted_fqe import BoostedFqe
from planner_plugin.effects.inference import GainEstimator
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings

HORIZON, STATE_COUNT, SUCCESS_PROBABILITY = 12, 5, 0.9


def compute_exact_value(right_probability):
    advance = right_probability * SUCCESS_PROBABILITY
    transitions = advance * np.eye(STATE_COUNT)[np.minimum(np.arange(STATE_COUNT) + 1, 4)]
    transitions[:, 0] += 1 - advance
    return sum(np.linalg.matrix_power(transitions, step)[0, 4] for step in range(HORIZON))


@pytest.fixture
def chain_logs(make_toy_logs):
    rng = np.random.default_rng(0)
    logs = make_toy_logs(np.zeros((800, 1)), [0, 0], HORIZON)
    advances = (logs.taken.reshape(800, -1) == 1) & (
        rng.random((800, HORIZON)) < SUCCESS_PROBABILITY
    )
    states = np.zeros((800, HORIZON), np.float32)
    for step in range(1, HORIZON):
        states[:, step] = np.minimum(states[:, step - 1] + 1, 4) * advances[:, step - 1]
    rewards = (states.ravel() == 4) + rng.normal(0, 0.1, states.size)
    return replace(logs, observations=states.reshape(-1, 1), rewards=rewards)


def build_estimator(logs):
    targets = {"right": np.tile([0.0, 1], (len(logs.taken), 1)), "logged": logs.behavior}
    return GainEstimator.from_problem(Problem.from_logs(logs, targets, 1.0, EffectSettings()))


def test_boosted_fqe_matches_dynamic_programming(chain_logs):
    estimator = build_estimator(chain_logs)

    estimate = estimator.estimate_gain(0, 1)

    assert isinstance(estimator.value_model, BoostedFqe)
    assert estimate.low <= compute_exact_value(1) - compute_exact_value(0.5) <= estimate.high
    assert estimate.high - estimate.low < 2.5


def test_select_value_model_rejects_states_that_hide_dynamics(chain_logs):
    noise = np.random.default_rng(1).normal(size=chain_logs.observations.shape).astype(np.float32)

    estimator = build_estimator(replace(chain_logs, observations=noise))

    assert estimator.value_model is estimator.blip_model
