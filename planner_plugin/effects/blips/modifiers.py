"""The dictionary of candidate effect modifiers, and a score-test search through it.

    component  a principal component of the normal scores of the initial observation
    rank       the normal score of one feature, or its absolute value
    threshold  whether one feature exceeds a quantile, or is missing
    quadrant   a conjunction of two thresholds
    parity     the exclusive or of two thresholds

All are functions of ranks, so that skewed counts and times need no transformation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtri

from planner_plugin.effects.settings import BlipSettings
from planner_plugin.stats.interactions import rank_feature_pairs
from planner_plugin.stats.scaling import standardize


class Shortlist(NamedTuple):
    """Candidate modifiers of one effect.

    Attributes:
        values: (students, modifiers). A binary modifier is 0 or 1, and others have variance 1/4.
        prior_odds: (modifiers,), of each against no effect.
    """

    values: NDArray
    prior_odds: NDArray


class Proposal(NamedTuple):
    """A modifier's chi-squared statistic, its prior probability, and its (students,) values."""

    statistic: float
    prior: float
    evaluate: Callable[[], NDArray]


@dataclass(frozen=True, eq=False)
class ModifierDictionary:
    """Functions of the initial observation that may modify the effects of actions.

    Attributes:
        bins: (students, features), quantile bins from 0. A feature with missing values is
            followed by its indicator of missingness.
        smooth: (students, modifiers), the components and ranks.
        smooth_priors: (modifiers,), their prior probabilities.
        component_count: How many leading columns of `smooth` are principal components.
        settings: Priors and limits.
    """

    bins: NDArray
    smooth: NDArray
    smooth_priors: NDArray
    component_count: int
    settings: BlipSettings

    @classmethod
    def from_observations(cls, observations: NDArray, settings: BlipSettings) -> Self:
        """Build the dictionary of (students, features) initial observations."""
        is_missing = np.isnan(observations)
        columns = np.hstack([observations, is_missing[:, is_missing.any(axis=0)]])
        columns = columns[:, np.fmin.reduce(columns) < np.fmax.reduce(columns)]
        levels = np.linspace(-2, 2, settings.threshold_count)  # Normal quantiles: 2% to 98%.
        bins = np.empty(columns.shape, np.int8, order="F")
        scores: NDArray = np.empty(columns.shape, np.float32, order="F")
        for index, column in enumerate(columns.T):
            distinct_scores, codes = _compute_normal_scores(column)
            bins[:, index] = levels.searchsorted(distinct_scores)[codes]
            scores[:, index] = distinct_scores[codes]
        _standardize_in_place(scores)
        eigenvalues, eigenvectors = np.linalg.eigh(scores.T @ scores / len(scores))
        # Only components above the Marchenko-Pastur edge are more than sampling noise.
        edge = (1 + np.sqrt(scores.shape[1] / len(scores))) ** 2
        leading = np.flatnonzero(eigenvalues > 1.1 * edge)[::-1][: settings.max_component_count]
        smooth = np.hstack([scores @ eigenvectors[:, leading], scores, np.abs(scores)])
        weights, feature_count = eigenvalues[leading] ** 2, max(scores.shape[1], 1)
        priors = np.concatenate(
            [
                settings.family_priors["component"] * weights / weights.sum(),
                np.repeat([0.85, 0.15], scores.shape[1])
                * (settings.family_priors["rank"] / feature_count),
            ]
        )
        _standardize_in_place(smooth)
        smooth /= 2
        return cls(bins, smooth, priors, len(leading), settings)

    def list_standing(self, observations: NDArray, clusters: NDArray) -> list[Shortlist]:
        """Return the modifiers that are plausible a priori: a constant, components and clusters.

        A cluster is expected to respond the more differently, the further it is from the other
        students in its most distinctive feature.

        Args:
            observations: (students, features), the initial observations.
            clusters: (students, clusters), indicators of the clusters other than the largest.
        """
        settings, count = self.settings, self.component_count
        weights = self.smooth_priors[:count] / settings.family_priors["component"]
        shortlists = [
            Shortlist(np.ones((len(observations), 1)), np.array([settings.constant_odds])),
            Shortlist(2 * self.smooth[:, :count], settings.component_odds * weights),
        ]
        standardized = standardize(observations[:: self._stride])
        for members in clusters.T:
            sampled = members[:: self._stride]
            distance = np.abs(sampled @ standardized).max() / max(sampled.var() * len(sampled), 1)
            scale = np.clip(distance, 1, settings.max_cluster_distance)
            shortlists.append(
                Shortlist(scale * members[:, None], np.array([settings.cluster_odds]))
            )
        return shortlists

    def search_modifiers(self, scores: NDArray, weights: NDArray) -> Shortlist:
        """Shortlist the modifiers with the highest approximate posterior probability.

        Args:
            scores: (students, tests), whitened so that a sum over students has at most the variance
                of the sum of their `weights`. They sum to 0.
            weights: (students,), each one's information; 0 for a student who is held out.
        """
        # A systematic sample has a fraction of the information, so its scores are scaled up.
        scores, weights = scores[:: self._stride], weights[:: self._stride] * self._stride
        scores = np.column_stack([scores * self._stride**0.5, weights, weights > 0])
        scores = scores.astype(np.float32)
        statistics = self._test_cells(self._sum_above_thresholds(scores), scores.sum(axis=0))
        proposals = [*self._search_smooth(scores), *self._search_thresholds(statistics)]
        for pair in sorted(self._screen_pairs(scores, statistics)):
            proposals += self._search_pair(scores, *pair)
        statistics, priors = np.reshape([each[:2] for each in proposals], (-1, 2)).T
        best = self._rank_modifiers(statistics, priors)
        values = np.array([proposals[index].evaluate() for index in best], np.float32)
        return Shortlist(values.T, priors[best] / self.settings.null_prior)

    def _search_smooth(self, scores: NDArray) -> list[Proposal]:
        statistics = np.square(self.smooth[:: self._stride].T @ scores[:, :-2]).sum(axis=1)
        statistics *= 4 / max(scores[:, -2].sum(), 1e-30)
        return [
            Proposal(
                statistics[index],
                self.smooth_priors[index],
                partial(self.smooth.T.__getitem__, index),
            )
            for index in self._rank_modifiers(statistics, self.smooth_priors)
        ]

    def _search_thresholds(self, statistics: NDArray) -> list[Proposal]:
        priors = self.settings.family_priors["threshold"] * self._threshold_priors
        best = np.unravel_index(
            self._rank_modifiers(statistics.ravel(), priors.ravel()), priors.shape
        )
        return [
            Proposal(statistics[index], priors[index], partial(self._exceeds_level, *index))
            for index in zip(*best, strict=True)
        ]

    def _screen_pairs(self, scores: NDArray, statistics: NDArray) -> set[tuple[int, int]]:
        """Return the strongest pure interactions, and the best partner of the best thresholds."""
        if self.bins.shape[1] < 2 or not statistics.any():
            return set()
        pairs = rank_feature_pairs(self._median_signs, scores[:, :-2], 3)
        totals = self._sum_above_thresholds(scores)
        for feature in np.argsort(-statistics.max(axis=1))[:2]:
            above = (
                scores
                * self._exceeds_level(feature, statistics[feature].argmax())[:: self._stride, None]
            )
            sums, total = self._sum_above_thresholds(above), above.sum(axis=0)
            strengths = np.maximum(
                self._test_cells(sums, total),
                self._test_cells(totals - sums, scores.sum(axis=0) - total),
            )
            pairs.append((feature, strengths.max(axis=1).argmax()))
        return {(int(min(pair)), int(max(pair))) for pair in pairs if pair[0] != pair[1]}

    def _search_pair(self, scores: NDArray, first: int, second: int) -> list[Proposal]:
        """Test the four quadrants and the parity of every two thresholds of two features."""
        size, bins = self.settings.threshold_count + 1, self.bins[:: self._stride]
        cells = bins[:, first].astype(np.intp) * size + bins[:, second]
        sums = np.stack([np.bincount(cells, score, size * size) for score in scores.T], axis=-1)
        sums = sums.reshape(size, size, -1).cumsum(axis=0).cumsum(axis=1)
        neither, total = sums[:-1, :-1], sums[-1, -1]
        only_second, only_first = sums[:-1, -1:] - neither, sums[-1:, :-1] - neither
        parity = only_first + only_second
        shapes = np.stack([neither, only_second, only_first, total - neither - parity, parity])
        statistics = self._test_cells(shapes, total)

        def evaluate(shape: int, first_level: int, second_level: int) -> NDArray:
            above = (
                self._exceeds_level(first, first_level),
                self._exceeds_level(second, second_level),
            )
            if shape == 4:
                return above[0] ^ above[1]
            return (above[0] == (shape >= 2)) & (above[1] == (shape % 2 == 1))

        masses = self.settings.family_priors
        priors = np.array([masses["quadrant"] / 4] * 4 + [masses["parity"]])[:, None, None]
        priors = 2 * priors * np.outer(*self._threshold_priors[[first, second]])
        best = np.unravel_index(
            self._rank_modifiers(statistics.ravel(), priors.ravel()), priors.shape
        )
        return [
            Proposal(statistics[index], priors[index], partial(evaluate, *index))
            for index in zip(*best, strict=True)
        ]

    def _exceeds_level(self, feature: int, level: int) -> NDArray:
        return self.bins[:, feature] > int(level)

    def _test_cells(self, sums: NDArray, total: NDArray) -> NDArray:
        """Return each cell's chi-squared statistic against the rest, from (..., scores) sums."""
        fraction = sums[..., -2] / max(total[-2], 1e-30)
        contrasts = sums[..., :-2] - fraction[..., None] * total[:-2]
        variances = total[-2] * fraction * (1 - fraction)
        sizes = np.minimum(sums[..., -1], total[-1] - sums[..., -1])
        is_testable = (sizes >= self.settings.min_cell_size) & (variances > 0)
        return np.vecdot(contrasts, contrasts) / np.where(is_testable, variances, np.inf)

    def _rank_modifiers(self, statistics: NDArray, priors: NDArray) -> NDArray:
        """Return the indices of the modifiers with the highest approximate posterior."""
        usable = np.flatnonzero((statistics > 0) & (priors > 0))
        log_posteriors = 0.5 * statistics[usable] + np.log(priors[usable])
        return usable[np.argsort(-log_posteriors)[: self.settings.shortlist_size]]

    def _sum_above_thresholds(self, scores: NDArray) -> NDArray:
        """Return (features, thresholds, scores), the sums over the students above each."""
        shape = self.bins.shape[1], self.settings.threshold_count + 1, scores.shape[1]
        sums = (self._one_hot_bins @ scores).reshape(shape)
        return sums[:, :0:-1].cumsum(axis=1)[:, ::-1]

    @property
    def _stride(self) -> int:
        """The search uses one in this many students."""
        return math.ceil(len(self.bins) / self.settings.max_search_size)

    @cached_property
    def _one_hot_bins(self) -> sparse.csc_array:
        """(features * bins, searched students)."""
        bins, size = self.bins[:: self._stride], self.settings.threshold_count + 1
        student_count, feature_count = bins.shape
        rows = (bins + size * np.arange(feature_count, dtype=np.int32)).ravel()
        pointers = feature_count * np.arange(student_count + 1)
        shape = feature_count * size, student_count
        return sparse.csc_array((np.ones(len(rows), np.float32), rows, pointers), shape)

    @cached_property
    def _threshold_priors(self) -> NDArray:
        """(features, thresholds): equal by feature, highest at the median, and 0 for repeats."""
        student_count = self._one_hot_bins.shape[1]
        counts = self._sum_above_thresholds(np.ones((student_count, 1), np.float32))[..., 0]
        masses = (np.diff(counts, prepend=student_count) < 0) * counts * (student_count - counts)
        return masses / masses.sum(axis=1, keepdims=True).clip(min=1) / len(counts)

    @cached_property
    def _median_signs(self) -> NDArray:
        """(searched students, features), the standardized indicator of exceeding the median."""
        bins = self.bins[:: self._stride]
        return standardize(bins > bins.mean(axis=0)).astype(np.float32, order="C")


def _compute_normal_scores(values: NDArray) -> tuple[NDArray, NDArray]:
    """Return the normal quantile of each distinct value's mid-rank, and each value's index.

    A missing value gets 0.
    """
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    counts = counts * ~np.isnan(distinct)
    return np.where(counts, ndtri((counts.cumsum() - counts / 2) / counts.sum()), 0), codes


def _standardize_in_place(columns: NDArray) -> None:
    """Standardize complete float32 columns without a copy, which large logs cannot afford."""
    columns -= columns.mean(axis=0, dtype=float).astype(np.float32)
    variances = np.einsum("sc,sc->c", columns, columns, dtype=float) / len(columns)
    columns /= np.sqrt(np.where(variances > 1e-9, variances, np.inf)).astype(np.float32)
