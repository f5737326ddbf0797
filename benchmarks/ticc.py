"""TICC against fast-ticc, on synthetic clusters that differ in mean and in covariance."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Comparison, measure_seconds, run_peer
from planner_plugin.paper import TICC
from planner_plugin.stats.scaling import standardize
from simulations.studies.paper.planted import CLUSTER_SIZES, make_clusters


def compare_ticc(window: int, feature_count: int = 117) -> Comparison:
    """Time both implementations, and score their labels by the adjusted Rand index.

    Args:
        window: TICC's window size, which is also the length of each series.
        feature_count: Features per row.

    Returns:
        The comparison.
    """
    rows, true_labels = make_clusters(
        distance=6, strength=0.9, features=feature_count, window=window
    )
    rows = standardize(rows)
    model, lengths = TICC(len(CLUSTER_SIZES), window=window), np.full(len(true_labels), window)
    seconds, labels = measure_seconds(lambda: model.fit_predict(rows, lengths=lengths), repeats=3)
    with TemporaryDirectory() as directory:
        np.save(
            path := Path(directory) / "students.npy",
            rows.reshape(len(true_labels), window, feature_count),
        )
        peer_result = run_peer("fast-ticc", "fast_ticc_clusters.py", path, len(CLUSTER_SIZES))
    our_score, peer_score = (
        adjusted_rand_score(true_labels, predicted)
        for predicted in (labels[::window], peer_result["labels"])
    )
    quality = f"adjusted Rand index {our_score:.2f} against {peer_score:.2f}"
    return Comparison(
        f"TICC, window {window}", "fast-ticc", seconds, peer_result["seconds"], 20, quality
    )


def run_benchmark() -> list[Comparison]:
    """Return the comparisons for windows 1 and 2."""
    return [compare_ticc(window=1), compare_ticc(window=2)]
