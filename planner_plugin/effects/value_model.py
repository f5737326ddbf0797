"""The interface between a value model and the stages that choose and estimate with it."""

from dataclasses import dataclass
from typing import Protocol

from numpy.typing import NDArray


class ValuePosterior(Protocol):
    """A value model that was fitted to some of the students."""

    def sample_values(self, students: NDArray, count: int) -> NDArray:
        """Return (students, candidates, draws) expected returns, up to a constant per student."""


@dataclass(frozen=True)
class GainScores:
    """A doubly robust estimate of some students' mean gain.

    Attributes:
        value: The estimate.
        influence: (students,), each one's contribution to its error. They sum to 0.
        min_variance: The variance that the design implies, even if no rare action was drawn.
        model_variance: The variance of the part that only the model supplies.
        bias_bounds: How far extrapolation may have moved the estimate up, and down.
    """

    value: float
    influence: NDArray
    min_variance: float = 0.0
    model_variance: float = 0.0
    bias_bounds: tuple[float, float] = (0.0, 0.0)


class ValueModel(Protocol):
    """A cross-fitted model of each candidate's value given the initial observation."""

    @property
    def shrinks_heterogeneity(self) -> bool:
        """Whether the posterior shrinks differences between students that lack evidence."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the model assumes, in sentences for the report."""

    @property
    def bias_bounds(self) -> NDArray:
        """(candidates,), how far extrapolation may overstate each one's mean value."""

    def fit(self) -> ValuePosterior:
        """Fit the model to all students."""

    def fit_without_fold(self, fold: int) -> ValuePosterior:
        """Fit the model to the students of the other folds. The result is cached."""

    def score_gain(self, chosen: NDArray, other: NDArray, weights: NDArray) -> GainScores:
        """Estimate the gain of (students,) `chosen` candidates over the `other` ones.

        `weights` is (students,), sums to 1, and is 0 outside the students of interest.
        """
