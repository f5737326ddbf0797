"""The value of trained candidates, estimated on the episodes that did not train them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner_plugin.candidates import bind, compute_targets, exclude_training_episodes
from planner_plugin.data.dataset import Logs
from planner_plugin.effects.gains import GainReporter
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.findings import Gain
from planner_plugin.parallel import limit_blas_threads
from policies import Policy


class Assessment(NamedTuple):
    """Estimates for one candidate, with 95% confidence intervals.

    Attributes:
        value: The mean return, with its lower and upper bound. None if it is not identified.
        gain: The improvement on the behavior policy: a reduction if the return is minimized.
    """

    value: tuple[float, float, float] | None
    gain: Gain


@limit_blas_threads()
def assess_candidates(
    logs: Logs, policies: Mapping[str, Policy], *, minimize: bool = False
) -> dict[str, Assessment]:
    """Estimate the value of each policy, and of `logged`, by the default method.

    Args:
        logs: The logged episodes.
        policies: Policies by name.
        minimize: Whether a lower return is better.

    Returns:
        The assessments by name.
    """
    candidates = bind(policies, logs)
    logs = exclude_training_episodes(logs, candidates)
    targets = compute_targets(candidates, logs)
    sign = -1 if minimize else 1
    logs = replace(logs, rewards=sign * logs.rewards)
    problem = Problem.from_logs(logs, targets, 1.0, EffectSettings())
    reporter = GainReporter.from_logs(logs, targets, problem)

    def assess_candidate(index: int) -> Assessment:
        gain = reporter.report_gain(index, problem.logged_index)
        estimate = reporter.estimate_value(index, np.ones(len(logs), bool))
        if estimate is None:
            return Assessment(None, gain)
        low, high = sorted([sign * estimate.low, sign * estimate.high])
        return Assessment((sign * estimate.value, low, high), gain)

    return {name: assess_candidate(index) for index, name in enumerate(problem.names)}
