from dataclasses import replace

import numpy as np
import pytest

from planner_plugin.candidates import bind, compute_targets


def sample_observations(student_count=600):
    return np.random.default_rng(0).normal(size=(student_count, 3))


def test_candidates_differ_by_objective(make_toy_logs, train_briefly):
    observations = sample_observations()
    effects = observations[:, [0]] * 0.4 + [0, 0.25, 0]  # x0 is prognostic, and `b` is best.
    logs = make_toy_logs(observations, effects, steps=12)

    best, provable, worst_off = (each(observations)[:, 1] for each in train_briefly(logs).values())

    assert best.mean() > 0.95
    assert 0.5 < provable.mean() < 0.75
    assert worst_off[observations[:, 0] < -1].mean() > 0.9
    assert worst_off[observations[:, 0] > 1].mean() < 0.55


def test_provable_candidate_is_usually_behavior_policy_without_effects(
    make_toy_logs, train_briefly
):
    observations = sample_observations()
    behavior, distances = [0.7, 0.2, 0.1], []
    for seed in range(5):
        logs = make_toy_logs(observations, [0, 0, 0], behavior=behavior, seed=seed)
        distances.append(np.abs(train_briefly(logs)["dqn-2"](observations) - behavior).mean())

    assert np.median(distances) < 0.03


def test_candidates_avoid_actions_without_overlap(make_toy_logs, train_briefly):
    observations = sample_observations()
    is_low = observations[:, [0]] < 0
    behavior = np.where(is_low, [0.5, 0.5, 0], 1 / 3)
    logs = make_toy_logs(observations, [0, 0, 0.5], behavior=behavior)

    probabilities = train_briefly(logs)["dqn-1"](observations)[:, 2]

    assert probabilities[observations[:, 0] < -0.3].mean() < 0.05
    assert probabilities[observations[:, 0] > 0.3].mean() > 0.95


def test_unavailable_action_is_not_learned_as_bad(make_toy_logs, train_briefly):
    observations = sample_observations()
    is_restricted = np.arange(600)[:, None] % 4 > 0  # Not predictable from the features.
    behavior = np.where(is_restricted, [0.5, 0.5, 0], 1 / 3)
    logs = make_toy_logs(observations, [0, 0.3, 0.6], behavior=behavior)
    logs = replace(logs, available=logs.behavior > 0)

    target = compute_targets(bind(train_briefly(logs), logs), logs)["dqn-1"]

    assert target[logs.available[:, 2], 2].mean() > 0.9
    assert target[~logs.available[:, 2], 1].mean() > 0.9


@pytest.mark.parametrize(("minority_weight", "expected_action"), [(1, 0), (12, 1), (0, 0)])
def test_weights_decide_between_unobserved_groups(
    make_toy_logs, train_briefly, minority_weight, expected_action
):
    observations, is_minority = sample_observations(), np.arange(600) % 4 == 0
    logs = make_toy_logs(observations, np.where(is_minority[:, None], [0, 1], [1, 0]), steps=2)
    logs = replace(logs, weights=np.where(is_minority, minority_weight, 1.0))

    assert train_briefly(logs)["dqn-1"](observations)[:, expected_action].mean() > 0.85


@pytest.mark.parametrize(
    ("student_count", "options"),
    [
        (2, {}),
        (4, {"steps": 1}),
        (40, {"noise": 0}),
        (40, {"behavior": [1, 0]}),
        (40, {"steps": np.arange(40) % 3 + 1, "dense": True}),
    ],
)
def test_degenerate_logs_give_valid_policies(make_toy_logs, train_briefly, student_count, options):
    observations = sample_observations(student_count)
    observations[::2, 1], observations[:, 2] = np.nan, 3
    logs = make_toy_logs(observations, [0, 0], **options)

    for network in train_briefly(logs).values():
        assert network(observations).sum(axis=1) == pytest.approx(1)
        if "behavior" in options:
            assert network(observations)[:, 0].min() > 0.99
