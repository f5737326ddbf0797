import numpy as np

from policies.training import sample_training_mask


def test_collect_episodes_returns_complete_variable_length_episodes(logged_episodes):
    countdowns = np.concatenate([np.arange(length, 0, -1) for length in logged_episodes.lengths])
    assert set(logged_episodes.lengths) == {1, 2, 3, 4}
    assert np.array_equal(logged_episodes.observations[:, 1], 1000 * countdowns)
    assert logged_episodes.compute_returns().sum() == 100 * np.sum(
        logged_episodes.action_indices == (logged_episodes.observations[:, 0] > 0)
    )


def test_sample_training_mask_depends_on_seed_but_not_row_order():
    fingerprints = np.random.default_rng(0).integers(2**64, size=90, dtype=np.uint64)
    mask = sample_training_mask(fingerprints, 1 / 3, seed=0)

    assert mask.sum() == 30
    assert np.array_equal(sample_training_mask(fingerprints[::-1], 1 / 3, seed=0), mask[::-1])
    assert not np.array_equal(sample_training_mask(fingerprints, 1 / 3, seed=1), mask)
