"""The default method as `evaluate` calls it: each policy's value, with no selection."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import LOGGED, compute_logged_target
from planner_plugin.data.dataset import Logs
from planner_plugin.effects.gains import GainReporter
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.estimators import Estimate
from planner_plugin.stats.weights import compute_effective_sample_size


def estimate_values(
    logs: Logs,
    targets: Mapping[str, NDArray],
    *,
    gamma: float = 1.0,
    settings: EffectSettings | None = None,
) -> dict[str, Estimate]:
    """Estimate each policy's expected return: the logs' mean, plus its gain over `logged`.

    Args:
        logs: The logged episodes.
        targets: (decisions, actions) probabilities by name.
        gamma: Discount in (0, 1].
        settings: Settings of the method.

    Returns:
        An estimate with a 95% confidence interval for each name in `targets`.
    """
    settings = settings or EffectSettings()
    all_targets = {**targets, LOGGED: compute_logged_target(logs)}
    problem = Problem.from_logs(logs, all_targets, gamma, settings)
    reporter = GainReporter.from_logs(logs, all_targets, problem)
    unit_weights = np.bincount(problem.logs.cluster_indices, problem.logs.weights)
    unit_count = float(compute_effective_sample_size(unit_weights))
    unit = "students" if logs.clusters is None else "clusters"

    reason = "too little overlap with the logged actions"
    if len(unit_weights) < settings.min_informative_count:
        reason = f"fewer than {settings.min_informative_count} {unit}"

    def estimate_value(index: int) -> Estimate:
        estimate = reporter.estimate_value(index, np.ones(len(logs), bool), is_directed=False)
        if estimate is None:
            return Estimate(None, None, None, False, reason)
        if len(unit_weights) < 2:
            return Estimate(estimate.value, None, None, False, f"one {unit.removesuffix('s')}")
        diagnostic = f"effective sample of {unit_count:,.0f} {unit}"
        if reporter.estimator.value_model.bias_bounds[index] > 0:
            diagnostic += "; it goes beyond the logged trajectories"
        is_supported = unit_count >= settings.min_supported_count or index == problem.logged_index
        return Estimate(estimate.value, estimate.low, estimate.high, is_supported, diagnostic)

    return {name: estimate_value(problem.names.index(name)) for name in targets}
