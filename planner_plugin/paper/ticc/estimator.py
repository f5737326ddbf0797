"""Toeplitz inverse covariance-based clustering (Hallac et al. 2017), for many short series."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import euclidean_distances, silhouette_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from planner_plugin.paper.ticc.initialization import (
    assign_clusters,
    find_initial_partitions,
    get_log_evidence,
)
from planner_plugin.paper.ticc.lasso import solve_toeplitz_lasso
from planner_plugin.paper.ticc.marginal_likelihood import PRIOR, Partition, compute_squared_norms


@dataclass(frozen=True)
class TICCSettings:
    """Settings of TICC's model selection and EM loop.

    Attributes:
        max_cluster_count: Largest cluster count that is compared by silhouette.
        silhouette_tolerance: Silhouettes this close to the best are tied; log evidence decides.
        min_cluster_size: Default of `TICC.min_size`.
        sample_size: Maximum number of windows used for initialization and silhouettes.
        max_iterations: Maximum number of EM iterations.
        convergence_fraction: EM stops when at most this fraction of the labels changes.
    """

    max_cluster_count: int = 6
    silhouette_tolerance: float = 0.05
    min_cluster_size: int = 10
    sample_size: int = 3000
    max_iterations: int = 20
    convergence_fraction: float = 0.002


SETTINGS = TICCSettings()


@dataclass(frozen=True)
class Windows:
    """All sliding windows of consecutive rows within one student's episode.

    Attributes:
        values: (windows, window × features), the earliest row first.
        steps: (windows,), each window's zero-based index within its episode.
        window_indices: (rows,), the window that starts at each row, or else its episode's last.
    """

    values: NDArray
    steps: NDArray
    window_indices: NDArray

    @classmethod
    def from_rows(cls, rows: NDArray, lengths: ArrayLike | None, window: int) -> Self:
        """Extract the windows of concatenated episodes.

        Args:
            rows: (rows, features).
            lengths: (students,), each student's row count. None means one row per student.
            window: Row count of a window.

        Returns:
            The windows, in row order.
        """
        lengths = np.ones(len(rows), int) if lengths is None else np.asarray(lengths)
        if lengths.sum() != len(rows) or lengths.min() < window:
            raise ValueError(
                f"lengths must sum to the row count, {len(rows)}, and each must be at least "
                f"window={window}, got sum {lengths.sum()} and minimum {lengths.min()}. "
                "Pass each student's row count."
            )
        steps = np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        is_start = steps + window <= np.repeat(lengths, lengths)
        values = rows[np.flatnonzero(is_start)[:, None] + np.arange(window)]
        return cls(values.reshape(len(values), -1), steps[is_start], np.cumsum(is_start) - 1)


@dataclass(frozen=True)
class GaussianComponent:
    """One cluster's distribution over windows.

    Attributes:
        mean: (window × features,).
        precision: (window × features, window × features).
        weight: Mixture weight.
    """

    mean: NDArray
    precision: NDArray
    weight: float

    def compute_log_density(self, windows: NDArray) -> NDArray:
        """Return the log density of each row of `windows`, up to a constant."""
        factor = np.linalg.cholesky(self.precision)
        squared_distances = compute_squared_norms((windows - self.mean) @ factor)
        return np.log(np.diag(factor)).sum() - squared_distances / 2


def compute_viterbi_scores(
    log_densities: NDArray, steps: NDArray, switch_penalty: float
) -> NDArray:
    """Run TICC's E-step: maximize the total log density minus the switch penalties, by Viterbi.

    Args:
        log_densities: (windows, clusters).
        steps: (windows,), each window's index within its episode. Step 0 has no predecessor.
        switch_penalty: Cost of each change of cluster within an episode.

    Returns:
        (windows, clusters), scores whose row-wise argmax is the optimal label sequence.
    """
    scores = log_densities.copy()
    rows_by_step = [np.flatnonzero(steps == step) for step in range(1, steps.max() + 1)]
    for rows in rows_by_step:
        previous = scores[rows - 1]
        scores[rows] += np.maximum(previous, previous.max(axis=1, keepdims=True) - switch_penalty)
    for rows in reversed(rows_by_step):
        scores[rows - 1, scores[rows].argmax(axis=1)] += switch_penalty
    return scores


class TICC(ClusterMixin, BaseEstimator):
    """Cluster windows of rows, each cluster a Gaussian with a sparse block-Toeplitz precision.

    Features are standardized first. Unlike in Hallac et al., the score of a student's first window
    includes the log mixture weight, so a small cluster does not absorb a large one's outliers.

    Args:
        n_clusters: Maximum cluster count. None selects from 1 to 6, by silhouette.
        window: Row count of a window.
        sparsity: The lasso's λ. None is √(log columns / windows), so small clusters are sparser.
        switch_penalty: β, in nats, for each change of cluster within an episode.
        min_size: A cluster with fewer windows is merged into the others.
        random_state: Seed of the initialization. None is 0.

    Attributes:
        labels_: (rows,), the cluster of the window that starts at each row.
        means_: (clusters, window × features), in the input's units, as `precisions_` are.
        precisions_: (clusters, window × features, window × features).
        weights_: (clusters,), mixture weights.
        silhouettes_: Mean silhouette by cluster count. Set only if `n_clusters` is None.

    Examples:
        >>> rows = np.random.default_rng(0).normal(size=(100, 3))
        >>> rows[:40] += 10
        >>> model = TICC(n_clusters=2).fit(rows)
        >>> sorted(np.bincount(model.labels_).tolist())
        [40, 60]
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        window: int = 1,
        sparsity: float | None = None,
        switch_penalty: float = 20.0,
        min_size: int = SETTINGS.min_cluster_size,
        random_state: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.window = window
        self.sparsity = sparsity
        self.switch_penalty = switch_penalty
        self.min_size = min_size
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, *, lengths: ArrayLike | None = None) -> Self:
        """Fit the clusters by hard EM.

        Args:
            X: (rows, features), the students' episodes, concatenated.
            y: Ignored.
            lengths: (students,), each student's row count. None means one row per student.

        Returns:
            The fitted estimator.
        """
        self._validate_settings()
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        self.scaler_ = StandardScaler().fit(rows)
        windows = Windows.from_rows(self.scaler_.transform(rows), lengths, self.window)

        # Overlapping windows would leak into each other's leave-one-out densities.
        rng = np.random.default_rng(self.random_state or 0)
        disjoint_indices = np.flatnonzero(windows.steps % self.window == 0)
        sample_indices = rng.permutation(disjoint_indices)[: SETTINGS.sample_size]
        points = windows.values[sample_indices]
        max_cluster_count = self.n_clusters or SETTINGS.max_cluster_count
        partitions = find_initial_partitions(points, max_cluster_count, max(self.min_size, 2), rng)
        if self.n_clusters is None:
            self.silhouettes_ = compute_silhouettes(points, partitions)
            threshold = max(self.silhouettes_.values()) - SETTINGS.silhouette_tolerance
            tied = [partitions[k] for k, score in self.silhouettes_.items() if score >= threshold]
            initial_partition = max(tied, key=get_log_evidence)
        else:
            initial_partition = partitions[max(partitions)]

        labels = np.full(len(windows.values), -1)
        labels[sample_indices] = initial_partition.labels
        self.clusters_ = self._run_em(windows, labels)
        scores = self._score_windows(windows, self.clusters_)
        self.labels_ = scores.argmax(axis=1)[windows.window_indices]

        center, scale = np.tile([self.scaler_.mean_, self.scaler_.scale_], self.window)
        self.means_ = center + scale * np.array([c.mean for c in self.clusters_])
        self.precisions_ = np.array([c.precision for c in self.clusters_]) / np.outer(scale, scale)
        self.weights_ = np.array([c.weight for c in self.clusters_])
        return self

    def predict(self, X: ArrayLike, *, lengths: ArrayLike | None = None) -> NDArray:
        """Label the rows of new students, each student independently of the others.

        Args:
            X: (rows, features), the students' episodes, concatenated.
            lengths: (students,), each student's row count. None means one row per student.

        Returns:
            (rows,), cluster labels.
        """
        check_is_fitted(self)
        rows = self.scaler_.transform(validate_data(self, X, dtype=np.float64, reset=False))
        windows = Windows.from_rows(rows, lengths, self.window)
        return self._score_windows(windows, self.clusters_).argmax(axis=1)[windows.window_indices]

    def _validate_settings(self) -> None:
        for name in ("n_clusters", "window", "sparsity", "min_size"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"TICC's {name} must be positive, got {value}.")
        if self.switch_penalty < 0:
            raise ValueError(
                f"TICC's switch_penalty must be non-negative, got {self.switch_penalty}."
            )

    def _run_em(self, windows: Windows, labels: NDArray) -> list[GaussianComponent]:
        """Run hard EM from `labels`, in which -1 marks an unlabeled window."""
        clusters: list[GaussianComponent] = []
        for _ in range(SETTINGS.max_iterations):
            cluster_count, labeled_count = labels.max() + 1, int(np.sum(labels >= 0))
            warm_starts = (
                [c.precision for c in clusters]
                if len(clusters) == cluster_count
                else [None] * cluster_count
            )
            clusters = [
                self._fit_component(windows.values[labels == k], labeled_count, precision)
                for k, precision in enumerate(warm_starts)
            ]
            scores = self._score_windows(windows, clusters)
            previous, labels = labels, assign_clusters(scores, self.min_size)
            is_stable = np.mean(labels != previous) <= SETTINGS.convergence_fraction
            if labels.max() + 1 == cluster_count and is_stable:
                break
        return clusters

    def _fit_component(
        self, members: NDArray, labeled_count: int, initial_precision: NDArray | None
    ) -> GaussianComponent:
        member_count, column_count = members.shape
        mean = members.mean(axis=0)
        centered = members - mean
        covariance = centered.T @ centered / member_count
        np.fill_diagonal(covariance, np.maximum(np.diag(covariance), PRIOR.min_variance))
        sparsity = self.sparsity or np.sqrt(np.log(column_count + 1) / member_count)
        precision = solve_toeplitz_lasso(
            covariance, sparsity, window=self.window, initial_precision=initial_precision
        )
        return GaussianComponent(mean, precision, member_count / labeled_count)

    def _score_windows(self, windows: Windows, clusters: list[GaussianComponent]) -> NDArray:
        log_densities = np.column_stack([c.compute_log_density(windows.values) for c in clusters])
        log_densities[windows.steps == 0] += np.log([c.weight for c in clusters])
        return compute_viterbi_scores(log_densities, windows.steps, self.switch_penalty)


def compute_silhouettes(points: NDArray, partitions: dict[int, Partition]) -> dict[int, float]:
    """Compute each partition's mean silhouette.

    Args:
        points: (points, features).
        partitions: Partitions of `points`, by cluster count.

    Returns:
        Silhouettes by cluster count, clipped below at 0. A single cluster scores 0.
    """
    distances = euclidean_distances(points)
    scores = {1: 0.0}
    for cluster_count in sorted(partitions.keys() - {1}):
        score = silhouette_score(distances, partitions[cluster_count].labels, metric="precomputed")
        scores[cluster_count] = max(float(score), 0)
    return scores
