"""A policy tree (Athey and Wager 2021): the readable rule of highest total utility.

The tree is grown best-first, with a look-ahead of two levels so that conjunctions and interactions
are found. Each threshold is then optimized and rounded given the subtrees below it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from planner_plugin.effects.settings import TreeSettings
from planner_plugin.rules.tree import Condition, Node, Split, predict_labels
from planner_plugin.stats.interactions import rank_feature_pairs
from planner_plugin.stats.scaling import standardize

Path = tuple[bool, ...]  # The results of the conditions from the root to a node.


class Proposal(NamedTuple):
    """The best split of a node, and the utility that two levels from it would add."""

    gain: float
    condition: Condition


def fit_policy_tree(
    observations: NDArray, utilities: NDArray, features: NDArray, settings: TreeSettings
) -> Node:
    """Find a tree whose leaves are candidates.

    Args:
        observations: (students, features). NaN is a missing value.
        utilities: (students, candidates), in outcome standard deviations, times sample weights
            that sum to 1.
        features: Indices of the features that the tree may read.
        settings: Limits and costs.
    """
    students, trees = np.arange(len(observations)), []
    # A sum can look best at the root and still be needless, so a plain tree is grown first.
    for max_term_count in (1, settings.max_term_count):
        limits = replace(settings, max_term_count=max_term_count)
        learner = TreeLearner(observations, utilities, features, limits)
        trees.append(
            learner.refine_tree(learner.refine_tree(learner.grow_tree(), students), students)
        )
        shortfall = utilities.max(axis=1).sum() - learner.score_tree(trees[-1], students)
        if shortfall <= settings.sum_cost + settings.leaf_cost:
            break
    return max(trees, key=lambda tree: learner.score_tree(tree, students))


@dataclass(frozen=True, eq=False)
class TreeLearner:
    """Searches for splits. The attributes are the arguments of `fit_policy_tree`."""

    observations: NDArray
    utilities: NDArray
    features: NDArray
    settings: TreeSettings

    def grow_tree(self) -> Node:
        """Split the leaf with the best proposal, until none has one or the tree is full."""
        members: dict[Path, NDArray] = {(): np.arange(len(self.observations))}
        proposals: dict[Path, Proposal | None] = {(): self._propose_split(members[()])}
        conditions: dict[Path, Condition] = {}
        while len(conditions) + 1 < self.settings.max_leaf_count:
            open_paths = {path: each for path, each in proposals.items() if each is not None}
            if not open_paths:
                break
            path = max(open_paths, key=lambda path: open_paths[path].gain)
            conditions[path], proposals[path] = open_paths[path].condition, None
            passes = conditions[path].evaluate(self.observations[members[path]])
            for result in (True, False):
                members[*path, result] = members[path][passes == result]
                proposals[*path, result] = self._propose_split(members[*path, result])

        def build_node(path: Path) -> Node:
            if path not in conditions:
                return self._select_candidate(members[path])
            return Split(conditions[path], build_node((*path, True)), build_node((*path, False)))

        return build_node(())

    def refine_tree(self, node: Node, students: NDArray) -> Node:
        """Optimize and round each threshold, and prune the splits that do not pay their cost."""
        if not isinstance(node, Split):
            return self._select_candidate(students)
        observations = self.observations[students]
        advantages = self._get_utilities(node.if_true, students)
        advantages -= self._get_utilities(node.if_false, students)
        condition = self._optimize_threshold(node.condition, observations, advantages)
        passes = condition.evaluate(observations)
        options: list[Node] = [self._select_candidate(students)]
        if min(passes.sum(), (~passes).sum()) >= self.settings.min_leaf_size:
            if_true = self.refine_tree(node.if_true, students[passes])
            if_false = self.refine_tree(node.if_false, students[~passes])
            options += [if_true, if_false, Split(condition, if_true, if_false)]
        else:
            options.append(
                self.refine_tree(node.if_true if passes.mean() > 0.5 else node.if_false, students)
            )
        return max(options, key=lambda option: self.score_tree(option, students))

    def score_tree(self, node: Node, students: NDArray) -> float:
        """Return the utility of a tree for the indexed `students`, minus the cost of its splits."""
        return self._get_utilities(node, students).sum() - self._sum_costs(node)

    def _propose_split(self, students: NDArray) -> Proposal | None:
        """Search all pairs of screened conditions for the best tree of two levels."""
        utilities, settings = self.utilities[students], self.settings
        utilities = utilities[
            :, np.union1d(utilities.argmax(axis=1), utilities.sum(axis=0).argmax())
        ]
        unsplit = utilities.sum(axis=0).max()
        if utilities.max(axis=1).sum() - unsplit <= settings.leaf_cost:
            return None
        observations = self.observations[students]
        conditions, passes = self._list_conditions(observations, utilities)
        if not conditions:
            return None
        costs = np.array([self._compute_cost(condition) for condition in conditions])
        # The last row counts students. Axes: (candidates + 1, first condition, second condition).
        values = np.vstack([utilities.T, np.ones(len(students))], dtype=np.float32)
        both = np.array([(passes * value) @ passes.T for value in values])
        first, totals = np.einsum("vcc->vc", both)[..., None], values.sum(axis=1)[:, None, None]

        def compute_leaf_value(sums: NDArray) -> NDArray:
            return np.where(sums[-1] >= settings.min_leaf_size, sums[:-1].max(axis=0), -np.inf)

        one_level, two_levels = -costs, -costs
        for side, part in ((first, both), (totals - first, first.mT - both)):
            leaf = compute_leaf_value(side)[:, 0]
            split = (compute_leaf_value(part) + compute_leaf_value(side - part) - costs).max(axis=1)
            one_level, two_levels = one_level + leaf, two_levels + np.maximum(leaf, split)
        best = int((two_levels + 0.01 * one_level).argmax())
        gain = two_levels[best] - unsplit
        return Proposal(gain, conditions[best]) if gain > 0 else None

    def _list_conditions(
        self, observations: NDArray, utilities: NDArray
    ) -> tuple[list[Condition], NDArray]:
        """Return conditions on the screened features and on one sum, and who passes each."""
        values = observations[:, self.features]
        varies = (np.fmin.reduce(values) < np.fmax.reduce(values)) | np.isnan(values).any(axis=0)
        features, values = self.features[varies], values[:, varies]
        targets = utilities - utilities.mean(axis=1, keepdims=True)
        targets = (targets - targets.mean(axis=0)).astype(np.float32)
        screened = _screen_features(values, targets, self.settings.feature_count)
        sums = [Condition((int(features[index]),), (1.0,), None) for index in screened]
        if self.settings.max_term_count > 1:
            sums += _fit_weighted_sum(values, features, utilities, self.settings.max_term_count)

        levels = ndtr(np.linspace(-2, 2, self.settings.threshold_count))
        conditions, passes = [], []
        for condition in sums:
            values = condition.compute_sum(observations)
            is_missing = np.isnan(values)
            known = np.sort(values[~is_missing])
            if is_missing.any():
                conditions.append(condition)
                passes.append(is_missing)
            for threshold in np.unique(
                known[(levels * len(known)).astype(int)] if len(known) else []
            ):
                conditions.append(replace(condition, threshold=float(threshold)))
                passes.append(values > threshold)
        return conditions, np.array(passes, np.float32)

    def _optimize_threshold(
        self, condition: Condition, observations: NDArray, advantages: NDArray
    ) -> Condition:
        """Return the roundest threshold that loses next to nothing against the best one."""
        values = condition.compute_sum(observations)
        is_missing = np.isnan(values)
        distinct, codes, counts = np.unique(values[~is_missing], False, True, True)
        if condition.threshold is None or len(distinct) < 2:
            return condition
        condition = replace(condition, if_missing=bool(advantages[is_missing].sum() > 0))
        below = np.bincount(codes, advantages[~is_missing]).cumsum()[:-1]
        smaller = np.minimum(counts.cumsum(), counts.sum() - counts.cumsum())[:-1]
        below[smaller + is_missing.sum() < self.settings.min_leaf_size] = np.inf
        lower, upper = distinct[below.argmin() :][:2]
        middle = (lower + upper) / 2
        optimum = advantages @ replace(condition, threshold=middle).evaluate(observations)
        coarsest = -math.floor(math.log10(np.ptp(distinct)))
        for digits in range(coarsest, coarsest + 8):
            for shift in (-1e-6, -0.5, 0.5):
                threshold = round(float(middle + shift * 10.0**-digits), digits) + 0.0
                rounded = replace(condition, threshold=threshold)
                passes = rounded.evaluate(observations)
                is_large = min(passes.sum(), (~passes).sum()) >= self.settings.min_leaf_size
                if is_large and advantages @ passes >= optimum - self.settings.leaf_cost / 4:
                    return rounded
        return rounded

    def _select_candidate(self, students: NDArray) -> int:
        return int(self.utilities[students].sum(axis=0).argmax())

    def _get_utilities(self, node: Node, students: NDArray) -> NDArray:
        return self.utilities[students, predict_labels(node, self.observations[students])]

    def _compute_cost(self, condition: Condition) -> float:
        return self.settings.leaf_cost + self.settings.sum_cost * (len(condition.features) > 1)

    def _sum_costs(self, node: Node) -> float:
        if not isinstance(node, Split):
            return 0.0
        children = self._sum_costs(node.if_true) + self._sum_costs(node.if_false)
        return self._compute_cost(node.condition) + children


def _screen_features(values: NDArray, targets: NDArray, count: int) -> NDArray:
    """Return the columns whose best split explains most of `targets`, and the best pair."""
    if values.shape[1] <= count:
        return np.arange(values.shape[1])
    columns = np.ascontiguousarray(values.T)
    order = columns.argsort(axis=1)  # Missing values come last, so their split is tried too.
    ordered = np.take_along_axis(columns, order, axis=1)
    sizes = np.arange(1, len(values), dtype=np.float32)
    explained = sum(np.square(target[order].cumsum(axis=1)[:, :-1]) for target in targets.T)
    is_boundary = (ordered[:, :-1] != ordered[:, 1:]) & ~np.isnan(ordered[:, :-1])
    strengths = (explained * is_boundary / (sizes * sizes[::-1])).max(axis=1)

    signs = (values > ordered[:, (len(values) - 1) // 2]).astype(np.float32)
    signs -= signs.mean(axis=0)
    [pair] = rank_feature_pairs(signs, targets, 1)
    return np.union1d(np.argsort(-strengths, kind="stable")[: count - 2], pair)


def _fit_weighted_sum(
    values: NDArray, features: NDArray, utilities: NDArray, max_term_count: int
) -> list[Condition]:
    """Regress the difference of the two leading candidates on a few features, by forward selection.

    Returns:
        One condition without a threshold, or none if a single feature does as well.
    """
    leader = utilities[:, [utilities.sum(axis=0).argmax()]]
    difference = (utilities - leader)[:, (utilities - leader).clip(min=0).sum(axis=0).argmax()]
    is_complete = ~np.isnan(values).any(axis=0)
    values, features = values[:, is_complete], features[is_complete]
    # Only the sign decides, so large differences must not dominate the fit.
    target = standardize(np.tanh(difference / (2 * difference.std() + 1e-30))[:, None])[:, 0]
    stds = values.std(axis=0, dtype=float)
    inputs = ((values - values.mean(axis=0)) / stds).clip(-4, 4).astype(np.float32)
    gram, moments = (inputs.T @ inputs).astype(float), inputs.T @ target
    selected: list[int] = []
    variances, covariances, coefficients = gram.diagonal(), moments, np.empty(0)
    while len(selected) < min(max_term_count, len(features)):
        explained = covariances**2 / variances.clip(min=1e-3 * len(values))
        if explained.max() < 0.004 * len(values):
            break
        selected.append(int(explained.argmax()))
        inverse = np.linalg.inv(gram[np.ix_(selected, selected)])
        coefficients = inverse @ moments[selected]
        covariances = moments - gram[:, selected] @ coefficients
        variances = gram.diagonal() - np.vecdot(gram[:, selected] @ inverse, gram[:, selected])
    if len(selected) < 2:
        return []
    coefficients = coefficients / stds[selected]
    rounded = tuple(float(f"{each:.2g}") for each in coefficients / coefficients[0])
    return [Condition(tuple(features[selected].tolist()), rounded, None)]
