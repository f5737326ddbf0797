"""A rule that assigns an initial observation to a subgroup by Gaussian cluster and score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planner_plugin.rules.summary import ColdStart, FeatureSummary
from planner_plugin.stats.disclosure import MIN_RELATIVE_STEP, compute_rounding_step
from planner_plugin.stats.scaling import compute_moments, standardize


@dataclass(frozen=True)
class GaussianRuleSettings:
    """Settings for fitting a `GaussianRule` and its out-of-distribution tests.

    Attributes:
        distance_factor: `max_squared_distance` is at least this multiple of the training maximum.
        min_distance_offset: That largest distance counts as at least the component count plus this.
        covariance_ridge: Added to the diagonal of the pooled covariance in `from_labels`.
    """

    distance_factor: float = 4.0
    min_distance_offset: int = 10
    covariance_ridge: float = 0.01


SETTINGS = GaussianRuleSettings()


@dataclass(frozen=True, eq=False)
class GaussianRule:
    """Assigns a subgroup by the most likely Gaussian cluster, then by the highest linear score.

    With components u = (x - center) / scale @ axes, the cluster c minimizes
    ‖(u - means[c]) @ precision_cholesky[c]‖² + cluster_offsets[c], the score k maximizes
    offsets[c, k] + [u, |u|] @ slopes[:, k], and the subgroup is subgroup_indices[c, k].
    The scores split each cluster of students into ranges of a component.

    Attributes:
        center, scale: (features,), the mean and std of the training initial observations.
        low, high: (features,), the bounds of an in-distribution value.
        optional: (features,), whether a missing value is allowed. It is imputed as `center`.
        axes: (features, components), the projection.
        means: (clusters, components).
        precision_cholesky: (clusters, components, rank), Cholesky factors of the precisions.
        cluster_offsets: (clusters,), -2 log(weight * sqrt(det precision)).
        max_squared_distance: (), the in-distribution bound for the nearest cluster.
        offsets: (clusters, scores).
        slopes: (2 * components, scores).
        subgroup_indices: (clusters, scores), subgroup indices.
    """

    center: NDArray
    scale: NDArray
    low: NDArray
    high: NDArray
    optional: NDArray
    axes: NDArray
    means: NDArray
    precision_cholesky: NDArray
    cluster_offsets: NDArray
    max_squared_distance: NDArray
    offsets: NDArray
    slopes: NDArray
    subgroup_indices: NDArray

    def __post_init__(self) -> None:
        """Raise ValueError for inconsistent arrays, such as those of a corrupt file."""
        (feature_count, component_count), (cluster_count, score_count) = (
            self.axes.shape,
            self.subgroup_indices.shape,
        )
        shapes = {
            name: [feature_count] for name in ("center", "scale", "low", "high", "optional")
        } | {
            "axes": [feature_count, component_count],
            "means": [cluster_count, component_count],
            "precision_cholesky": [
                cluster_count,
                component_count,
                self.precision_cholesky.shape[-1],
            ],
            "cluster_offsets": [cluster_count],
            "max_squared_distance": [],
            "offsets": [cluster_count, score_count],
            "slopes": [2 * component_count, score_count],
        }
        for name, shape in shapes.items():
            if list((array := getattr(self, name)).shape) != shape or not np.isfinite(array).all():
                raise ValueError(f"the rule's {name} must be finite, and of shape {shape}")
        if (
            self.subgroup_indices.dtype.kind != "i"
            or self.subgroup_indices.min() < 0
            or self.optional.dtype != bool
        ):
            raise ValueError(
                "the rule's subgroup_indices must be subgroup indices, and optional must be boolean"
            )

    @classmethod
    def from_mixture(
        cls,
        initial_observations: NDArray,
        axes: NDArray,
        means: NDArray,
        precisions: NDArray,
        log_priors: NDArray,
    ) -> Self:
        """Create a rule from Gaussians over `standardize(initial_observations) @ axes`.

        Args:
            initial_observations: (students, features).
            axes: (features, components).
            means: (clusters, components).
            precisions: (clusters, components, components).
            log_priors: (clusters,), the log mixture weights.

        Returns:
            A rule with one subgroup per Gaussian.
        """
        center, scale = compute_moments(initial_observations)
        summary = FeatureSummary.from_observations(initial_observations)
        precision_cholesky = np.linalg.cholesky(precisions)
        half_log_determinants = np.log(np.diagonal(precision_cholesky, axis1=1, axis2=2)).sum(
            axis=1
        )
        components = standardize(initial_observations) @ axes
        distances = [
            np.square((components - m) @ w).sum(axis=1)
            for m, w in zip(means, precision_cholesky, strict=True)
        ]
        return cls(
            center=center,
            scale=scale,
            low=summary.low,
            high=summary.high,
            optional=summary.optional,
            axes=axes,
            means=means,
            precision_cholesky=precision_cholesky,
            cluster_offsets=-2 * (log_priors + half_log_determinants),
            max_squared_distance=_compute_distance_bound(np.transpose(distances), axes.shape[1]),
            offsets=np.zeros((len(means), 1)),
            slopes=np.zeros((2 * axes.shape[1], 1)),
            subgroup_indices=np.arange(len(means))[:, None],
        )

    @classmethod
    def from_gaussians(
        cls,
        initial_observations: NDArray,
        columns: ArrayLike,
        means: NDArray,
        precisions: NDArray,
        log_priors: NDArray,
    ) -> Self:
        """Call `from_mixture` with axes that select the feature indices `columns`."""
        axes = np.eye(initial_observations.shape[1])[:, np.asarray(columns)]
        return cls.from_mixture(initial_observations, axes, means, precisions, log_priors)

    @classmethod
    def from_labels(
        cls, initial_observations: NDArray, columns: ArrayLike, labels: NDArray
    ) -> Self:
        """Approximate any clusterer's labels by Gaussians, so that a plan needs no pickle.

        Args:
            initial_observations: (students, features).
            columns: The indices of the clustered features.
            labels: (students,), the cluster labels.

        Returns:
            A rule with one subgroup per label.
        """
        components = standardize(initial_observations)[:, np.asarray(columns)]
        _, labels, cluster_sizes = np.unique(labels, return_inverse=True, return_counts=True)
        means = np.array([components[labels == c].mean(axis=0) for c in range(len(cluster_sizes))])
        residuals = components - means[labels]
        component_count = components.shape[1]
        pooled = residuals.T @ residuals / len(components) + SETTINGS.covariance_ridge * np.eye(
            component_count
        )
        scatters = np.array(
            [residuals[labels == c].T @ residuals[labels == c] for c in range(len(cluster_sizes))]
        )
        covariances = (scatters + component_count * pooled) / (cluster_sizes + component_count)[
            :, None, None
        ]
        log_priors = np.log(cluster_sizes / len(components))
        return cls.from_gaussians(
            initial_observations, columns, means, np.linalg.inv(covariances), log_priors
        )

    def round_parameters(self, initial_observations: NDArray) -> Self:
        """Return nearly the same rule, with parameters too coarse to reveal one student's row.

        Args:
            initial_observations: (students, features), the training data.

        Returns:
            A rule that accepts any value, or none, of a feature that it does not read.
        """
        summary = FeatureSummary.from_observations(initial_observations)
        axes = _round_to_step(self.axes, MIN_RELATIVE_STEP**2)
        is_read, limit = axes.any(axis=1), np.finfo(np.float64).max
        rule = replace(
            self,
            center=summary.center,
            scale=summary.scale,
            low=np.where(is_read, summary.low, -limit),
            high=np.where(is_read, summary.high, limit),
            optional=summary.optional | ~is_read,
            axes=axes,
        )
        # The means follow their members into the rounded coordinates.
        shifts = rule.compute_component_scores(initial_observations)
        shifts -= self.compute_component_scores(initial_observations)
        distances = self.compute_assignment(self._impute_missing(initial_observations))[1]
        members = np.eye(len(self.means))[(distances + self.cluster_offsets).argmin(axis=1)]
        sizes = members.sum(axis=0).clip(min=1)
        steps = np.array([compute_rounding_step(1, size) for size in sizes])
        rule = replace(
            rule,
            means=_round_to_step(self.means + (members / sizes).T @ shifts, steps[:, None]),
            precision_cholesky=_round_to_step(self.precision_cholesky, MIN_RELATIVE_STEP),
            cluster_offsets=_round_to_step(self.cluster_offsets, steps),
        )
        distances = rule.compute_assignment(rule._impute_missing(initial_observations))[1]
        return replace(rule, max_squared_distance=_compute_distance_bound(distances, axes.shape[1]))

    @cached_property
    def summary(self) -> FeatureSummary:
        """Statistics of the observations that the rule was fitted on."""
        return FeatureSummary(self.center, self.scale, self.low, self.high, self.optional)

    @cached_property
    def feature_indices(self) -> tuple[int, ...]:
        """The features that decide the subgroup, in increasing order."""
        return tuple(np.flatnonzero(self.axes.any(axis=1)).tolist())

    def __len__(self) -> int:
        """The number of subgroups."""
        return int(self.subgroup_indices.max()) + 1

    def assign_subgroups(self, initial_observations: NDArray) -> NDArray:
        """Return the subgroup index of each (students, features) row, in distribution or not."""
        return self.compute_assignment(self._impute_missing(initial_observations))[0]

    def find_cold_starts(self, initial_observations: NDArray) -> NDArray:
        """Return (students,), whether `match_observation` gives a `ColdStart` for each row."""
        distances = self.compute_assignment(self._impute_missing(initial_observations))[1]
        return (
            self.summary.find_invalid_values(initial_observations).any(axis=1)
            | (np.isnan(initial_observations).all(axis=1) & bool(len(self.center)))
            | (distances.min(axis=1) > self.max_squared_distance)
        )

    def match_observation(self, initial_observation: NDArray) -> int | ColdStart:
        """Return the subgroup index of one (features,) observation, or why it has none."""
        observation = initial_observation.astype(np.float64)
        in_range = (observation >= self.low) & (observation <= self.high)
        if np.count_nonzero(in_range) < len(in_range):
            is_missing = np.isnan(observation)
            if (is_required := is_missing & (~self.optional | is_missing.all())).any():
                return ColdStart("missing", tuple(np.flatnonzero(is_required)))
            if (out_of_range := ~in_range & ~is_missing).any():
                return ColdStart("range", tuple(np.flatnonzero(out_of_range)))
            observation = self._impute_missing(observation)
        subgroup, distances = self.compute_assignment(observation)
        if min(distances.tolist()) > float(self.max_squared_distance):
            return ColdStart("distance")
        return int(subgroup)

    def _impute_missing(self, observations: NDArray) -> NDArray:
        return np.where(np.isnan(observations), self.center, observations)

    def compute_component_scores(self, initial_observations: NDArray) -> NDArray:
        """Project (students, features) to (students, components) scores."""
        return np.nan_to_num((initial_observations - self.center) / self.scale) @ self.axes

    def compute_assignment(self, initial_observations: NDArray) -> tuple[NDArray, NDArray]:
        """Assign observations that have no missing values.

        Args:
            initial_observations: (..., features).

        Returns:
            The (...) subgroup indices, and the (..., clusters) squared Mahalanobis distances.
        """
        projection, shift, cluster_indicators, score_weights = self._fused_matrices
        projected = np.dot(initial_observations, projection) - shift
        distances = np.dot(projected * projected, cluster_indicators)
        cluster = (distances + self.cluster_offsets).argmin(-1)
        if self.subgroup_indices.shape[1] == 1:
            return self.subgroup_indices[cluster, 0], distances
        scores = np.dot(np.concatenate((projected, abs(projected)), axis=-1), score_weights)
        return self.subgroup_indices[
            cluster, (scores + self.offsets[cluster]).argmax(-1)
        ], distances

    @cached_property
    def _fused_matrices(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """All linear steps as one product, since NumPy call overhead dominates the latency.

        Its columns are the components, followed by each cluster's whitened residuals.
        """
        cluster_count, component_count, rank = self.precision_cholesky.shape
        stacked = np.hstack([np.eye(component_count), *self.precision_cholesky])
        projection = (self.axes / self.scale[:, None]) @ stacked
        centers = np.einsum("ct,ctr->cr", self.means, self.precision_cholesky).ravel()
        shift = self.center @ projection + np.pad(centers, (component_count, 0))
        cluster_indicators = np.pad(
            np.eye(cluster_count).repeat(rank, axis=0), ((component_count, 0), (0, 0))
        )
        halves = (
            np.pad(half, ((0, cluster_count * rank), (0, 0))) for half in np.split(self.slopes, 2)
        )
        return projection, shift, cluster_indicators, np.vstack(list(halves))


def _compute_distance_bound(distances: NDArray, component_count: int) -> NDArray:
    """Return `max_squared_distance` for the (students, clusters) training `distances`."""
    largest = max(distances.min(axis=1).max(), component_count + SETTINGS.min_distance_offset)
    return np.array(2 ** np.ceil(np.log2(SETTINGS.distance_factor * largest)))


def _round_to_step(values: NDArray, step: float | NDArray) -> NDArray:
    return np.round(values / step) * step
