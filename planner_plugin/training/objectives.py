"""Three candidates that differ by objective, from one regression on advantages.

Each is π(a|s) ∝ β(a|s) exp(A(s, a) / τ), which maximizes the advantage A minus τ times the KL
divergence from the behavior policy β (Peters et al. 2010). So π stays near β wherever A is small
against its standard error, to which the temperature τ is proportional.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax

from planner_plugin.candidates import MIN_PROPENSITY
from planner_plugin.data.dataset import Logs
from planner_plugin.effects.advantages import Advantages, AdvantageSettings, estimate_advantages
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.stats.disclosure import compute_coarse_moments
from planner_plugin.stats.weights import compute_effective_sample_size
from policies.network import Network, Scaling
from policies.training import CANDIDATE_NAMES, Progress
from policies.training.regression import ActionTargets, regress_network
from policies.training.settings import DQN_SETTINGS, RegressionSettings

OBJECTIVES = dict(
    zip(CANDIDATE_NAMES, ("best mean", "provable gain", "worst-off students"), strict=True)
)
MEAN_HEAD, WORST_OFF_HEAD, BEHAVIOR_HEAD = range(3)  # The outputs of the shared network.
ADVANTAGE_HEADS = MEAN_HEAD, MEAN_HEAD, WORST_OFF_HEAD  # The one that each candidate maximizes.


@dataclass(frozen=True)
class OfflineSettings:
    """Settings of offline training.

    Attributes:
        temperature: The minimum τ, in standard errors of an action's mean advantage.
        worst_off_fraction: The fraction of students, by return, who count as worst off.
        advantages: Settings of the targets.
        regression: Settings of the regression on them.
    """

    temperature: float = 0.3
    worst_off_fraction: float = 0.25
    advantages: AdvantageSettings = field(default_factory=AdvantageSettings)
    regression: RegressionSettings = field(default_factory=RegressionSettings)


def train_candidates(
    logs: Logs, rng: np.random.Generator, settings: OfflineSettings
) -> Iterator[dict[str, Progress]]:
    """Train one softmax policy for each of `OBJECTIVES`.

    Args:
        logs: The training episodes. A higher return is better.
        rng: Generator for the initial weights and the batches.
        settings: Settings of the training.

    Yields:
        After each round, the progress of each candidate by name.
    """
    logs = logs.subset(logs.has_outcome)
    advantages = estimate_advantages(logs, settings.advantages)
    min_temperature = settings.temperature * advantages.standard_error
    temperatures = np.array(
        [
            min_temperature,
            select_provable_temperature(logs, advantages, min_temperature),
            min_temperature,
        ]
    )
    risks = estimate_tail_risks(logs, advantages, settings.worst_off_fraction)
    log_behavior = np.log(logs.behavior.clip(min=MIN_PROPENSITY / 10))
    values = np.stack(
        [advantages.lower_bounds, risks[:, None] * advantages.lower_bounds, log_behavior], axis=1
    )
    is_available = np.ones_like(log_behavior, bool) if logs.available is None else logs.available
    variances = values.var(axis=2, where=is_available[:, None]).mean(axis=0)
    scales = np.maximum(np.sqrt(variances), [min_temperature, min_temperature, 1])
    weights = logs.weights[logs.episode_indices]
    targets = ActionTargets(logs.filled, values / scales[:, None], is_available, weights)
    scaling = Scaling(*compute_coarse_moments(logs.filled), DQN_SETTINGS.max_z_score)
    identity = np.eye(len(scales))
    coefficients = identity[list(ADVANTAGE_HEADS)] / temperatures[:, None]
    coefficients = (coefficients + identity[BEHAVIOR_HEAD]) * scales

    rounds = regress_network(targets, scaling, rng, settings.regression)
    for round_number, (network, losses) in enumerate(rounds, start=1):
        yield {
            name: Progress(
                network=_combine_heads(network, coefficients[index]),
                states=logs.filled,
                gradient_steps=round_number * settings.regression.steps_per_round,
                students=len(logs),
                loss=float(losses[ADVANTAGE_HEADS[index]]),
                mean_return=None,
            )
            for index, name in enumerate(OBJECTIVES)
        }


def estimate_tail_risks(logs: Logs, advantages: Advantages, fraction: float) -> NDArray:
    """Return (decisions,), the probability that the return ends in the lowest `fraction`.

    If actions shift the distribution of the return, this probability times the advantage is
    proportional to the gradient of the conditional value at risk (Tamar et al. 2015).
    """
    returns = logs.returns() / (logs.returns().std() or 1)
    threshold = np.quantile(returns, fraction, weights=logs.weights, method="inverted_cdf")
    return ndtr((threshold - advantages.expected_returns) / advantages.noise)


def select_provable_temperature(
    logs: Logs, advantages: Advantages, min_temperature: float
) -> float:
    """Return the τ that maximizes the expected lower confidence bound of the policy's gain.

    The sampling error grows with the root of Σ_t χ²(π_t ‖ β_t), and the bound on extrapolation bias
    grows linearly with it, as in `BlipModel`.

    Args:
        logs: The training episodes.
        advantages: Estimated on `logs`.
        min_temperature: The lowest τ to consider.
    """
    settings, weights = EffectSettings(), logs.weights / logs.weights.sum()
    student_count = compute_effective_sample_size(np.bincount(logs.cluster_indices, weights))
    log_behavior = np.log(logs.behavior.clip(min=1e-300))

    def compute_lower_bound(temperature: float) -> float:
        logits = log_behavior + advantages.lower_bounds / temperature
        differences = softmax(logits, axis=1) - logs.behavior
        gain = weights @ logs.sum_by_episode(np.vecdot(differences, advantages.lower_bounds))
        divergences = np.vecdot(differences, differences / logs.behavior.clip(min=MIN_PROPENSITY))
        distance = weights @ logs.sum_by_episode(divergences)
        excess = distance - weights @ np.maximum.reduceat(divergences, logs.starts)
        bias_bound = settings.extrapolation_rate * max(excess - settings.covered_distance, 0)
        return gain - 1.96 * advantages.noise * np.sqrt(distance / student_count) - bias_bound

    grid = min_temperature * np.geomspace(1, 1000, 25)
    return float(max(grid, key=compute_lower_bound))


def _combine_heads(network: Network, coefficients: NDArray) -> Network:
    """Return the softmax policy of a sum of the network's heads, with (heads,) `coefficients`."""
    action_count = len(network.biases[-1]) // len(coefficients)
    combination = np.kron(coefficients[:, None], np.eye(action_count)).astype(np.float32)
    return replace(
        network,
        weights=(*network.weights[:-1], network.weights[-1] @ combination),
        biases=(*network.biases[:-1], network.biases[-1] @ combination),
        is_stochastic=True,
    )
