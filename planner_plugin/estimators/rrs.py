"""Repeated random sampling (Nie et al. 2022), on real episodes or with synthetic ones added."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.estimators.registry import resolve_estimator
from planner_plugin.estimators.task import Estimator, Fit, Task
from planner_plugin.stats.weights import divide_or_zero

# Maps real logs to the real and synthetic episodes combined, and to the (decisions, actions)
# probabilities of the same targets, in the same order, on the combined logs.
Augment = Callable[[Logs], tuple[Logs, Mapping[str, NDArray]]]


def rrs(estimator: str | Estimator, repeats: int = 20, augment: Augment | None = None) -> Estimator:
    """Average an estimator over resamples of N students: the paper's RRS, or with `augment` AugRRS.

    Args:
        estimator: A name in `ESTIMATORS`, or an estimator function.
        repeats: Number of resamples, each drawn with replacement.
        augment: Adds synthetic episodes to those that are resampled.

    Returns:
        An estimator with the support and draws of `estimator` on the real logs, since neither
        repeats nor synthetic episodes increase the sample size.

    Examples:
        >>> from planner_plugin import read_logs
        >>> from planner_plugin.estimators import estimate
        >>> rows = {"action": ["PS", "WE"] * 20, "reward": [1, 0] * 20, "propensity": [0.5] * 40}
        >>> logs = read_logs({"student": list(range(40)), **rows})
        >>> estimates = estimate(logs, {"logged": logs.behavior}, rrs("wis", repeats=50))
        >>> round(estimates["logged"].value, 1)
        0.5
    """
    if repeats < 1:
        raise ValueError(f"repeats is {repeats}. Use 1 or more; the paper uses 20.")
    base_estimator = resolve_estimator(estimator)

    def estimate_rrs(task: Task) -> Fit:
        pool = task if augment is None else task.get_or_compute(_TaskAugmenter(augment))
        fit = pool.get_or_compute(base_estimator)
        rng = np.random.default_rng(task.seed)
        resamples = pool.generate_resamples(repeats, rng, sample_size=task.cluster_count)
        values = np.concatenate([fit.resampled(sample_weights) for sample_weights in resamples])
        finite_counts = np.isfinite(values).sum(axis=0)
        means = divide_or_zero(np.nansum(values, axis=0), finite_counts)
        means = np.where(np.isfinite(fit.values) & (finite_counts > 0), means, np.nan)
        return replace(task.get_or_compute(base_estimator), values=means)

    return estimate_rrs


@dataclass(frozen=True)
class _TaskAugmenter:
    """A cache key that compares by `augment`, so that estimators share one augmented task."""

    augment: Augment

    def __call__(self, task: Task) -> Task:
        return Task.from_logs(*self.augment(task.logs), task.gamma, task.seed)
