import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.training import Episodes
from policies.training.replay_buffer import ReplayBuffer, compute_n_step_returns


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=6), min_size=1, max_size=5),
    st.integers(1, 4),
)
def test_compute_n_step_returns_matches_reference_loop(episodes, n):
    potential = [
        np.mean([sum(episode[t:]) for episode in episodes if t < len(episode)] or [0])
        for t in range(6 + n)
    ]
    expected = [
        sum(episode[t : t + n]) - potential[t] + potential[t + n] * (t + n < len(episode))
        for episode in episodes
        for t in range(len(episode))
    ]
    lengths = np.array([len(episode) for episode in episodes])

    returns, _, dones = compute_n_step_returns(
        np.concatenate(episodes), lengths, np.ones(len(lengths)), n
    )

    assert returns == pytest.approx(expected, abs=1e-9)
    assert dones.tolist() == [
        t + n >= len(episode) for episode in episodes for t in range(len(episode))
    ]


def test_replay_buffer_samples_in_proportion_to_weights():
    weights = np.array([0, 1, 0, 3, 0])
    episodes = Episodes(np.zeros((5, 1)), np.arange(5), np.zeros(5), np.ones(5, int), weights)

    sampled_actions = (
        ReplayBuffer(episodes, np.random.default_rng(0)).sample(4000).actions.numpy().ravel()
    )

    assert set(sampled_actions) == {1, 3}
    assert np.mean(sampled_actions == 3) == pytest.approx(0.75, abs=0.03)
