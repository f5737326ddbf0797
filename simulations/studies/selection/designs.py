"""One-step data-generating processes from the policy learning literature.

References:
    Nie and Wager (2021), Quasi-oracle estimation of heterogeneous treatment effects, setups A to D.
    Athey and Wager (2021), Policy learning with observational data, section 5.2.
    Zhou, Athey and Wager (2023), Offline multi-action policy learning, the three-region design.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

FEATURE_COUNT = 10


@dataclass(frozen=True, eq=False)
class Population:
    """A sample of a design, before actions and noise are drawn.

    Attributes:
        features: (students, features). The papers' X_1 is column 0.
        propensities: (students, actions), the probability of each action.
        means: (students, actions), the expected outcome of each action.
        noise_std: Standard deviation of the outcome's Gaussian noise.
    """

    features: NDArray
    propensities: NDArray
    means: NDArray
    noise_std: float = 1.0

    @property
    def logged_values(self) -> NDArray:
        """(students,), the expected outcome under the behavior policy."""
        return (self.propensities * self.means).sum(axis=1)

    @property
    def outcome_std(self) -> float:
        """The standard deviation of a logged outcome."""
        deviations = self.means - self.logged_values.mean()
        variance = (self.propensities * deviations**2).sum(axis=1).mean()
        return float(np.sqrt(variance + self.noise_std**2))


Design = Callable[[int, np.random.Generator], Population]


def sample_nie_wager_a(student_count: int, rng: np.random.Generator) -> Population:
    """Sample difficult nuisance functions and a linear effect, less a treatment cost of 0.5."""
    x = rng.random((FEATURE_COUNT, student_count))
    sine = np.sin(np.pi * x[0] * x[1])
    main_effect = sine + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
    return _build_binary(x, sine.clip(0.1, 0.9), main_effect, (x[0] + x[1]) / 2 - 0.5)


def sample_nie_wager_b(student_count: int, rng: np.random.Generator) -> Population:
    """Sample a randomized trial with a smooth effect."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    main_effect = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    return _build_binary(x, np.full(student_count, 0.5), main_effect, x[0] + np.logaddexp(0, x[1]))


def sample_nie_wager_c(student_count: int, rng: np.random.Generator) -> Population:
    """Sample strong confounding and a constant effect of 1."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    main_effect = 2 * np.logaddexp(0, x[0] + x[1] + x[2])
    return _build_binary(x, expit(-x[1] - x[2]), main_effect, np.ones(student_count))


def sample_nie_wager_d(student_count: int, rng: np.random.Generator) -> Population:
    """Sample treated and control outcomes that depend on disjoint features."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    treated, control = (x[0] + x[1] + x[2]).clip(0), (x[3] + x[4]).clip(0)
    propensity = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))
    return _build_binary(x, propensity, (treated + control) / 2, treated - control)


def sample_athey_wager_smooth(student_count: int, rng: np.random.Generator) -> Population:
    """Sample an additive, continuous effect, with full compliance."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    return _build_athey_wager(x, (x[0].clip(0) + x[1].clip(0) - 1) / 2)


def sample_athey_wager_jump(student_count: int, rng: np.random.Generator) -> Population:
    """Sample an effect whose sign is that of a product of two features, with full compliance."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    return _build_athey_wager(x, np.sign(x[0] * x[1]) / 2)


def sample_null_effect(student_count: int, rng: np.random.Generator) -> Population:
    """Sample Athey and Wager's confounded design with an effect of 0 for every student."""
    x = rng.standard_normal((FEATURE_COUNT, student_count))
    return _build_athey_wager(x, np.zeros(student_count))


def sample_zhou_athey_wager(student_count: int, rng: np.random.Generator) -> Population:
    """Sample three actions, each of which is best in one region of two features."""
    x = rng.random((FEATURE_COUNT, student_count))
    in_rectangle = (x[4] < 0.6) & (x[6] > 0.35)
    in_lower_ellipse = np.hypot(x[4] / 0.6, x[6] / 0.35) < 1
    in_upper_ellipse = np.hypot((1 - x[4]) / 0.4, (1 - x[6]) / 0.35) < 1
    regions = np.select([in_rectangle, in_lower_ellipse | in_upper_ellipse], [0, 2], 1)
    propensities = np.array([[0.2, 0.6, 0.2], [0.2, 0.6, 0.2], [0.4, 0.2, 0.4]])
    means = np.array([[3, 2, 1], [1.5, 2, 1.5], [-1.5, 0, 1.5]])
    return Population(x.T, propensities[regions], means[regions], noise_std=2.0)


PUBLISHED_DESIGNS: dict[str, Design] = {
    "nie-wager-a": sample_nie_wager_a,
    "nie-wager-b": sample_nie_wager_b,
    "nie-wager-c": sample_nie_wager_c,
    "nie-wager-d": sample_nie_wager_d,
    "athey-wager-smooth": sample_athey_wager_smooth,
    "athey-wager-jump": sample_athey_wager_jump,
    "zhou-athey-wager": sample_zhou_athey_wager,
}


def _build_athey_wager(x: NDArray, effect: NDArray) -> Population:
    """Build Y = max(X_3 + X_4, 0) + W * `effect` + noise, where P(W = 1) = expit(X_3)."""
    return _build_binary(x, expit(x[2]), (x[2] + x[3]).clip(0) + effect / 2, effect)


def _build_binary(
    x: NDArray, propensity: NDArray, main_effect: NDArray, effect: NDArray
) -> Population:
    """Build Y = `main_effect` + (W - 1/2) * `effect` + noise, from (features, students) `x`."""
    means = np.column_stack([main_effect - effect / 2, main_effect + effect / 2])
    return Population(x.T, np.column_stack([1 - propensity, propensity]), means)
