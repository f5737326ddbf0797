import numpy as np
import pytest

from planner_plugin.data.dataset import Logs


@pytest.fixture(scope="session")
def make_logs():
    """Build logs of equal lengths from (students, steps, ...) arrays and β of two actions."""

    def build_logs(states, action_indices, rewards, behavior=(0.5, 0.5), weights=None):
        student_count, step_count, feature_count = states.shape
        behavior = np.broadcast_to(behavior, (student_count, step_count, 2)).reshape(-1, 2)
        return Logs(
            features=tuple(f"x{index}" for index in range(feature_count)),
            actions=("a", "b"),
            students=np.arange(student_count).astype(str).astype(object),
            lengths=np.full(student_count, step_count),
            observations=states.reshape(-1, feature_count).astype(np.float32),
            taken=action_indices.ravel(),
            rewards=rewards.ravel().astype(float),
            propensities=behavior[np.arange(action_indices.size), action_indices.ravel()],
            behavior=behavior,
            weights=np.ones(student_count) if weights is None else weights,
        )

    return build_logs


@pytest.fixture(scope="session")
def make_two_type_logs(make_logs):
    """Build logs where always b, over always a, gains `effect` if x0 is high, else -`effect`."""

    def build_logs(student_count=400, step_count=2, effect=1.0, seed=0):
        rng = np.random.default_rng(seed)
        sign = np.where(np.arange(student_count) % 4 == 0, -1, 1)[:, None]
        action_indices = rng.integers(2, size=(student_count, step_count))
        learning_gain = sign * effect * (action_indices - 0.5).cumsum(axis=1) / step_count
        states = rng.normal(0, 0.3, (student_count, step_count, 4))
        states[..., :2] += 3 * sign[..., None]
        states[:, 1:, 2] = learning_gain[:, :-1] + states[:, 1:, 2] / 10
        states[..., 3] = np.arange(step_count)
        rewards = np.zeros((student_count, step_count))
        rewards[:, -1] = learning_gain[:, -1] + rng.normal(0, 0.2, student_count)
        return make_logs(states, action_indices, rewards)

    return build_logs
