"""Run estimators and compute bootstrap confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.estimators.bounds import infer_value_bounds
from planner_plugin.estimators.overlap import OVERLAP_SETTINGS
from planner_plugin.estimators.registry import resolve_estimator
from planner_plugin.estimators.task import Estimator, Support, Task
from planner_plugin.parallel import map_tasks
from planner_plugin.stats.intervals import LOWER_QUANTILE, UPPER_QUANTILE, compute_t_correction

MIN_DRAW_COUNT = 40  # One draw in each 2.5% tail.


@dataclass(frozen=True)
class Estimate:
    """An estimate of a policy's expected return.

    Attributes:
        value: The point estimate; None if no logged episode is informative.
        low: Lower bound of the 95% confidence interval; None if the logs cannot bound the value.
        high: Upper bound of that interval, or None.
        supported: Whether overlap is sufficient and, for a model, the specification test passes.
        diagnostic: A description of the statistics that determine `supported`.
        draws: (draws,) bootstrap values, if there is an interval. All policies of a call use the
            same resamples, so the difference of their draws gives the interval of a gain.
    """

    value: float | None
    low: float | None
    high: float | None
    supported: bool
    diagnostic: str
    draws: NDArray | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        value = "no value" if self.value is None else f"{self.value:.3f}"
        interval = "" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]"
        return f"{value}{interval} ({'' if self.supported else 'unsupported: '}{self.diagnostic})"


def estimate(
    logs: Logs,
    targets: Mapping[str, NDArray],
    estimator: str | Estimator,
    *,
    gamma: float = 1.0,
    seed: int = 0,
    draws: int = 1000,
) -> dict[str, Estimate]:
    """Estimate each target policy's expected return.

    Args:
        logs: The logged episodes.
        targets: (decisions, actions) action probabilities in the logged states, by policy name.
        estimator: A name in `ESTIMATORS`, or a function such as `rrs` returns.
        gamma: Discount factor in (0, 1].
        seed: Random seed for resampling, fold assignment and network training.
        draws: Number of bootstrap resamples of the clusters or students; 0 disables intervals.

    Returns:
        The estimates, by policy name.

    Examples:
        >>> from planner_plugin import read_logs
        >>> rows = {"action": ["PS", "WE"] * 20, "reward": [1, 0] * 20, "propensity": [0.5] * 40}
        >>> logs = read_logs({"student": list(range(40)), **rows})
        >>> targets = {"mostly PS": np.tile([0.8, 0.2], (40, 1))}
        >>> round(estimate(logs, targets, "wis")["mostly PS"].value, 3)
        0.8
    """
    return estimate_all(logs, targets, {"": estimator}, gamma=gamma, seed=seed, draws=draws)[""]


def estimate_all(
    logs: Logs,
    targets: Mapping[str, NDArray],
    estimators: Mapping[str, str | Estimator],
    *,
    gamma: float = 1.0,
    seed: int = 0,
    draws: int = 1000,
) -> dict[str, dict[str, Estimate]]:
    """Run several estimators on shared importance weights, models and resamples.

    Args:
        logs: The logged episodes.
        targets: (decisions, actions) action probabilities in the logged states, by policy name.
        estimators: Names in `ESTIMATORS` or estimator functions, by label.
        gamma: Discount factor in (0, 1].
        seed: Random seed for resampling, fold assignment and network training.
        draws: Number of bootstrap resamples of the clusters or students; 0 disables intervals.

    Returns:
        The estimates, by estimator label and then by policy name.

    Examples:
        >>> from planner_plugin import read_logs
        >>> rows = {"action": ["PS", "WE"] * 20, "reward": [1, 0] * 20, "propensity": [0.5] * 40}
        >>> logs = read_logs({"student": list(range(40)), **rows})
        >>> estimates = estimate_all(logs, {"logged": logs.behavior}, {"IS": "is", "WIS": "wis"})
        >>> round(estimates["IS"]["logged"].value, 3)
        0.5
    """
    if draws != 0 and draws < MIN_DRAW_COUNT:
        raise ValueError(
            f"draws is {draws}. A 95% interval needs at least {MIN_DRAW_COUNT}; "
            "0 disables intervals."
        )
    resolved = {label: resolve_estimator(estimator) for label, estimator in estimators.items()}
    task = Task.from_logs(logs, targets, gamma, seed)
    fits = {label: task.get_or_compute(estimator) for label, estimator in resolved.items()}
    blocks = map_tasks(
        lambda sample_weights: np.stack([fit.draws(sample_weights) for fit in fits.values()]),
        task.generate_resamples(draws, np.random.default_rng([seed, 1])),
    )
    all_draws = np.hstack([np.empty((len(fits), 0, len(targets))), *blocks])
    bounds = infer_value_bounds(task.logs, gamma)
    return {
        label: {
            name: _clip_estimate(
                _build_estimate(value, support, target_draws, fit.is_cross_fitted), bounds
            )
            for name, value, support, target_draws in zip(
                targets, fit.values, fit.support, fit_draws.T, strict=True
            )
        }
        for (label, fit), fit_draws in zip(fits.items(), all_draws, strict=True)
    }


def _clip_estimate(estimate: Estimate, bounds: tuple[float, float]) -> Estimate:
    """Project a supported estimate and its interval onto the possible values, `bounds`."""
    if not estimate.supported:
        return estimate
    value, low, high = (
        None if number is None else float(np.clip(number, *bounds))
        for number in (estimate.value, estimate.low, estimate.high)
    )
    return replace(estimate, value=value, low=low, high=high)


def _build_estimate(
    value: float, support: Support, draws: NDArray, is_cross_fitted: bool
) -> Estimate:
    """Attach the percentile interval, scaled about the mean of `draws` by the t correction."""
    if not np.isfinite(value):
        return Estimate(None, None, None, False, support.diagnostic)
    is_finite = np.isfinite(draws)
    if (
        not is_finite.any()
        or support.effective_sample_size < OVERLAP_SETTINGS.min_size_for_interval
        or (not support.supported and np.ptp(draws[is_finite]) <= 1e-12 * np.abs(value))
    ):
        return Estimate(float(value), None, None, support.supported, support.diagnostic)
    mean = draws[is_finite].mean()
    correction = compute_t_correction(support.effective_sample_size)
    if is_cross_fitted:
        correction *= np.sqrt(1 - 1 / support.effective_sample_size)
    draws = mean + correction * np.where(is_finite, draws - mean, 0)
    low, high = np.quantile(draws, [LOWER_QUANTILE, UPPER_QUANTILE])
    bounds = float(min(low, value)), float(max(high, value))
    return Estimate(float(value), *bounds, support.supported, support.diagnostic, draws)
