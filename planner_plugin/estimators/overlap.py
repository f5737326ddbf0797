"""Overlap diagnostics between target and behavior policies, by episode or by decision."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import compute_logged_target, compute_unsupported_mass
from planner_plugin.estimators.specification import detect_misspecification
from planner_plugin.estimators.task import Support, Task
from planner_plugin.stats.weights import compute_effective_sample_size, exponentiate_log_weights

MIN_EFFECTIVE_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class OverlapSettings:
    """Thresholds of the overlap diagnostics.

    Attributes:
        min_effective_sample_size: Effective sample size that supports an estimate.
        min_effective_fraction: Fraction of the sample size that suffices, if that is smaller.
        min_cluster_count: Effective number of clusters that supports an estimate.
        min_size_for_interval: Two students minus rounding error, the minimum for a variance.
        min_coverage: Coverage below which an estimate is unsupported.
        min_coverage_for_interval: Coverage below which it also has no interval.
        min_mean_weight: Threshold for the upper confidence bound of the mean episode weight.
        mean_weight_z_score: Standard errors from the mean weight to that bound.
        max_unobserved_mass: Maximum expected visits per episode to unobserved state-action pairs.
        range_tolerance: Allowed extrapolation beyond the logged rewards, as a fraction of range.
    """

    min_effective_sample_size: float = MIN_EFFECTIVE_SAMPLE_SIZE
    min_effective_fraction: float = 0.9
    min_cluster_count: float = 4
    min_size_for_interval: float = 1.99
    min_coverage: float = 0.99
    min_coverage_for_interval: float = 0.9
    min_mean_weight: float = 0.9
    mean_weight_z_score: float = 4
    max_unobserved_mass: float = 0.05
    range_tolerance: float = 0.05


OVERLAP_SETTINGS = OverlapSettings()


def compute_coverage(task: Task) -> NDArray:
    """Return the (targets,) fraction of probability mass within the behavior policy's support."""
    behavior = compute_logged_target(task.logs)
    targets = task.targets.swapaxes(0, 1)
    return np.array([1 - compute_unsupported_mass(target, behavior).mean() for target in targets])


def assess_episode_support(task: Task) -> list[Support]:
    """Assess overlap for estimators that multiply importance ratios along an episode.

    Episode weights have expectation 1. A mean far below 1 shows that the target's high-probability
    episodes were never logged, even if the observed weights are uniform.

    Args:
        task: The logs and target policies.

    Returns:
        One diagnostic per target.
    """
    settings, student_count = OVERLAP_SETTINGS, len(task.logs)
    log_weights = task.log_weights[:, -1]
    weights = exponentiate_log_weights(log_weights) * task.sample_weights[:, None]
    effective_sizes = compute_effective_sample_size(weights)
    required_size = _compute_required_size(compute_effective_sample_size(task.sample_weights))
    with np.errstate(over="ignore"):
        mean_weights = task.sample_weights @ np.exp(log_weights)

    def assess_target(
        size: float, cluster_count: float, mean_weight: float, coverage: float
    ) -> Support:
        if size == 0:
            return Support(False, 0, "no logged episode matches the policy")
        diagnostic = f"effective sample size {size:.1f} of {student_count} students"
        relative_error = np.sqrt(max(1 / cluster_count - 1 / task.cluster_count, 0))
        upper_bound = mean_weight * (1 + settings.mean_weight_z_score * relative_error)
        if upper_bound < settings.min_mean_weight:
            return Support(False, 0, f"{diagnostic}; mean weight {mean_weight:.2g}, not 1")
        support = _build_support(size >= required_size, size, coverage, diagnostic)
        return _limit_to_clusters(task, support, cluster_count)

    coverages = task.get_or_compute(compute_coverage)
    cluster_counts = task.count_effective_clusters(weights)
    return list(map(assess_target, effective_sizes, cluster_counts, mean_weights, coverages))


def assess_model_support(
    task: Task, values: NDArray, unobserved_masses: NDArray, td_errors: NDArray
) -> list[Support]:
    """Assess per-decision overlap, extrapolation and specification for a model-based estimator.

    Args:
        task: The logs and target policies.
        values: (targets,) estimates, compared with the sums of each step's extreme rewards.
        unobserved_masses: (targets,) expected visits per episode to unobserved state-action pairs.
        td_errors: (decisions, targets), the model's TD errors.

    Returns:
        One diagnostic per target.
    """
    settings, decision_count = OVERLAP_SETTINGS, len(task.ratios)
    student_count = float(compute_effective_sample_size(task.sample_weights))
    rewards = task.logs.pad_episodes(task.discounted_rewards)
    min_return, max_return = rewards.min(axis=0).sum(), rewards.max(axis=0).sum()
    tolerance = settings.range_tolerance * (max_return - min_return) + 1e-6 * abs(max_return)

    def assess_target(index: int) -> Support:
        size, coverage = effective_sizes[index], coverages[index]
        diagnostic = f"effective sample size {size:.0f} of {decision_count} decisions"
        if unobserved_masses[index] > settings.max_unobserved_mass:
            diagnostic += "; it takes paths that no one took"
            return _build_support(False, 0, coverage, diagnostic)
        if not min_return - tolerance <= values[index] <= max_return + tolerance:
            diagnostic += "; beyond the logged rewards' range"
            return _build_support(False, 0, coverage, diagnostic)
        if is_misspecified[index]:
            diagnostic += "; the model is misspecified: its errors are predictable"
            return _build_support(False, 0, coverage, diagnostic)
        is_sufficient = (
            size >= _compute_required_size(decision_count)
            and student_count >= settings.min_size_for_interval
        )
        support = _build_support(is_sufficient, min(size, student_count), coverage, diagnostic)
        return _limit_to_clusters(task, support, cluster_counts[index])

    effective_sizes = compute_effective_sample_size(task.ratios)
    coverages = task.get_or_compute(compute_coverage)
    student_weights = task.sample_weights[:, None] * task.logs.sum_by_episode(task.ratios)
    cluster_counts = task.count_effective_clusters(student_weights)
    is_misspecified = detect_misspecification(task, td_errors)
    return list(map(assess_target, range(len(values))))


def _limit_to_clusters(task: Task, support: Support, cluster_count: float) -> Support:
    """Cap the effective sample size at the effective `cluster_count`, if the logs are clustered."""
    if task.logs.clusters is None:
        return support
    return Support(
        support.supported and bool(cluster_count >= OVERLAP_SETTINGS.min_cluster_count),
        min(support.effective_sample_size, cluster_count),
        f"{support.diagnostic}; {cluster_count:.1f} of {task.cluster_count} clusters",
    )


def _compute_required_size(sample_size: float | NDArray) -> float:
    """Return the effective sample size that supports an estimate, given `sample_size`."""
    settings = OVERLAP_SETTINGS
    size = settings.min_effective_fraction * sample_size
    return float(np.clip(size, settings.min_size_for_interval, settings.min_effective_sample_size))


def _build_support(is_sufficient: bool, size: float, coverage: float, diagnostic: str) -> Support:
    """Combine the test of the effective sample `size` with the thresholds on `coverage`."""
    if coverage >= OVERLAP_SETTINGS.min_coverage:
        return Support(bool(is_sufficient), size, diagnostic)
    diagnostic += f"; the tutor hardly ever takes {1 - coverage:.0%} of its actions"
    has_interval = coverage >= OVERLAP_SETTINGS.min_coverage_for_interval
    return Support(False, size if has_interval else 0, diagnostic)
