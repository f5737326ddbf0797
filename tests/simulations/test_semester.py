import numpy as np
import pytest

from its_env import ACTIONS, FEATURE_NAMES
from policies import Always, Columns, Logged, Uniform, declare
from simulations.semester import simulate


def get_skewed_probabilities(observations):
    return np.tile([0.7, 0.0, 0.3], (len(observations), 1))


def test_simulate_samples_actions_with_logged_propensities():
    logs = simulate(1000, policies=get_skewed_probabilities)
    assert np.bincount(logs.taken) / 12_000 == pytest.approx([0.7, 0, 0.3], abs=0.015)
    assert logs.propensities == pytest.approx(np.where(logs.taken == 0, 0.7, 0.3))
    assert logs.assigned_policies is None and (logs.propensities > 0).all()


def test_simulate_logs_observation_before_action():
    logs = simulate(40)
    observations, actions = logs.pad_episodes(logs.observations), logs.pad_episodes(logs.taken)
    example_counts = observations[:, :, FEATURE_NAMES.index("problems_WE")]
    assert (example_counts == (actions == 0).cumsum(axis=1) - (actions == 0)).all()
    assert not logs.pad_episodes(logs.rewards)[:, :11].any()


def test_simulate_treats_default_uniform_and_logged_as_one_policy():
    expected = simulate(30, seed=3)
    for policy in (Uniform(), Logged()):
        assert (simulate(30, policies=policy, seed=3).rewards == expected.rewards).all()
    assert set(expected.students).isdisjoint(simulate(30, seed=4).students)


def test_simulate_assigns_one_policy_per_student_with_common_random_numbers():
    policies = {action: Always(action) for action in ACTIONS}
    logs = simulate(300, policies=policies)
    assert (np.array(ACTIONS)[logs.taken] == logs.assigned_policies[logs.episode_indices]).all()
    assert (logs.assigned_propensities == 1 / 3).all() and (logs.propensities == 1).all()
    for name, policy in policies.items():
        mask = logs.assigned_policies == name
        assert 70 < mask.sum() < 130
        assert (logs.returns() == simulate(300, policies=policy).returns())[mask].all()


def test_simulate_binds_declared_features_and_actions():
    def choose_by_pretest(observations):
        return np.column_stack([observations[:, 0] >= 0.5, observations[:, 0] < 0.5])

    logs = simulate(
        50, policies=declare(choose_by_pretest, features=["pretest"], actions=["PS", "WE"])
    )
    assert (logs.taken == (logs.observations[:, FEATURE_NAMES.index("pretest")] >= 0.5)).all()


@pytest.mark.parametrize(
    ("student_count", "policies", "message"),
    [(0, None, "at least 1"), (10**9, None, "at most"), (5, {"box": Columns("p_")}, "'box'")],
)
def test_simulate_rejects_invalid_arguments(student_count, policies, message):
    with pytest.raises(ValueError, match=message):
        simulate(student_count, policies=policies)
