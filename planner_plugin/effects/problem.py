"""The off-policy evaluation problem that every stage of the default method reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import LOGGED, MIN_PROPENSITY
from planner_plugin.data.dataset import Logs
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.stats.cross_fitting import assign_folds

Method = TypeVar("Method", bound=Callable[..., Any])


def cache_by_policies(method: Method) -> Method:
    """Cache a method of two (students,) arrays of candidates, which each subgroup calls again."""

    @wraps(method)
    def call_cached(self: Any, chosen: NDArray, other: NDArray) -> Any:
        cache = vars(self).setdefault(f"_{method.__name__}_cache", {})
        key = np.stack([chosen, other], dtype=np.int16, casting="unsafe").tobytes()
        if key not in cache:
            cache[key] = method(self, chosen, other)
        return cache[key]

    return cast(Method, call_cached)


@dataclass(frozen=True, eq=False)
class Problem:
    """Logged episodes, and the candidates to compare on them.

    Attributes:
        logs: The students who have an outcome.
        names: The candidates, `logged` among them.
        targets: (decisions, candidates, actions), π(·|s) in each logged state.
        gamma: Discount in (0, 1].
        settings: Settings of the method.
    """

    logs: Logs
    names: tuple[str, ...]
    targets: NDArray
    gamma: float
    settings: EffectSettings

    @classmethod
    def from_logs(
        cls, logs: Logs, targets: Mapping[str, NDArray], gamma: float, settings: EffectSettings
    ) -> Self:
        """Drop the students without an outcome, for whom the others' weights stand in."""
        stacked = np.stack(list(targets.values()), axis=1, dtype=float)
        problem = cls(logs, tuple(targets), stacked, gamma, settings)
        return problem if logs.has_outcome.all() else problem.subset(logs.has_outcome)

    def subset(self, students: NDArray) -> Self:
        """Return the problem on `students`, a mask or indices."""
        targets = self.targets[self.logs.get_rows(students)]
        return replace(self, logs=self.logs.subset(students), targets=targets)

    @property
    def logged_index(self) -> int:
        """The index of `logged` among the candidates."""
        return self.names.index(LOGGED)

    @cached_property
    def returns(self) -> NDArray:
        """(students,), the discounted returns."""
        return self.logs.returns(self.gamma)

    @cached_property
    def outcome_std(self) -> float:
        """The standard deviation of the returns, which is the unit of the settings."""
        return float(self.returns.std())

    @cached_property
    def has_early_rewards(self) -> bool:
        """Whether any reward comes before the last step of its episode."""
        rewards = self.logs.rewards
        return bool(np.count_nonzero(rewards) > np.count_nonzero(rewards[self.logs.ends]))

    @property
    def has_few_arm_clusters(self) -> bool:
        """Whether so few clusters were randomized that any covariate would fit them by chance."""
        cluster_count = self.logs.cluster_indices.max() + 1
        return (
            self.logs.design.level == "cluster" and cluster_count < self.settings.min_cluster_count
        )

    @cached_property
    def has_overlap(self) -> NDArray:
        """(decisions, actions), whether the behavior policy could have taken the action."""
        return self.logs.behavior >= MIN_PROPENSITY

    @cached_property
    def folds(self) -> NDArray:
        """(students,), cross-fitting folds of whole clusters. They depend on no user's seed."""
        clusters = self.logs.cluster_indices
        return assign_folds(clusters.max() + 1, self.settings.fold_count, seed=0)[clusters]

    def regularize_variance(self, variance: NDArray) -> NDArray:
        """Shrink a residual variance towards the outcome's, since a tiny log is fitted too well."""
        weight = 1 / (1 + (len(self.logs) / self.settings.overfitted_student_count) ** 2)
        return (1 - weight) * variance + weight * self.outcome_std**2

    def subtract_targets(self, chosen: NDArray, other: NDArray) -> NDArray:
        """Return (decisions, actions), π of (students,) `chosen` candidates minus `other` ones."""
        targets = self.targets.reshape(-1, self.targets.shape[2])
        offsets = np.arange(0, len(targets), len(self.names))
        differences = targets.take(offsets + chosen.repeat(self.logs.lengths), axis=0)
        differences -= targets.take(offsets + other.repeat(self.logs.lengths), axis=0)
        return differences

    @cache_by_policies
    def compute_overlap(self, chosen: NDArray, other: NDArray) -> tuple[NDArray, NDArray]:
        """Compare (students,) `chosen` and `other` candidates in each student's logged states.

        Returns:
            (students,) each, as means over decisions: the total variation distance between the
            two policies, and the part of it that is on actions without overlap.
        """
        differences = np.abs(self.subtract_targets(chosen, other))
        distances = differences @ np.full(differences.shape[1], 0.5)
        unsupported = np.minimum(np.vecdot(differences, ~self.has_overlap), distances)
        means = self.logs.sum_by_episode(np.column_stack([distances, unsupported])).T
        return means[0] / self.logs.lengths, means[1] / self.logs.lengths
