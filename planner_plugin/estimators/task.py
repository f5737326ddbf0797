"""The input (`Task`) and the output (`Fit`) of every estimator.

A bootstrap resample is a row of `sample_weights`, one per student, that sums to 1. A mean over
students is then `sample_weights @ values`, and a thousand resamples are one matrix product.
Resamples and folds keep the students of a cluster together.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.stats.cross_fitting import assign_folds
from planner_plugin.stats.weights import compute_effective_sample_size

MAX_BLOCK_SIZE = 2**22  # Array elements per block of resamples, to bound memory.

Result = TypeVar("Result")
Statistic = Callable[[NDArray], NDArray]  # From (resamples, students) to (resamples, targets).


@dataclass(frozen=True, eq=False)
class Task:
    """Target policies to evaluate on the students who have an outcome.

    Attributes:
        logs: The episodes, each with a positive weight.
        targets: (decisions, targets, actions), π(·|s) in each logged state.
        ratios: (decisions, targets), the importance ratio ρ = π(a|s) / β(a|s) of the logged action.
        gamma: Discount factor in (0, 1].
        seed: Random seed for the estimators.
    """

    logs: Logs
    targets: NDArray
    ratios: NDArray
    gamma: float
    seed: int
    _cache: dict[Callable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_logs(cls, logs: Logs, targets: Mapping[str, NDArray], gamma: float, seed: int) -> Self:
        """Validate the input and drop censored students, for whom `logs.weights` corrects.

        Args:
            logs: The logged episodes.
            targets: (decisions, actions) action probabilities, by policy name.
            gamma: Discount factor in (0, 1].
            seed: Random seed for the estimators.

        Returns:
            The task on the students who have an outcome.
        """
        check_gamma(gamma)
        has_outcome = logs.has_outcome
        if not has_outcome.any():
            raise ValueError("No student has an outcome in logs. Estimation needs at least one.")
        if not targets:
            raise ValueError("targets contains no policy to evaluate. Pass at least one.")
        pairs = [
            _compute_target_and_ratios(_validate_target(name, target, logs), logs)
            for name, target in targets.items()
        ]
        stacked, ratios = (np.stack(part, axis=1, dtype=float) for part in zip(*pairs, strict=True))
        if has_outcome.all():
            return cls(logs, stacked, ratios, gamma, seed)
        rows = logs.get_rows(has_outcome)
        return cls(logs.subset(has_outcome), stacked[rows], ratios[rows], gamma, seed)

    def get_or_compute(self, function: Callable[["Task"], Result]) -> Result:
        """Return `function(self)`, memoized so that several estimators share the result."""
        if function not in self._cache:
            self._cache[function] = function(self)
        return self._cache[function]

    @cached_property
    def sample_weights(self) -> NDArray:
        """(students,), the sample weights of the original sample, which sum to 1."""
        return self.logs.weights / self.logs.weights.sum(dtype=float)

    @cached_property
    def discounts(self) -> NDArray:
        """(decisions, 1), γ^t."""
        return self.gamma ** self.logs.steps[:, None]

    @cached_property
    def discounted_rewards(self) -> NDArray:
        """(decisions, 1), γ^t r_t."""
        return self.discounts * self.logs.rewards[:, None]

    @cached_property
    def log_weights(self) -> NDArray:
        """(students, steps, targets), log ρ_0 ⋯ ρ_t, constant after an episode terminates."""
        with np.errstate(divide="ignore"):
            return self.logs.pad_episodes(np.log(self.ratios)).cumsum(axis=1)

    @cached_property
    def rows_by_step(self) -> list[NDArray]:
        """For each step t, the row indices of the decisions at t."""
        logs = self.logs
        return [logs.starts[logs.lengths > step] + step for step in range(logs.lengths.max())]

    @cached_property
    def cluster_count(self) -> int:
        """The number of independent units: clusters, or else students."""
        return int(self.logs.cluster_indices.max()) + 1

    def sum_by_cluster(self, values: NDArray) -> NDArray:
        """Sum (students, ...) `values` within each cluster, to (clusters, ...)."""
        totals = np.zeros((self.cluster_count, *values.shape[1:]))
        np.add.at(totals, self.logs.cluster_indices, values)
        return totals

    def count_effective_clusters(self, weights: NDArray) -> NDArray:
        """Return the (...) effective number of clusters under (students, ...) `weights`."""
        return compute_effective_sample_size(self.sum_by_cluster(weights))

    def assign_folds(self, fold_count: int) -> NDArray:
        """Return (students,) fold indices that are constant within each cluster."""
        return assign_folds(self.cluster_count, fold_count, self.seed)[self.logs.cluster_indices]

    def generate_resamples(
        self, resample_count: int, rng: np.random.Generator, sample_size: int | None = None
    ) -> Iterator[NDArray]:
        """Resample the clusters with replacement.

        Args:
            resample_count: Total number of resamples.
            rng: Random number generator.
            sample_size: Clusters drawn per resample. Defaults to `cluster_count`.

        Yields:
            Blocks of (resamples, students) sample weights. Each row sums to 1.
        """
        student_count, cluster_count = len(self.logs), self.cluster_count
        rows_per_block = max(MAX_BLOCK_SIZE // student_count, 1)
        for start in range(0, resample_count, rows_per_block):
            row_count = min(rows_per_block, resample_count - start)
            sample_weights = np.empty((row_count, student_count))
            samples = rng.integers(cluster_count, size=(row_count, sample_size or cluster_count))
            for row, sample in zip(sample_weights, samples, strict=True):
                row[:] = np.bincount(sample, minlength=cluster_count)[self.logs.cluster_indices]
            sample_weights *= self.logs.weights
            sample_weights /= sample_weights.sum(axis=1, keepdims=True)
            yield sample_weights


@dataclass(frozen=True)
class Support:
    """The overlap diagnostic of one target policy's estimate.

    Attributes:
        supported: Whether overlap is sufficient and, for a model, the specification test passes.
        effective_sample_size: In independent units. Below 2, the estimate has no interval.
        diagnostic: A description of the statistics that determine `supported`.
    """

    supported: bool
    effective_sample_size: float
    diagnostic: str


@dataclass(frozen=True, eq=False)
class Fit:
    """An estimator's result for a task.

    Attributes:
        values: (targets,) point estimates, NaN where no logged episode is informative.
        resampled: Computes the point estimates on resamples of the students.
        support: The overlap diagnostic of each target.
        draws: Computes the bootstrap draws for the confidence interval. It differs from
            `resampled` for a biased estimator, so that the interval also covers the bias.
        is_cross_fitted: Whether the draws rest on held-out residuals. Unlike in-sample ones, these
            are not too small, so the interval omits Bessel's correction.
    """

    values: NDArray
    resampled: Statistic
    support: Sequence[Support]
    draws: Statistic
    is_cross_fitted: bool = False


Estimator = Callable[[Task], Fit]


def check_gamma(gamma: float) -> None:
    """Raise ValueError unless the discount factor `gamma` is in (0, 1]."""
    if not 0 < gamma <= 1:
        raise ValueError(f"gamma is {gamma}, outside (0, 1]. Use 1 for no discount.")


def _compute_target_and_ratios(target: NDArray, logs: Logs) -> tuple[NDArray, NDArray]:
    """Return `target` and its importance ratios, which are exactly 1 for the behavior policy.

    If the behavior policy's probabilities are known only for the logged actions, `target` is
    replaced by the one-hot logged actions, which are samples from that policy.
    """
    ratios = logs.gather_logged_actions(target) / logs.propensities
    matches_propensities = np.abs(ratios - 1).max() < 1e-6
    matches_behavior = np.abs(target - logs.behavior).max() < 1e-6
    if matches_propensities != matches_behavior:
        target = np.eye(len(logs.actions))[logs.taken]
    return target, np.ones_like(ratios) if matches_propensities or matches_behavior else ratios


def _validate_target(name: str, probabilities: ArrayLike, logs: Logs) -> NDArray:
    """Return `probabilities` as a (decisions, actions) array of distributions, or raise."""
    target = np.asarray(probabilities)
    if target.shape != logs.behavior.shape:
        raise ValueError(
            f"Policy {name!r} has probabilities of shape {target.shape}. "
            f"Expected one row per decision and one column per action: {logs.behavior.shape}."
        )
    row_sums = target @ np.ones(target.shape[1])
    if not (target.min() >= 0 and np.abs(row_sums - 1).max() < 1e-3):
        raise ValueError(
            f"Policy {name!r} must have non-negative probabilities that sum to 1 in every row."
        )
    return target
