"""Boosted fitted Q evaluation, for logs whose states carry the dynamics.

Each round grows a regression tree on the Bellman residuals of all candidates, adds its leaves as
features, and solves the Bellman equations again on all the leaves so far (Parr et al. 2007). The
adjoint of that linear solve gives marginal density ratios ω(s, a), and with them the doubly robust
score V(s_0) + Σ_t ω_t δ_t of Kallus and Uehara (2020).
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from planner_plugin.effects.problem import Problem
from planner_plugin.effects.q_posterior import QPosterior
from planner_plugin.effects.value_model import GainScores
from planner_plugin.parallel import get_worker_count, map_tasks

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeRegressor


@dataclass(frozen=True, eq=False)
class BoostedFqe:
    """Boosted fitted Q evaluation as a `ValueModel`."""

    shrinks_heterogeneity = False

    problem: Problem
    _fold_posteriors: dict[int, QPosterior] = field(default_factory=dict, init=False, repr=False)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """See `ValueModel.assumptions`."""
        return (
            "The logged features hold all that earlier decisions changed in a student. A test on "
            "the logs found no sign to the contrary.",
        )

    @property
    def bias_bounds(self) -> NDArray:
        """See `ValueModel.bias_bounds`. Rare transitions widen the sampling error instead."""
        return np.zeros(len(self.problem.names))

    def fit(self) -> QPosterior:
        """See `ValueModel.fit`."""
        return self._boost_trees(np.ones(len(self.problem.logs), bool))

    def fit_without_fold(self, fold: int) -> QPosterior:
        """See `ValueModel.fit_without_fold`. Idle workers fit the next folds meanwhile."""
        if fold not in self._fold_posteriors:
            folds = range(fold, self.problem.folds.max() + 1)[: get_worker_count()]
            masks = [self.problem.folds != each for each in folds]
            self._fold_posteriors.update(
                zip(folds, map_tasks(self._boost_trees, masks), strict=True)
            )
        return self._fold_posteriors[fold]

    def score_gain(self, chosen: NDArray, other: NDArray, weights: NDArray) -> GainScores:
        """See `ValueModel.score_gain`."""
        logs = self.problem.logs
        predictions, corrections = np.zeros((2, len(logs)))
        direct_estimates = np.zeros(self.problem.folds.max() + 1)
        for fold in range(len(direct_estimates)):
            members, posterior = self.problem.folds == fold, self.fit_without_fold(fold)
            scale = members * (1 - members.mean()) * logs.weights / logs.weights.mean()
            for index in np.union1d(chosen, other):
                signs = (chosen == index).astype(float) - (other == index)
                values = signs * posterior.state_values[logs.starts, index]
                predictions += members * values
                direct_estimates[fold] += weights @ values
                ratios = posterior.compute_density_ratios(index, signs * weights)
                corrections += scale * logs.sum_by_episode(ratios * posterior.td_errors[:, index])
        influence = weights * (predictions - weights @ predictions) + corrections
        return GainScores(
            value=weights @ predictions + corrections.sum(),
            influence=influence - influence.mean(),
            # ω is in the span of the same leaves, so it cannot correct the choice of those leaves.
            model_variance=direct_estimates.var(ddof=1),
        )

    def _boost_trees(self, is_training: NDArray) -> QPosterior:
        """Grow the trees on a sample of a (students,) mask, and solve on all of that mask."""
        problem, logs = self.problem, self.problem.logs
        weights = is_training * logs.weights / logs.weights.mean()
        order = np.random.default_rng(0).permutation(np.flatnonzero(is_training))
        row_counts = logs.lengths[order].cumsum() - logs.lengths[order]
        sample = np.sort(order[row_counts < problem.settings.fqe.max_growing_row_count])
        trees = _grow_trees(problem.subset(sample), weights[sample])
        return QPosterior.from_leaves(problem, _apply_trees(trees, problem), weights)


def _grow_trees(problem: Problem, weights: NDArray) -> list["DecisionTreeRegressor"]:
    """Fit each tree to the Bellman residuals that those before it leave, by student `weights`."""
    from sklearn.tree import DecisionTreeRegressor  # Slow to import, and most logs skip it.

    settings, rng = problem.settings.fqe, np.random.default_rng(0)
    inputs = _encode_inputs(problem, slice(None), problem.logs.taken)
    trees, leaves = [], _apply_trees([], problem)
    for _ in range(settings.tree_count):
        td_errors = QPosterior.from_leaves(problem, leaves, weights).td_errors
        rows = rng.permutation(len(inputs))[: settings.max_row_count]
        tree = DecisionTreeRegressor(
            max_leaf_nodes=settings.leaf_count,
            min_samples_leaf=settings.min_leaf_size,
            max_features=settings.max_feature_count,
            random_state=0,
        )
        trees.append(tree.fit(inputs[rows], td_errors[rows] / (problem.outcome_std or 1)))
        leaves = np.dstack([leaves, leaves.max() + _apply_trees([tree], problem)[..., 1:]])
    return trees


def _apply_trees(trees: list["DecisionTreeRegressor"], problem: Problem) -> NDArray:
    """Return (decisions, actions, 1 + trees) leaf numbers, after 0 for the intercept."""
    logs = problem.logs
    leaves = np.zeros((len(logs.taken), len(logs.actions), 1 + len(trees)), np.int16)
    numbers, leaf_count = [], 0
    for tree in trees:
        numbers.append(leaf_count + (tree.tree_.children_left < 0).cumsum())
        leaf_count += tree.get_n_leaves()
    for _, rows in logs.list_batches(len(logs.features) + 1):
        for action in range(len(logs.actions)):
            inputs = _encode_inputs(problem, rows, np.full(rows.stop - rows.start, action))
            for index, tree in enumerate(trees):
                leaves[rows, action, 1 + index] = numbers[index][tree.apply(inputs, False)]
    return leaves


def _encode_inputs(problem: Problem, rows: slice, actions: NDArray) -> NDArray:
    """Return (rows, inputs): state, step, action, and its probability by candidate."""
    logs = problem.logs
    probabilities = problem.targets[rows][np.arange(len(actions)), :, actions]
    probabilities = np.delete(probabilities, problem.logged_index, axis=1)
    one_hot = actions[:, None] == np.arange(len(logs.actions))
    return np.hstack(
        [logs.filled[rows], logs.steps[rows, None], one_hot, probabilities], dtype=np.float32
    )
