"""Planted clusters of the paper's sizes, for testing and benchmarking TICC."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats.contingency import crosstab

from planner_plugin.paper import TICC

CLUSTER_SIZES = (345, 678, 101, 24)
# (distance, strength) arguments of `make_clusters`.
SEPARATIONS = ((5, 0), (6, 0), (0, 0.95), (0, 0.99), (0, 0.999), (5, 0.8))


def sample_sparse_precision(
    feature_count: int, window: int, strength: float, rng: np.random.Generator
) -> NDArray:
    """Sample a block-Toeplitz precision matrix I + A, with sparse off-diagonal A.

    Args:
        feature_count: Size of a block.
        window: Block count along each axis.
        strength: In [0, 1), the magnitude of A's most negative eigenvalue.
        rng: Random generator.

    Returns:
        (window × feature_count, window × feature_count), positive definite.
    """
    off_diagonal = np.zeros((window * feature_count, window * feature_count))
    block_shape = (feature_count, feature_count)
    for lag in range(window):
        block = rng.choice([-1, 1], block_shape) * rng.uniform(0.5, 1, block_shape)
        block *= rng.random(block.shape) < 3 / feature_count
        off_diagonal += np.kron(np.eye(window, k=lag), np.triu(block, 1) if lag == 0 else block)
    off_diagonal += off_diagonal.T
    return (
        np.eye(len(off_diagonal)) - strength * off_diagonal / np.linalg.eigvalsh(off_diagonal)[-1]
    )


def make_clusters(
    *,
    distance: float = 0,
    strength: float = 0,
    features: int = 117,
    window: int = 1,
    sizes: tuple[int, ...] = CLUSTER_SIZES,
    seed: int = 0,
) -> tuple[NDArray, NDArray]:
    """Sample students, in random order, from Gaussians in which every feature has variance 1.

    Args:
        distance: Distance between any two cluster means, in standard deviations of one feature.
        strength: In [0, 1), the off-diagonal strength of each cluster's precision matrix. At 0 the
            clusters have a common precision matrix of strength 0.5.
        features: Number of features.
        window: Rows per student.
        sizes: Student count of each cluster.
        seed: Random seed.

    Returns:
        (students × window, features) observations, and (students,) cluster labels.
    """
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    means = np.linalg.qr(rng.normal(size=(features, len(sizes))))[0].T * distance / np.sqrt(2)
    tied_precision = sample_sparse_precision(features, window, 0.5, rng)
    points = rng.normal(size=(len(labels), window * features))
    for cluster, mean in enumerate(means):
        precision = (
            sample_sparse_precision(features, window, strength, rng) if strength else tied_precision
        )
        cholesky_factor = np.linalg.cholesky(np.linalg.inv(precision))
        cholesky_factor /= np.linalg.norm(cholesky_factor, axis=1, keepdims=True)
        points[labels == cluster] = points[labels == cluster] @ cholesky_factor.T + np.tile(
            mean, window
        )
    return points.reshape(-1, features), labels


def compute_cluster_recovery(true_labels: NDArray, labels: NDArray) -> dict[str, dict[str, float]]:
    """Match each true group to the predicted cluster with the highest F1 score.

    Args:
        true_labels: (students,), true groups.
        labels: (students,), predicted clusters.

    Returns:
        `recall` and `precision` of the matched cluster, by true group.
    """
    (groups, _), counts = crosstab(true_labels, labels)
    group_sizes, cluster_sizes = counts.sum(axis=1), counts.sum(axis=0)
    matches = (counts / (group_sizes[:, None] + cluster_sizes)).argmax(axis=1)
    return {
        str(group): {
            "recall": row[match] / row.sum(),
            "precision": row[match] / cluster_sizes[match],
        }
        for group, row, match in zip(groups, counts, matches, strict=True)
    }


def compute_min_precision_recall(distance: float, strength: float, seed: int) -> list[float]:
    """Run TICC, with automatic cluster count, on one sample of planted clusters.

    Args:
        distance, strength, seed: As in `make_clusters`.

    Returns:
        The minimum of precision and recall for each planted cluster.
    """
    rows, true_labels = make_clusters(distance=distance, strength=strength, seed=seed)
    recovery = compute_cluster_recovery(true_labels, TICC().fit_predict(rows))
    return [min(metrics.values()) for metrics in recovery.values()]
