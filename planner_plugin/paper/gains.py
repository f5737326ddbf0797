"""Algorithm 1, lines 5 to 7, for one subgroup: each policy's gain, and the best policy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import Augment, Estimator, Task, estimate
from planner_plugin.findings import Gain
from planner_plugin.stats.intervals import CONFIDENCE_LEVEL
from planner_plugin.stats.weights import divide_or_zero


@dataclass(frozen=True)
class GainSettings:
    """Settings for estimating and comparing gains.

    Attributes:
        draw_count: Number of bootstrap resamples.
        split_count: Number of random half-splits of the clusters or students.
        tie_tolerance: A smaller score difference is rounding error, and the baseline is kept.
        duplicate_tolerance: Policies whose action probabilities differ by less are duplicates.
    """

    draw_count: int = 1000
    split_count: int = 100
    tie_tolerance: float = 1e-9
    duplicate_tolerance: float = 1e-6


SETTINGS = GainSettings()


def subtract_baseline(values: NDArray) -> NDArray:
    """Compute the gains of Eq. 2.

    With importance sampling for the values, and the behavior policy as the baseline, this is Eq. 3:
    the mean over the subgroup of w_i × return_i - return_i.

    Args:
        values: (..., policies), with the baseline at index 0.

    Returns:
        (..., policies), gains over the baseline.
    """
    return values - values[..., :1]


def find_best_index(scores: NDArray) -> NDArray:
    """Return the argmax of (..., policies) `scores`, ignoring NaN. Ties go to the lowest index."""
    scores = np.nan_to_num(scores, nan=-np.inf)
    return np.argmax(scores >= scores.max(axis=-1, keepdims=True) - SETTINGS.tie_tolerance, axis=-1)


@dataclass(frozen=True, eq=False)
class SubgroupGains:
    """Gains over the baseline, which is policy 0. NaN where the real episodes lack overlap.

    Attributes:
        gains: (policies,), estimated on the real episodes.
        scores: (policies,), gains on the real and synthetic episodes, used for selection.
        bootstrap_errors: (draws, policies), gains in resamples of real episodes, minus `gains`.
        split_gains: (2, splits, policies), gains in both halves of random splits of real episodes.
        attrition_biases: (policies,), bounds on the bias from differential attrition, if any.
    """

    gains: NDArray
    scores: NDArray
    bootstrap_errors: NDArray
    split_gains: NDArray
    attrition_biases: NDArray | None = None

    @classmethod
    def from_logs(
        cls,
        logs: Logs,
        targets: Mapping[str, NDArray],
        estimator: Estimator,
        *,
        augment: Augment | None,
        gamma: float,
        seed: int,
    ) -> Self:
        """Estimate each target policy's gain in one subgroup.

        Args:
            logs: The subgroup's episodes.
            targets: (decisions, actions) probabilities by policy name, the baseline first.
            estimator: Off-policy estimator.
            augment: Adds synthetic episodes for `scores`. None disables augmentation.
            gamma: Discount factor in (0, 1].
            seed: Seed of the resamples, the splits and the estimator.

        Returns:
            The gains, in the order of `targets`.
        """
        gains = np.where(np.arange(len(targets)) == 0, 0, np.nan)
        errors = np.tile(gains, (SETTINGS.draw_count, 1))
        split_gains = np.tile(gains, (2, SETTINGS.split_count, 1))
        if np.count_nonzero(logs.weights) < 2:
            return cls(gains, gains, errors, split_gains)

        task = Task.from_logs(logs, targets, gamma, seed)
        fit = estimator(task)
        estimates = estimate(
            logs, targets, lambda _: fit, gamma=gamma, seed=seed, draws=SETTINGS.draw_count
        ).values()
        draws = [e.draws if e.supported and e.draws is not None else np.nan for e in estimates]
        is_supported = np.array([isinstance(values, np.ndarray) for values in draws])
        if not (is_supported[0] and is_supported[1:].any()):
            return cls(gains, gains, errors, split_gains)

        gains = scores = np.where(is_supported, subtract_baseline(fit.values), np.nan)
        errors = subtract_baseline(np.column_stack(np.broadcast_arrays(*draws))) - gains
        rng = np.random.default_rng(seed)
        folds = np.tile(np.arange(task.cluster_count) % 2, (SETTINGS.split_count, 1))
        folds = rng.permuted(folds, axis=1)[:, task.logs.cluster_indices]
        for fold, fold_gains in enumerate(split_gains):
            weights = (folds == fold) * task.sample_weights
            fold_values = fit.resampled(weights / weights.sum(axis=1, keepdims=True))
            fold_gains[:] = subtract_baseline(fold_values)
        if augment is not None:
            augmented_logs, augmented_targets = augment(logs)
            augmented_targets = {name: augmented_targets[name] for name in targets}
            augmented_fit = estimator(
                Task.from_logs(augmented_logs, augmented_targets, gamma, seed)
            )
            scores = np.where(is_supported, subtract_baseline(augmented_fit.values), np.nan)
        return cls(gains, scores, errors, split_gains)

    def exclude_policies(self, is_excluded: NDArray) -> Self:
        """Return a copy that never selects the policies of the (policies,) mask `is_excluded`."""
        return replace(self, scores=np.where(is_excluded, np.nan, self.scores))

    @property
    def is_identified(self) -> bool:
        """Whether an alternative to the baseline has an estimate, or the baseline is alone."""
        return len(self.gains) == 1 or bool(np.isfinite(self.gains[1:]).any())

    @property
    def best_index(self) -> int:
        """Index of the policy with the highest score."""
        return int(find_best_index(self.scores))

    @property
    def split_best_indices(self) -> NDArray:
        """(2, splits), the best policy in each half, after adding the augmentation's shift."""
        return find_best_index(self.split_gains + (self.scores - self.gains))

    @property
    def sample_split_gain(self) -> float:
        """The best policy's mean gain in the held-out half, over the halves that select it."""
        is_selected = self.split_best_indices == self.best_index
        held_out_gains = self.split_gains[::-1, :, self.best_index][is_selected]
        held_out_gains = held_out_gains[np.isfinite(held_out_gains)]
        return float(held_out_gains.mean() if len(held_out_gains) else self.gains[self.best_index])

    def compute_error_bounds(self, policy_index: int) -> NDArray:
        """Compute simultaneous (max-t) error bounds, which remain valid after selection.

        Args:
            policy_index: The policy whose standard error scales the bounds.

        Returns:
            (draws,), that standard error times the largest studentized error of any policy,
            plus the policy's attrition bias.
        """
        standard_errors = np.sqrt(np.square(self.bootstrap_errors).mean(axis=0))
        t_statistics = divide_or_zero(np.abs(self.bootstrap_errors), standard_errors)
        sampling_errors = standard_errors[policy_index] * np.nanmax(t_statistics, axis=1)
        return sampling_errors + self._get_attrition_bias(policy_index)

    def compute_marginal_gain(self, policy_index: int) -> Gain:
        """Return one policy's gain and interval, without adjustment for multiple comparisons."""
        gain, errors = self.gains[policy_index], self.bootstrap_errors[:, policy_index]
        error_bounds = np.abs(errors) + self._get_attrition_bias(policy_index)
        return Gain() if np.isnan(gain) else build_gain(gain, gain, error_bounds)

    def _get_attrition_bias(self, policy_index: int) -> float:
        return 0.0 if self.attrition_biases is None else self.attrition_biases[policy_index]


def clip_gain(gain: Gain, max_gain: float) -> Gain:
    """Project `gain` and its interval onto [-`max_gain`, `max_gain`]."""
    values = gain.model_dump(exclude_none=True)
    return Gain(**{key: np.clip(value, -max_gain, max_gain) for key, value in values.items()})


def build_gain(sample_split_gain: float, in_sample_gain: float, error_bounds: NDArray) -> Gain:
    """Attach a 95% confidence interval to a gain.

    Args:
        sample_split_gain: The reported point estimate. The interval is extended to contain it.
        in_sample_gain: The interval's center.
        error_bounds: (draws,), bootstrap bounds on the absolute error.

    Returns:
        The gain and its interval.
    """
    margin = np.quantile(error_bounds, CONFIDENCE_LEVEL)
    return Gain(
        gain=sample_split_gain,
        low=min(in_sample_gain - margin, sample_split_gain),
        high=max(in_sample_gain + margin, sample_split_gain),
    )
