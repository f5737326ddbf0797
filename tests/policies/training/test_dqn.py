import pickle
import random

import numpy as np
import torch

from policies.training.dqn import DQNLearner


def test_dqn_learner_matches_sb3_and_preserves_global_rng_states(logged_episodes):
    def serialize_global_rng_states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().numpy()))

    initial_states = serialize_global_rng_states()
    learner = DQNLearner(logged_episodes, 2, np.random.default_rng(0))
    learner.train_round(0, 30)

    assert serialize_global_rng_states() == initial_states
    expected, _ = learner.model.predict(
        learner.scaling(logged_episodes.observations), deterministic=True
    )
    assert np.array_equal(
        learner.to_network()(logged_episodes.observations).argmax(axis=1), expected
    )
