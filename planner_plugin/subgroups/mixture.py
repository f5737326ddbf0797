"""Clustering of students: a greedily grown Gaussian mixture over principal component scores.

Initializations like that of k-means split a large cluster before they find one of 2%. Each round
therefore proposes new clusters around the students with the lowest density, as well as splits of
existing clusters, and accepts the best proposal if it improves the BIC. Outcomes are not used.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.stats.scaling import standardize


@dataclass(frozen=True)
class MixtureSettings:
    """Settings of the greedy Gaussian mixture.

    Attributes:
        max_component_count: Maximum number of principal components.
        min_component_variance: Eigenvalue that a principal component must exceed.
        max_cluster_count: Maximum number of clusters.
        min_cluster_size: Minimum number of students. A smaller cluster is not split off.
        max_sample_size: Number of students sampled for fitting. A cluster of 2% has 80 of 4,000.
        covariance_regularization: Added to each variance, so that a feature with few distinct
            values is not split into clusters.
        initial_iteration_count: EM iterations for the initial mixture.
        proposal_iteration_count: EM iterations for each proposal.
        final_iteration_count: Further EM iterations for the best proposal of a round.
        students_per_outlier: One in this many students, by lowest density, is an outlier.
        neighborhood_count: Number of proposals centered on a random outlier in each round.
        neighborhood_fraction: Fraction of the students in each such proposal.
        ica_iteration_count: FastICA iterations in the search for a skewed axis.
        ica_max_deviation: Standardized features are clipped to this magnitude for FastICA.
        ica_max_squared_score: Squared standardized projections are clipped to this value.
    """

    max_component_count: int = 8
    min_component_variance: float = 0.05
    max_cluster_count: int = 8
    min_cluster_size: int = 8
    max_sample_size: int = 4000
    covariance_regularization: float = 0.02
    initial_iteration_count: int = 5
    proposal_iteration_count: int = 4
    final_iteration_count: int = 20
    students_per_outlier: int = 25
    neighborhood_count: int = 4
    neighborhood_fraction: float = 0.015
    ica_iteration_count: int = 10
    ica_max_deviation: float = 3
    ica_max_squared_score: float = 25


SETTINGS = MixtureSettings()


@dataclass(frozen=True)
class Mixture:
    """A fitted Gaussian mixture over component scores.

    Attributes:
        means: (clusters, components).
        precisions: (clusters, components, components) inverse covariances.
        log_priors: (clusters,) log mixing weights.
        responsibilities: (clusters, students) posterior probability of each cluster.
        log_densities: (students,) log density under the mixture, up to a constant.
        penalized_log_likelihood: Log-likelihood minus the BIC penalty, or -inf if a cluster is
            smaller than `min_cluster_size`.
    """

    means: NDArray
    precisions: NDArray
    log_priors: NDArray
    responsibilities: NDArray
    log_densities: NDArray
    penalized_log_likelihood: float


def fit_clusters(logs: Logs, seed: int = 0) -> GaussianRule:
    """Cluster the students by their initial observations.

    Categorical features are excluded: each school or teacher would form a cluster, whether or not
    it was relevant.

    Args:
        logs: The logged episodes.
        seed: Seed for subsampling and for the proposals.

    Returns:
        A rule with one subgroup per cluster.
    """
    initial_observations, rng = logs.initial_observations, np.random.default_rng(seed)
    one_hot_features = {
        f"{column}={value}" for column, values in logs.categories.items() for value in values
    }
    is_numeric = np.array([feature not in one_hot_features for feature in logs.features], bool)
    standardized = standardize(initial_observations) * is_numeric
    axes = compute_principal_axes(standardized)
    sample = standardized[rng.permutation(len(standardized))[: SETTINGS.max_sample_size]]
    mixture = _grow_mixture(sample @ axes, np.ones((1, len(sample))), rng)
    if is_numeric.sum() > 2 * SETTINGS.max_component_count:
        extended_axes = np.column_stack([axes, _find_skewed_axis(sample, axes)])
        extended_mixture = _grow_mixture(sample @ extended_axes, mixture.responsibilities, rng)
        if len(extended_mixture.means) > len(mixture.means):
            axes, mixture = extended_axes, extended_mixture
    axes = axes * is_numeric[:, None]
    return GaussianRule.from_mixture(
        initial_observations, axes, mixture.means, mixture.precisions, mixture.log_priors
    )


def compute_principal_axes(standardized: NDArray) -> NDArray:
    """Compute the leading principal axes, whitened so that each component has variance 1.

    Args:
        standardized: (students, features) standardized observations.

    Returns:
        (features, components) axes, in decreasing order of explained variance.
    """
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(standardized))
    descending_indices = np.flatnonzero(variances > SETTINGS.min_component_variance)[::-1]
    indices = descending_indices[: SETTINGS.max_component_count]
    return axes[:, indices] / np.sqrt(variances[indices])


def _grow_mixture(scores: NDArray, responsibilities: NDArray, rng: np.random.Generator) -> Mixture:
    """Add clusters of the (students, components) `scores` while the BIC improves."""
    mixture = _run_em(scores, responsibilities, SETTINGS.initial_iteration_count)
    while scores.size and len(mixture.means) < SETTINGS.max_cluster_count:
        proposals = [
            _run_em(scores, proposed, SETTINGS.proposal_iteration_count)
            for proposed in _propose_responsibilities(scores, mixture, rng)
        ]
        best = max(proposals, key=lambda proposal: proposal.penalized_log_likelihood)
        best = _run_em(scores, best.responsibilities, SETTINGS.final_iteration_count)
        if best.penalized_log_likelihood <= mixture.penalized_log_likelihood:
            break
        mixture = best
    return mixture


def _find_skewed_axis(standardized: NDArray, axes: NDArray) -> NDArray:
    """Return the (features,) most skewed direction of the residuals of `axes`, by FastICA.

    A rare cluster adds too little variance to be a principal axis, but it produces a long tail.
    """
    scores = standardized @ axes
    residual_projection = np.eye(len(axes)) - axes @ np.linalg.lstsq(scores, standardized)[0]
    clipped = standardized.clip(-SETTINGS.ica_max_deviation, SETTINGS.ica_max_deviation)
    residuals = clipped @ residual_projection
    residuals -= residuals.mean(axis=0)
    direction = np.square(residuals).sum(axis=1) @ residuals
    for _ in range(SETTINGS.ica_iteration_count):
        projections = residuals @ direction
        squared_scores = np.square(projections / (projections.std() + 1e-12))
        direction = squared_scores.clip(max=SETTINGS.ica_max_squared_score) @ residuals
    direction = residual_projection @ direction
    return direction / max((standardized @ direction).std(), 1e-12)


def _propose_responsibilities(
    scores: NDArray, mixture: Mixture, rng: np.random.Generator
) -> Iterator[NDArray]:
    """Yield (clusters + 1, students) initial responsibilities, each with one new cluster."""

    def add_cluster(member_mask: NDArray) -> NDArray:
        return np.vstack([mixture.responsibilities * ~member_mask, member_mask])

    labels = mixture.responsibilities.argmax(axis=0)
    for label, (mean, precision) in enumerate(zip(mixture.means, mixture.precisions, strict=True)):
        major_axis = np.linalg.eigh(precision).eigenvectors[:, 0]
        yield add_cluster((labels == label) & ((scores - mean) @ major_axis > 0))
    outlier_count = max(len(scores) // SETTINGS.students_per_outlier, SETTINGS.min_cluster_size)
    outlier_indices = np.argsort(mixture.log_densities)[:outlier_count]
    yield add_cluster(np.isin(np.arange(len(scores)), outlier_indices))
    for center_index in rng.choice(outlier_indices, SETTINGS.neighborhood_count):
        distances = np.square(scores - scores[center_index]).sum(axis=1)
        yield add_cluster(distances <= np.quantile(distances, SETTINGS.neighborhood_fraction))


def _run_em(scores: NDArray, responsibilities: NDArray, iteration_count: int) -> Mixture:
    """Run expectation-maximization, shrinking each covariance toward the pooled covariance."""
    student_count, dimension = scores.shape
    outer_products = (scores[:, :, None] * scores[:, None, :]).reshape(student_count, -1)
    pseudo_count = 2 * dimension + 2  # Weight of the pooled covariance, in students.
    regularizer = SETTINGS.covariance_regularization * np.eye(dimension)
    for _ in range(iteration_count):
        sizes = responsibilities.sum(axis=1) + 1e-9
        means = responsibilities @ scores / sizes[:, None]
        scatters = (responsibilities @ outer_products).reshape(len(sizes), dimension, dimension)
        scatters -= np.einsum("c,ci,cj->cij", sizes, means, means)
        covariances = (scatters + pseudo_count * scatters.sum(axis=0) / student_count) / (
            sizes[:, None, None] + pseudo_count
        )
        precisions = np.linalg.inv(covariances + regularizer)
        log_priors = np.log(sizes / student_count)

        natural_means = np.einsum("cij,cj->ci", precisions, means)
        constants = np.linalg.slogdet(precisions).logabsdet - (natural_means * means).sum(axis=1)
        quadratic_terms = precisions.reshape(len(sizes), -1) @ outer_products.T
        log_joint = natural_means @ scores.T - quadratic_terms / 2
        log_joint += (log_priors + constants / 2)[:, None]
        max_log_joint = log_joint.max(axis=0)
        responsibilities = np.exp((log_joint - max_log_joint).clip(min=-50))
        normalizers = responsibilities.sum(axis=0)
        responsibilities /= normalizers
    log_densities = max_log_joint + np.log(normalizers)
    parameter_counts = (
        1 + dimension + dimension * (dimension + 1) / 2 * sizes / (sizes + pseudo_count)
    )
    penalty = parameter_counts @ np.log(sizes + pseudo_count) / 2
    member_counts = np.bincount(log_joint.argmax(axis=0), minlength=len(sizes))
    is_valid = len(sizes) == 1 or member_counts.min() >= SETTINGS.min_cluster_size
    objective = log_densities.sum() - penalty if is_valid else -np.inf
    return Mixture(means, precisions, log_priors, responsibilities, log_densities, objective)
