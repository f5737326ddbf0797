"""The assignment rule of plan format 2: a small decision tree on named features."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter, mul
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.rules.summary import ColdStart, FeatureSummary

# Observations are float32, in which 0.3 exceeds the decimal 0.3. Within this relative tolerance a
# value equals the threshold, as it does for someone who applies the rule by hand.
TIE_TOLERANCE = 1.2e-7


@dataclass(frozen=True)
class Condition:
    """The test `Σ coefficients × features > threshold`.

    Attributes:
        features: Indices of the features in the sum.
        coefficients: One for each feature. A single feature has the coefficient 1.
        threshold: None tests only whether the feature is missing.
        if_missing: The result where a feature is missing.
    """

    features: tuple[int, ...]
    coefficients: tuple[float, ...]
    threshold: float | None
    if_missing: bool = False

    def compute_sum(self, observations: NDArray) -> NDArray:
        """Return (students,) weighted sums of (students, features) observations."""
        return observations[:, self.features] @ np.array(self.coefficients)

    def evaluate(self, observations: NDArray) -> NDArray:
        """Return (students,), whether each of (students, features) observations passes."""
        sums = self.compute_sum(observations)
        if self.threshold is None:
            return np.isnan(sums)
        tolerances = (
            TIE_TOLERANCE * np.abs(observations[:, self.features]) @ np.abs(self.coefficients)
        )
        return np.where(np.isnan(sums), self.if_missing, sums > self.threshold + tolerances)

    def evaluate_one(self, values: list[float]) -> bool:
        """Apply `evaluate` to one student's `values` of `features`, without NumPy's overhead."""
        terms = list(map(mul, values, self.coefficients))
        if math.isnan(total := sum(terms)):
            return self.threshold is None or self.if_missing
        tolerance = TIE_TOLERANCE * sum(map(abs, terms))
        return self.threshold is not None and total > self.threshold + tolerance


@dataclass(frozen=True)
class Split:
    """An inner node. Each child is another split, or a leaf's label."""

    condition: Condition
    if_true: "Node"
    if_false: "Node"


Node = Split | int
Path = tuple[tuple[Condition, bool], ...]  # Conditions from the root down, with their results.


def predict_labels(node: Node, observations: NDArray) -> NDArray:
    """Return (students,), the leaf label of each of (students, features) observations."""
    if not isinstance(node, Split):
        return np.full(len(observations), node)
    return np.where(
        node.condition.evaluate(observations),
        predict_labels(node.if_true, observations),
        predict_labels(node.if_false, observations),
    )


def iterate_paths(node: Node) -> Iterator[tuple[int, Path]]:
    """Yield each leaf's label, with the conditions on its path and their results."""
    if not isinstance(node, Split):
        yield node, ()
        return
    for result, child in ((True, node.if_true), (False, node.if_false)):
        for label, path in iterate_paths(child):
            yield label, ((node.condition, result), *path)


def prune_tree(node: Node, observations: NDArray) -> Node:
    """Remove each split that separates no `observations`, or whose children are equal."""
    if not isinstance(node, Split):
        return int(node)
    passes = node.condition.evaluate(observations)
    if passes.all() or not passes.any():
        return prune_tree(node.if_true if passes.any() else node.if_false, observations)
    if_true = prune_tree(node.if_true, observations[passes])
    if_false = prune_tree(node.if_false, observations[~passes])
    return if_true if if_true == if_false else Split(node.condition, if_true, if_false)


def relabel_leaves(node: Node, labels: Iterator[int]) -> Node:
    """Give the leaves the next `labels`, in the order of `iterate_paths`."""
    if not isinstance(node, Split):
        return next(labels)
    if_true = relabel_leaves(node.if_true, labels)
    return Split(node.condition, if_true, relabel_leaves(node.if_false, labels))


@dataclass(frozen=True, eq=False)
class TreeRule:
    """Assigns a subgroup by a decision tree.

    Attributes:
        root: The tree. Each leaf is one subgroup, and its label is the subgroup's index.
        summary: Statistics of the observations that the tree was fitted on.
    """

    root: Node
    summary: FeatureSummary

    @classmethod
    def from_policy_tree(cls, tree: Node, initial_observations: NDArray) -> tuple[Self, NDArray]:
        """Create a rule with one subgroup for each leaf of a pruned policy tree.

        Args:
            tree: Its leaves are candidate indices.
            initial_observations: (students, features).

        Returns:
            The rule, whose subgroups are numbered by decreasing size, and (subgroups,), the
            candidate index of each.
        """
        tree = prune_tree(tree, initial_observations)
        policy_indices = np.array([label for label, _ in iterate_paths(tree)])
        leaves = predict_labels(relabel_leaves(tree, itertools.count()), initial_observations)
        order = np.argsort(-np.bincount(leaves), kind="stable")
        root = relabel_leaves(tree, iter(np.argsort(order).tolist()))
        summary = FeatureSummary.from_observations(initial_observations)
        return cls(root, summary), policy_indices[order]

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        """The conditions that lead to each subgroup, with their results."""
        return tuple(path for _, path in sorted(iterate_paths(self.root), key=itemgetter(0)))

    @cached_property
    def feature_indices(self) -> tuple[int, ...]:
        """The features that decide the subgroup, in increasing order."""
        conditions = (condition for path in self.paths for condition, _ in path)
        return tuple(sorted({index for condition in conditions for index in condition.features}))

    def __len__(self) -> int:
        """The number of subgroups."""
        return len(self.paths)

    def assign_subgroups(self, initial_observations: NDArray) -> NDArray:
        """Return the subgroup index of each (students, features) row, in distribution or not."""
        return predict_labels(self.root, initial_observations)

    def find_cold_starts(self, initial_observations: NDArray) -> NDArray:
        """Return (students,), whether a comparison on each row's path reads an invalid value."""
        is_compared = np.zeros((len(self), initial_observations.shape[1]), dtype=bool)
        for subgroup, path in enumerate(self.paths):
            for condition, _ in path:
                is_compared[subgroup, condition.features] |= condition.threshold is not None
        is_invalid = self.summary.find_invalid_values(initial_observations)
        return (is_invalid & is_compared[self.assign_subgroups(initial_observations)]).any(axis=1)

    def match_observation(self, initial_observation: NDArray) -> int | ColdStart:
        """Return the subgroup index of one (features,) observation, or why it has none."""
        node = self.root
        while isinstance(node, Split):
            condition = node.condition
            values = list(map(initial_observation.item, condition.features))
            if condition.threshold is not None and (
                cold_start := self._check_values(condition.features, values)
            ):
                return cold_start
            node = node.if_true if condition.evaluate_one(values) else node.if_false
        return node

    def _check_values(self, features: tuple[int, ...], values: list[float]) -> ColdStart | None:
        summary, missing, out_of_range = self.summary, [], []
        for index, value in zip(features, values, strict=True):
            if math.isnan(value):
                if not summary.optional[index]:
                    missing.append(index)
            elif not summary.low.item(index) <= value <= summary.high.item(index):
                out_of_range.append(index)
        if missing:
            return ColdStart("missing", tuple(missing))
        return ColdStart("range", tuple(out_of_range)) if out_of_range else None
