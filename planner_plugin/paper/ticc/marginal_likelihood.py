"""Bayesian Gaussian mixtures that score a partition, for TICC's initialization.

With about as many features as members, a cluster overfits its members, so plain EM never leaves
its initial partition. Here the means and covariances are integrated out under a
normal-inverse-Wishart prior: each point gets a leave-one-out predictive density, and partitions
are compared by log evidence (log marginal likelihood). Points must be standardized. Constants
common to all partitions are omitted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, eigvalsh, get_lapack_funcs
from scipy.special import gammaln


@dataclass(frozen=True)
class PriorSettings:
    """Hyperparameters of the normal-inverse-Wishart prior.

    Attributes:
        mean_precision: κ₀, the count of pseudo-observations that shrink a cluster's mean to 0.
        strength_grid: Strengths of the covariance prior, in pseudo-observations per feature.
        scale_grid: Ratios of the prior variance to the cluster's sample variance.
        min_variance: Lower bound on a cluster's variance.
    """

    mean_precision: int = 10
    strength_grid: tuple[float, ...] = tuple(np.geomspace(0.02, 20, 24))
    scale_grid: tuple[float, ...] = tuple(np.geomspace(0.25, 1, 12))
    min_variance: float = 0.05


PRIOR = PriorSettings()


@dataclass(frozen=True)
class Partition:
    """Cluster labels and their scores.

    Attributes:
        labels: (points,), consecutive integers from 0.
        log_densities: (points, clusters), log p(point, cluster | other points and their labels).
        log_evidence: log p(points, labels).
    """

    labels: NDArray
    log_densities: NDArray
    log_evidence: float

    @property
    def cluster_count(self) -> int:
        """The number of clusters."""
        return self.log_densities.shape[1]


@dataclass(frozen=True)
class CovariancePosterior:
    """The inverse-Wishart posterior of a covariance matrix, Σ ~ IW(Ψ, ν).

    Attributes:
        precision_cholesky: (features, features), W with WWᵀ = Ψ⁻¹.
        degrees_of_freedom: ν.
        half_log_determinant: log det Ψ / 2.
        log_evidence: Log marginal likelihood of the points, without the terms of their means.
    """

    precision_cholesky: NDArray
    degrees_of_freedom: float
    half_log_determinant: float
    log_evidence: float


def fit_covariance_posterior(scatter: NDArray, point_count: int) -> CovariancePosterior:
    """Shrink a covariance toward a multiple of the identity, by empirical Bayes.

    Args:
        scatter: (features, features), the scatter matrix.
        point_count: Number of points summed in `scatter`.

    Returns:
        The posterior under the prior strength and scale that maximize the log evidence.
    """
    feature_count = len(scatter)
    eigenvalues = eigvalsh(scatter, driver="ev", check_finite=False)
    eigenvalues = np.maximum(eigenvalues, 0).astype(np.float64)
    variance = max(eigenvalues.mean() / point_count, PRIOR.min_variance)
    strengths = feature_count * np.array(PRIOR.strength_grid)[:, None]  # (strengths, 1)
    ridges = (strengths + 1) * variance * np.array(PRIOR.scale_grid)  # (strengths, scales)
    prior_dof = strengths + feature_count + 1
    posterior_dof = prior_dof + point_count
    shapes = (prior_dof - np.arange(feature_count)) / 2
    half_log_dets = np.log(eigenvalues + ridges[..., None]).sum(axis=-1) / 2
    log_evidences = prior_dof * feature_count * np.log(ridges) / 2 - posterior_dof * half_log_dets
    log_gamma_ratios = gammaln(shapes + point_count / 2) - gammaln(shapes)
    log_evidences += log_gamma_ratios.sum(axis=1, keepdims=True)
    best = np.unravel_index(log_evidences.argmax(), log_evidences.shape)

    ridge = np.diag(np.full(feature_count, ridges[best], scatter.dtype))
    factor = cholesky(scatter + ridge, check_finite=False)
    (invert,) = get_lapack_funcs(("trtri",), (factor,))
    return CovariancePosterior(
        invert(factor)[0], posterior_dof[best[0], 0], half_log_dets[best], log_evidences[best]
    )


def compute_cluster_moments(members: NDArray) -> tuple[NDArray, NDArray, float]:
    """Compute a cluster's posterior statistics.

    Args:
        members: (members, features).

    Returns:
        The posterior mean, the scatter matrix, and the log evidence of the mean and cluster size.
    """
    member_count, feature_count = members.shape
    mean = members.sum(axis=0) / (member_count + PRIOR.mean_precision)
    centered = members - mean
    scatter = centered.T @ centered + PRIOR.mean_precision * np.outer(mean, mean)
    penalty = feature_count / 2 * np.log1p(member_count / PRIOR.mean_precision)
    return mean, scatter, gammaln(member_count) - penalty


def compute_log_predictive_density(
    squared_distances: NDArray, is_member: NDArray, posterior: CovariancePosterior
) -> NDArray:
    """Compute log(cluster size × Student-t density), leave-one-out for the cluster's members.

    Args:
        squared_distances: (points,), (x - μ)ᵀ Ψ⁻¹ (x - μ).
        is_member: (points,), the cluster's membership mask.
        posterior: The cluster's covariance posterior.

    Returns:
        (points,), the log densities.
    """
    feature_count = len(posterior.precision_cholesky)
    counts = is_member.sum() - np.array([0, 1])  # For a non-member, then for a member.
    dof = posterior.degrees_of_freedom - np.array([0, 1])
    shrinkage = (counts + PRIOR.mean_precision) / (counts + PRIOR.mean_precision + 1)
    offsets = gammaln((dof + 1) / 2) - gammaln((dof + 1 - feature_count) / 2)
    offsets += (
        np.log(counts) + feature_count / 2 * np.log(shrinkage) - posterior.half_log_determinant
    )
    log_densities = offsets[0] - (dof[0] + 1) / 2 * np.log1p(squared_distances * shrinkage[0])
    determinant_ratios = np.maximum(1 - squared_distances[is_member] / shrinkage[1], 1e-6)
    log_densities[is_member] = offsets[1] + dof[1] / 2 * np.log(determinant_ratios)
    return log_densities


def compute_squared_norms(rows: NDArray) -> NDArray:
    """Return the squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def make_full_covariance_scorer(points: NDArray) -> Callable[[NDArray], Partition]:
    """Build a partition scorer for a mixture with one mean and one covariance per cluster.

    Args:
        points: (points, features), standardized.

    Returns:
        A function from (points,) labels to their scored partition.
    """

    @cache  # A split or a reassignment leaves most clusters unchanged.
    def score_cluster(membership: bytes) -> tuple[NDArray, float]:
        is_member = np.frombuffer(membership, bool)
        mean, scatter, mean_log_evidence = compute_cluster_moments(points[is_member])
        posterior = fit_covariance_posterior(scatter, int(is_member.sum()))
        squared_distances = compute_squared_norms((points - mean) @ posterior.precision_cholesky)
        log_densities = compute_log_predictive_density(squared_distances, is_member, posterior)
        return log_densities, mean_log_evidence + posterior.log_evidence

    def score_partition(labels: NDArray) -> Partition:
        clusters = [score_cluster((labels == k).tobytes()) for k in range(labels.max() + 1)]
        log_densities, log_evidences = zip(*clusters, strict=True)
        return Partition(labels, np.column_stack(log_densities), sum(log_evidences))

    return score_partition


def score_tied_covariance(points: NDArray, labels: NDArray) -> Partition:
    """Score a partition under a mixture whose clusters have a common covariance.

    Args:
        points: (points, features), standardized.
        labels: (points,), consecutive integers from 0.

    Returns:
        The scored partition.
    """
    point_count, feature_count = points.shape
    is_member = labels[:, None] == np.arange(labels.max() + 1)
    counts = is_member.sum(axis=0)
    moments = (compute_cluster_moments(points[mask]) for mask in is_member.T)
    means, scatters, log_evidences = zip(*moments, strict=True)
    posterior = fit_covariance_posterior(np.sum(scatters, axis=0), point_count)
    whitened = points @ posterior.precision_cholesky
    centers = np.array(means) @ posterior.precision_cholesky
    squared_distances = (
        compute_squared_norms(whitened)[:, None]
        - 2 * whitened @ centers.T
        + compute_squared_norms(centers)
    )
    # Leave-one-out applies to the cluster's mean only, not to the tied covariance.
    weights = counts + PRIOR.mean_precision - is_member
    squared_distances = (
        squared_distances * ((weights + is_member) / weights) ** 2 * weights / (weights + 1)
    )
    log_densities = np.log(counts - is_member) - feature_count / 2 * np.log1p(1 / weights)
    log_densities -= (posterior.degrees_of_freedom - feature_count) / 2 * squared_distances
    return Partition(labels, log_densities, sum(log_evidences) + posterior.log_evidence)
