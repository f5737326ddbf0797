import numpy as np

from policies import Always
from simulations.semester import simulate
from simulations.truth import true_values


def get_skewed_probabilities(observations):
    return np.tile([0.7, 0.0, 0.3], (len(observations), 1))


def test_true_values_uses_same_students_as_simulate():
    logs = simulate(2000, classroom="trait", policies=get_skewed_probabilities, seed=5)
    policies = {"same": get_skewed_probabilities, "other": Always("PS")}
    truth = true_values(policies, classroom="trait", students=2000, seed=5)

    assert (truth.initial_observations == logs.initial_observations).all()
    residuals = logs.returns() - truth.values["same"]
    assert abs(residuals.mean()) < 3 * residuals.std() / np.sqrt(2000)
    assert residuals.std() < 0.11  # Only the sampling noise of 46 post-test steps.
    is_low_trait = truth.types <= "self-regulation decile 05"
    assigned_values = truth.get_assigned_values(np.where(is_low_trait, "same", "other"))
    assert (
        assigned_values == np.where(is_low_trait, truth.values["same"], truth.values["other"])
    ).all()
