"""Initial partitions for TICC, found by a split-and-merge search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from planner_plugin.paper.ticc.marginal_likelihood import (
    Partition,
    fit_covariance_posterior,
    make_full_covariance_scorer,
    score_tied_covariance,
)


@dataclass(frozen=True)
class SearchSettings:
    """Settings of the split-and-merge search.

    Attributes:
        proposal_iterations: Hard EM iterations for each split proposal.
        final_iterations: Hard EM iterations for an accepted split or merge.
        power_iterations: Iterations for a kernel's leading eigenvector.
        outlier_fraction: Fraction of lowest-density points that is proposed as a new cluster.
        min_variance_ratio: Principal axes below this fraction of the largest variance are dropped.
    """

    proposal_iterations: int = 1
    final_iterations: int = 12
    power_iterations: int = 30
    outlier_fraction: float = 0.025
    min_variance_ratio: float = 1e-4


SETTINGS = SearchSettings()

get_log_evidence = attrgetter("log_evidence")


def assign_clusters(scores: NDArray, min_size: int) -> NDArray:
    """Assign each point to its highest-scoring cluster, dropping undersized clusters one by one.

    Args:
        scores: (points, clusters).
        min_size: Minimum member count of a cluster, unless it is the only one.

    Returns:
        (points,), labels that index the remaining clusters.
    """
    while True:
        labels = scores.argmax(axis=1)
        sizes = np.bincount(labels, minlength=scores.shape[1])
        if sizes.min() >= min_size or len(sizes) == 1:
            return labels
        scores = np.delete(scores, sizes.argmin(), axis=1)


def compute_linear_kernel(centered: NDArray) -> NDArray:
    """Return the Gram matrix of (points, features), which separates clusters by mean."""
    return centered @ centered.T


def compute_quadratic_kernel(centered: NDArray) -> NDArray:
    """Return squared cosines of the whitened points, which separate clusters by covariance."""
    posterior = fit_covariance_posterior(centered.T @ centered, len(centered))
    whitened = centered @ posterior.precision_cholesky
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-9
    kernel = (whitened @ whitened.T) ** 2
    np.fill_diagonal(kernel, 1 / whitened.shape[1])
    return kernel


def bisect_kernel(kernel: NDArray, min_size: int, rng: np.random.Generator) -> NDArray:
    """Split points by 2-means on the leading eigenvector of the centered kernel.

    Args:
        kernel: (points, points).
        min_size: Minimum size of each part, where a split allows it.
        rng: Draws the initial vector of the power iteration.

    Returns:
        Indices of the points in the smaller part.
    """
    vector = rng.standard_normal(len(kernel), np.float32)
    for _ in range(SETTINGS.power_iterations):
        vector = kernel @ (vector - vector.mean())
        vector /= np.linalg.norm(vector) + 1e-9
    order = np.argsort(vector)
    left_sizes = np.arange(1, len(order))
    right_sizes = left_sizes[::-1]
    partial_sums = np.cumsum(vector[order] - vector.mean())[:-1]
    between_variances = partial_sums**2 / (left_sizes * right_sizes)
    between_variances[np.minimum(left_sizes, right_sizes) < min_size] = -1
    return min(np.split(order, [between_variances.argmax() + 1]), key=len)


@dataclass(frozen=True)
class SplitMergeSearch:
    """A search over partitions under one mixture model.

    Attributes:
        points: (points, features), standardized.
        score_partition: Maps (points,) labels to their scored partition.
        kernels: Kernel functions, each of which proposes one split per cluster.
        min_size: Minimum member count of a cluster.
        rng: Random generator for the split proposals.
    """

    points: NDArray
    score_partition: Callable[[NDArray], Partition]
    kernels: Sequence[Callable[[NDArray], NDArray]]
    min_size: int
    rng: np.random.Generator

    def _refine_partition(self, labels: NDArray, max_iterations: int) -> Partition:
        """Run hard EM from `labels` while the log evidence increases."""
        current = self.score_partition(labels)
        for _ in range(max_iterations):
            labels = assign_clusters(current.log_densities, self.min_size)
            if labels.max() + 1 < current.cluster_count or np.array_equal(labels, current.labels):
                break
            updated = self.score_partition(labels)
            if updated.log_evidence <= current.log_evidence:
                break
            current = updated
        return current

    def _propose_splits(self, current: Partition) -> Iterator[NDArray]:
        """Yield labels with one new cluster: the lowest-density points, or part of a cluster."""
        order = np.argsort(current.log_densities.max(axis=1))
        proposals = [order[: max(self.min_size, int(SETTINGS.outlier_fraction * len(order)))]]
        for cluster in range(current.cluster_count):
            members = np.flatnonzero(current.labels == cluster)
            centered = self.points[members] - self.points[members].mean(axis=0)
            for kernel in self.kernels:
                proposals.append(members[bisect_kernel(kernel(centered), self.min_size, self.rng)])
        for indices in proposals:
            labels = current.labels.copy()
            labels[indices] = current.cluster_count
            if np.bincount(labels, minlength=current.cluster_count + 1).min() >= self.min_size:
                yield labels

    def iterate_partitions(
        self, max_cluster_count: int, alternatives: Sequence[Partition] = ()
    ) -> Iterator[Partition]:
        """Split greedily up to `max_cluster_count` + 1 clusters, then merge down to two.

        Args:
            max_cluster_count: Largest cluster count that the caller will use.
            alternatives: Partitions from another search, used as additional proposals.

        Yields:
            The single-cluster partition, then the partition after each split and merge.
        """
        current = self._refine_partition(np.zeros(len(self.points), int), 0)
        yield current
        while (count := current.cluster_count) <= max_cluster_count:
            matching = [other.labels for other in alternatives if other.cluster_count == count + 1]
            proposals = [
                self._refine_partition(labels, SETTINGS.proposal_iterations)
                for labels in [*self._propose_splits(current), *matching[-1:]]
            ]
            if not proposals:
                break
            labels = max(proposals, key=get_log_evidence).labels
            current = self._refine_partition(labels, SETTINGS.final_iterations)
            yield current
        while (count := current.cluster_count) > 2:
            merges = [np.delete(current.log_densities, cluster, axis=1) for cluster in range(count)]
            best_merge = max(merges, key=lambda log_densities: log_densities.max(axis=1).sum())
            labels = assign_clusters(best_merge, self.min_size)
            current = self._refine_partition(labels, SETTINGS.final_iterations)
            yield current


def find_initial_partitions(
    points: NDArray, max_cluster_count: int, min_size: int, rng: np.random.Generator
) -> dict[int, Partition]:
    """Search for partitions under a tied-covariance and a full-covariance mixture.

    Args:
        points: (points, features), standardized.
        max_cluster_count: Largest cluster count to return.
        min_size: Minimum member count of a cluster, unless it is the only one.
        rng: Random generator for the split proposals.

    Returns:
        The partition with the highest log evidence found, by cluster count.
    """
    # Zero-variance directions would favor large clusters, so they are dropped.
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    is_varying = variances >= SETTINGS.min_variance_ratio * variances[-1]
    points = (points @ axes[:, is_varying]).astype(np.float32)
    kernels = [compute_linear_kernel, compute_quadratic_kernel]
    tied_search = SplitMergeSearch(
        points, partial(score_tied_covariance, points), [compute_linear_kernel], min_size, rng
    )
    full_search = SplitMergeSearch(
        points, make_full_covariance_scorer(points), kernels, min_size, rng
    )
    partitions = list(tied_search.iterate_partitions(max_cluster_count))
    partitions += list(full_search.iterate_partitions(max_cluster_count, alternatives=partitions))
    return {
        partition.cluster_count: partition
        for partition in sorted(partitions, key=get_log_evidence)
        if partition.cluster_count <= max_cluster_count
    }
