"""From a value model's posterior to a policy tree: a pessimistic, loss-averse decision rule."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.effects.inference import GainEstimator
from planner_plugin.effects.policy_tree import fit_policy_tree
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.value_model import ValueModel, ValuePosterior
from planner_plugin.parallel import map_tasks
from planner_plugin.rules.tree import Node, predict_labels


class Assignment(NamedTuple):
    """The policies that one posterior supports.

    Attributes:
        tree: Its leaves are indices of candidates.
        best_single: The index of the candidate with the highest mean gain, or the tree's only one.
        utilities: (sampled students, candidates, draws), weighted.
    """

    tree: Node
    best_single: int
    utilities: NDArray


@dataclass(frozen=True, eq=False)
class PolicyAssigner:
    """Maximizes expected utility. Nothing in it is estimated from outcomes but the posterior.

    Attributes:
        problem: The logs and candidates.
        baseline: The index of the candidate that stays unless another has a higher utility.
        features: Indices of the features that the tree may read; none gives one policy to all.
        students: Indices of the students on whom the tree is grown.
        is_eligible: (candidates,), whether the candidate may be chosen.
        bias_bounds: (candidates,), of extrapolation, in outcome standard deviations.
        unsupported: (students, candidates), the fraction of its change that lacks overlap.
        cluster_fractions: (students,), the fraction of all students in each one's cluster.
    """

    problem: Problem
    baseline: int
    features: NDArray
    students: NDArray
    is_eligible: NDArray
    bias_bounds: NDArray
    unsupported: NDArray
    cluster_fractions: NDArray

    @classmethod
    def from_estimator(
        cls, estimator: GainEstimator, baseline: int, features: NDArray, is_eligible: NDArray
    ) -> Self:
        """Measure how far each candidate is from the logs, and sample the students."""
        problem, model = estimator.problem, estimator.blip_model
        student_count, randomization = len(problem.logs), model.randomization
        bias_bounds = np.zeros(len(problem.names))
        unsupported = np.zeros((student_count, len(problem.names)))
        for index in np.flatnonzero(is_eligible).tolist():
            sides = np.full(student_count, index), np.full(student_count, baseline)
            total_variation, mass = problem.compute_overlap(*sides)
            fractions = _extend_mean(
                mass / total_variation.clip(min=1e-12), randomization.is_stepwise
            )
            bias_bounds[index] = estimator.value_model.bias_bounds[index]
            is_arm = randomization.is_arm[:, index] & (
                randomization.is_arm[:, baseline] | (baseline == problem.logged_index)
            )
            if is_arm.any():  # A trial of whole policies needs no overlap in single decisions.
                fractions = np.minimum(fractions, _extend_mean(~is_arm, randomization.in_trial))
                if estimate := estimator.estimate_gain(index, baseline):
                    bias_bounds[index] = min(bias_bounds[index], estimate.upward_bias)
            unsupported[:, index] = fractions * (index != baseline)
        sample = np.random.default_rng(0).permutation(student_count)
        students = np.sort(sample[: problem.settings.max_student_count])
        labels = model.regression.cluster_labels
        return cls(
            problem=problem,
            baseline=baseline,
            features=features,
            students=students,
            is_eligible=is_eligible,
            bias_bounds=bias_bounds / (problem.outcome_std or 1),
            unsupported=unsupported[students],
            cluster_fractions=np.bincount(labels)[labels[students]] / student_count,
        )

    def assign_policies(self, posterior: ValuePosterior) -> Assignment:
        """Return the best tree, or the best single policy if the tree may well be worse."""
        settings = self.problem.settings
        values = posterior.sample_values(self.students, settings.draw_count)
        gains = (values - values[:, [self.baseline]]) / np.float32(self.problem.outcome_std or 1)
        gains -= self._change_costs[:, None].astype(np.float32)
        # A small cluster's gains are mostly borrowed from other students, so it is protected more.
        aversions = np.maximum(
            settings.loss_aversion, settings.minority_fraction / self.cluster_fractions
        )
        losses = aversions[:, None, None].astype(np.float32) * np.minimum(gains, 0)
        utilities = self._weight_by_support(gains + losses)
        means = utilities.mean(axis=2, dtype=float)
        single = int(means.sum(axis=0).argmax())
        observations = self.problem.logs.initial_observations[self.students]
        tree = fit_policy_tree(observations, means, self.features, settings.tree)
        chosen = utilities[np.arange(len(means)), predict_labels(tree, observations)]
        improvements = (chosen - utilities[:, single]).sum(axis=0)
        error_probability = np.mean(improvements <= 0)
        if single == self.baseline:  # The best of many noisy subgroups needs more evidence.
            cost = settings.false_change_factor * self._change_costs.max() * error_probability
            is_supported = error_probability <= 0.5 and improvements.mean() > cost
        else:
            is_supported = error_probability <= 1 - settings.min_harm_probability
        if not is_supported:
            return Assignment(single, single, utilities)
        mean_gains = self._weight_by_support(gains.mean(axis=2, keepdims=True)).sum(axis=0)
        return Assignment(tree, int(mean_gains.argmax()), utilities)

    def cross_fit(self, model: ValueModel) -> tuple[Assignment, NDArray, NDArray]:
        """Assign policies from all students, and again without each fold.

        Returns:
            The assignment from all students. Then (students,) policies from a tree, and (students,)
            single policies, each chosen without the student's fold.
        """
        folds, observations = self.problem.folds, self.problem.logs.initial_observations
        posteriors = [model.fit_without_fold(fold) for fold in range(folds.max() + 1)]
        assignment, *fold_assignments = map_tasks(
            lambda posterior: self.assign_policies(posterior or model.fit()), [None, *posteriors]
        )
        by_tree, by_single = np.empty((2, len(folds)), int)
        for fold, (tree, best_single, _) in enumerate(fold_assignments):
            by_tree[folds == fold] = predict_labels(tree, observations[folds == fold])
            by_single[folds == fold] = best_single
        return assignment, by_tree, by_single

    @property
    def _change_costs(self) -> NDArray:
        """(candidates,), what is deducted from the gain of leaving the baseline."""
        settings = self.problem.settings
        costs = np.minimum(settings.pessimism * self.bias_bounds, settings.max_pessimism)
        return (costs + settings.min_effect_size) * (np.arange(len(costs)) != self.baseline)

    def _weight_by_support(self, gains: NDArray) -> NDArray:
        """Discount (students, candidates, draws) `gains` by overlap, and apply sample weights."""
        settings, mean_gains = self.problem.settings, gains.mean(axis=(0, 2))
        # Of two beneficial candidates, the one nearer to the logs is trusted more.
        discounts = 1 / (1 + settings.distance_discount * self.bias_bounds**2)
        credits = np.where(gains.mean(axis=2) > 0, discounts, 1) * (1 - self.unsupported)
        penalties = self.unsupported * (np.abs(mean_gains) + settings.unsupported_penalty)
        weights = self.problem.logs.weights[self.students, None]
        weights = weights / weights.sum()
        gains *= (weights * credits * self.is_eligible)[..., None].astype(np.float32)
        gains -= (weights * (penalties + ~self.is_eligible))[..., None].astype(np.float32)
        return gains


def _extend_mean(fractions: NDArray, is_known: NDArray) -> NDArray:
    """Replace the unknown `fractions` by the mean of the known ones, or by 1 if there are none."""
    return np.where(is_known, fractions, fractions[is_known].mean() if is_known.any() else 1.0)
