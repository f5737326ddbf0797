from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from planner_plugin.paper import TICC
from planner_plugin.paper.ticc.estimator import Windows, compute_viterbi_scores
from simulations.studies.paper.planted import compute_cluster_recovery, make_clusters

DIFFERENCES = {
    "mean": {"distance": 6},
    "covariance": {"strength": 0.99},
    "both": {"distance": 5, "strength": 0.8},
}


@given(st.lists(st.integers(1, 3), min_size=1, max_size=2), st.floats(0, 4), st.integers(0, 999))
def test_compute_viterbi_scores_matches_enumeration(lengths, penalty, seed):
    steps = np.concatenate([np.arange(length) for length in lengths])
    log_densities = np.random.default_rng(seed).normal(0, 2, (len(steps), 3))

    def compute_objective(labels):
        switches = (np.diff(labels) != 0) & (steps[1:] > 0)
        return log_densities[np.arange(len(log_densities)), labels].sum() - penalty * switches.sum()

    max_objective = max(
        compute_objective(list(labels)) for labels in product(range(3), repeat=len(steps))
    )
    assert compute_objective(
        compute_viterbi_scores(log_densities, steps, penalty).argmax(axis=1)
    ) == pytest.approx(max_objective)


def test_windows_from_rows_respects_episode_boundaries():
    windows = Windows.from_rows(np.arange(5.0)[:, None], [3, 2], 2)

    assert windows.values.tolist() == [[0, 1], [1, 2], [3, 4]]
    assert windows.window_indices.tolist() == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("window", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("difference", DIFFERENCES)
def test_ticc_recovers_planted_clusters_without_n_clusters(difference, window):
    rows, true_labels = make_clusters(**DIFFERENCES[difference], window=window)

    labels = TICC(window=window).fit_predict(rows, lengths=np.full(len(true_labels), window))

    recovery = compute_cluster_recovery(true_labels, labels[::window])
    assert min(min(metrics.values()) for metrics in recovery.values()) >= 0.8


def test_ticc_window_separates_groups_by_autocorrelation():
    rng = np.random.default_rng(0)
    true_labels = np.arange(200) % 2
    series = rng.normal(size=(200, 6, 4))
    for step in range(1, 6):
        autoregressive_term = np.where(true_labels, 0.8, -0.8)[:, None] * series[:, step - 1]
        series[:, step] = autoregressive_term + 0.6 * series[:, step]

    def compute_rand_index(window):
        labels = TICC(2, window=window).fit_predict(series.reshape(-1, 4), lengths=[6] * 200)
        return adjusted_rand_score(true_labels.repeat(6), labels)

    assert compute_rand_index(window=2) > 0.95
    assert compute_rand_index(window=1) < 0.1


def test_ticc_labels_are_invariant_to_batching_order_and_scale():
    rows, _ = make_clusters(distance=5, features=10, sizes=(100, 60))
    model = TICC().fit(rows)
    order = np.random.default_rng(0).permutation(len(rows))
    rescaled = make_pipeline(StandardScaler(), TICC()).fit_predict(rows * [1000, *[1] * 9])

    assert np.array_equal(model.predict(rows[order]), model.labels_[order])
    assert [model.predict(row[None])[0] for row in rows[:20]] == model.labels_[:20].tolist()
    assert adjusted_rand_score(rescaled, model.labels_) == 1


@given(st.integers(2, 40), st.sampled_from([1, 3, 117]), st.booleans(), st.integers(0, 99))
def test_ticc_returns_finite_clusters_of_min_size_on_degenerate_data(
    student_count, feature_count, binary, seed
):
    rows = np.random.default_rng(seed).normal(size=(student_count, feature_count))
    rows = (rows > 1).astype(float) if binary else rows
    rows[0] *= 1000
    rows = np.column_stack([rows, rows[:, 0], np.ones(student_count)])

    model = TICC().fit(rows)

    assert np.isfinite(model.precisions_).all()
    assert np.bincount(model.labels_).min() >= min(student_count, model.min_size)


@pytest.mark.parametrize(
    ("model", "lengths", "message"),
    [
        (TICC(0), None, "n_clusters must be positive, got 0"),
        (TICC(switch_penalty=-1), None, "switch_penalty must be non-negative, got -1"),
        (TICC(window=2), None, "at least window=2"),
        (TICC(), [2, 2], "the row count, 6"),
    ],
)
def test_ticc_rejects_invalid_settings(model, lengths, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(6), lengths=lengths)
