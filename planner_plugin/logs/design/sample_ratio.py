"""Detection of a sample-ratio mismatch: fewer students in an arm than the draws would give."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.logs.design.treatments import derive_arm_probabilities, get_trial_mask


@dataclass(frozen=True)
class SampleRatioSettings:
    """Settings of the sample-ratio test.

    Attributes:
        false_positive_rate: Probability that the counts alone reject a correct log.
        min_tail_deficit_z_score: A smaller deficit suffices if the arm also lacks a tail of the
            outcome distribution, as it does when its weakest or strongest students are missing.
        tail_fractions: The fractions of the students that are tried as a tail.
        max_tail_ratio: An arm lacks a tail if it has less than this fraction of its share there.
        min_tail_z_score: Standard errors by which its two tails must also differ.
        rounding_error: Uncertainty of a probability with two decimals, such as 0.33.
    """

    false_positive_rate: float = 0.005
    min_tail_deficit_z_score: float = 1.3
    tail_fractions: tuple[float, ...] = (0.025, 0.05)
    max_tail_ratio: float = 0.3
    min_tail_z_score: float = 4
    rounding_error: float = 0.005


SETTINGS = SampleRatioSettings()


def find_sample_ratio_mismatch(logs: Logs) -> str | None:
    """Test the counts of the drawn policies and of the actions against their probabilities.

    Args:
        logs: Episodes with their clusters, and with NaN for unknown `behavior`.

    Returns:
        A description of the mismatch, or None.
    """
    if get_trial_mask(logs).any():
        names, arms, probabilities = derive_arm_probabilities(logs)
        students = np.arange(len(logs))
        if mismatch := _test_draws(logs, students, arms, probabilities, names.tolist()):
            return mismatch
    return _test_draws(logs, logs.episode_indices, logs.taken, logs.behavior, logs.actions)


def lacks_outcome_tail(outcomes: NDArray, in_arm: NDArray) -> bool:
    """Test whether an arm's outcomes are cut off at one end.

    A shift is removed by centering, and a change of scale affects both tails alike.

    Args:
        outcomes: (students,).
        in_arm: (students,) mask of the arm.
    """
    if in_arm.all() or not in_arm.any():
        return False
    medians = np.where(in_arm, np.median(outcomes[in_arm]), np.median(outcomes[~in_arm]))
    share = in_arm.mean()
    sizes = [int(fraction * len(outcomes)) for fraction in SETTINGS.tail_fractions]

    def compute_tail_share(values: NDArray, size: int) -> float:
        return in_arm[values <= np.sort(values)[size]].mean()

    for sign, size in product((1, -1), sizes):
        raw, centered = sign * outcomes, sign * (outcomes - medians)
        near, far = compute_tail_share(centered, size), compute_tail_share(-centered, size)
        is_depleted = max(near, compute_tail_share(raw, size)) < SETTINGS.max_tail_ratio * share
        pooled = (near + far) / 2
        std = np.sqrt(2 * pooled * (1 - pooled) / (size + 1))
        if is_depleted and far - near > SETTINGS.min_tail_z_score * std:
            return True
    return False


def _test_draws(
    logs: Logs, students: NDArray, drawn: NDArray, probabilities: NDArray, names: Sequence[str]
) -> str | None:
    """Test (draws,) `drawn` indices of `students` against (draws, arms) `probabilities`."""
    is_random = probabilities.max(axis=1) < 1
    if not is_random.any():
        return None
    students, drawn, probabilities = (x[is_random] for x in (students, drawn, probabilities))
    weights = np.ones(len(drawn)) if logs.sample_weights is None else logs.sample_weights[students]
    units = logs.cluster_indices[students] if logs.design.level == "cluster" else None
    arm_count = max(int(probabilities.any(axis=0).sum()), 2)
    test_count = arm_count * (2 if get_trial_mask(logs).any() else 1)
    max_z_score = NormalDist().inv_cdf(1 - SETTINGS.false_positive_rate / test_count)
    is_observed = logs.has_outcome[students]
    for arm, name in enumerate(names):
        in_arm = drawn == arm
        z_score = _compute_deficit_z_score(in_arm, probabilities[:, arm], weights, units)
        if z_score > max_z_score or (
            z_score > SETTINGS.min_tail_deficit_z_score
            and units is None
            and lacks_outcome_tail(logs.returns()[students[is_observed]], in_arm[is_observed])
        ):
            return (
                f"{name} has {in_arm.sum():,} of {len(drawn):,} random draws, where the "
                f"propensities call for {probabilities[:, arm].sum():,.0f}"
                + ("" if z_score > max_z_score else ", and lacks one end of the outcomes")
                + " (a sample-ratio mismatch)"
            )
    return None


def _compute_deficit_z_score(
    in_arm: NDArray, probabilities: NDArray, weights: NDArray, units: NDArray | None
) -> float:
    """Return how many standard errors an arm's weighted count is below its expectation.

    Draws that share one of `units` are taken to be perfectly correlated. The deficit of a frequent
    arm is skewed, which the Wilson-Hilferty transformation corrects.
    """
    percents = 100 * probabilities
    is_rounded = np.isclose(percents, percents.round()) & (percents.round() % 5 != 0)
    deficit = weights @ (probabilities - in_arm - SETTINGS.rounding_error * is_rounded)
    stds = weights * np.sqrt(probabilities * (1 - probabilities))
    stds = stds if units is None else np.bincount(units, stds)
    if not stds.any():
        return 0.0
    std = np.linalg.norm(stds)
    z_score = (deficit - weights.mean() / 2) / std
    skewness = max((stds**3).sum() / std**3 * _compute_deficit_skewness(probabilities.mean()), 1e-6)
    return float(6 / skewness * (np.cbrt(1 + skewness * z_score / 2) - 1) + skewness / 6)


def _compute_deficit_skewness(probability: float) -> float:
    """Return the skewness of `probability` minus a Bernoulli draw."""
    return (2 * probability - 1) / np.sqrt(probability * (1 - probability))
