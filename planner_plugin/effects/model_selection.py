"""Choosing between the blip model and fitted Q evaluation, from the logs alone.

Fitted Q evaluation joins transitions of different students into trajectories that nobody took. That
is valid only if the states are Markov, so it needs evidence on held-out students that:

1. Its advantages predict returns that the blip model does not (a forecast-encompassing test).
2. Given the state, earlier actions do not predict its temporal-difference errors.
"""

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.effects.blips.model import BlipModel
from planner_plugin.effects.boosted_fqe import BoostedFqe
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.value_model import ValueModel
from planner_plugin.stats.ridge import solve_least_squares
from planner_plugin.stats.scaling import standardize


def select_value_model(problem: Problem, blip_model: BlipModel) -> ValueModel:
    """Return fitted Q evaluation if the states carry the dynamics, and otherwise `blip_model`."""
    if not _has_shared_transitions(problem):
        return blip_model
    logs, settings, fqe = problem.logs, problem.settings.fqe, BoostedFqe(problem)
    residuals = blip_model.regression.return_residuals - blip_model.held_out_blips
    earlier_actions = _sum_earlier_actions(logs)
    fit_scores, markov_scores = np.empty(0), np.empty((0, len(logs.actions)))
    for fold in np.unique(problem.folds):
        members, posterior = problem.folds == fold, fqe.fit_without_fold(fold)
        products = residuals * (posterior.predict_advantages() - blip_model.held_out_blips)
        fit_scores = np.append(fit_scores, logs.sum_by_episode(products)[members])
        products = earlier_actions * posterior.td_errors[:, [problem.logged_index]]
        markov_scores = np.vstack([markov_scores, logs.sum_by_episode(products)[members]])
        # The bar rises with each fold, so that most logs without dynamics are spared the others.
        min_fit_z = np.interp(len(fit_scores) / len(logs), [0.2, 1], [0, settings.min_fit_z])
        fit_z, markov_z = _compute_z_scores(fit_scores), _compute_z_scores(markov_scores)
        # Trees only approximate Q, so a large log shows some dependence even if states are Markov.
        if fit_z < min_fit_z or np.abs(markov_z).max() > max(settings.max_markov_z, fit_z / 2):
            return blip_model
    return fqe


def _has_shared_transitions(problem: Problem) -> bool:
    """Return whether different action sequences can lead to the same state.

    They cannot if the state never changes, or if it counts the actions of a fixed-length course.
    """
    logs, settings = problem.logs, problem.settings.fqe
    rows = np.flatnonzero(logs.steps)[: settings.max_row_count]
    is_dynamic = (logs.filled[rows] != logs.filled[rows - 1]).any(axis=0)
    if len(logs) < settings.min_student_count or not is_dynamic.any() or not problem.outcome_std:
        return False
    if np.ptp(logs.lengths):
        return True
    counts = _sum_earlier_actions(logs)[rows]
    counts -= counts.mean(axis=0)
    states = standardize(np.column_stack([logs.filled[rows][:, is_dynamic], logs.steps[rows]]))
    unexplained = np.square(counts - states @ solve_least_squares(states, counts)).sum()
    return bool(unexplained > (1 - settings.max_count_r2) * np.square(counts).sum())


def _sum_earlier_actions(logs: Logs) -> NDArray:
    """Return (decisions, actions), the centered count of each action before each decision."""
    return logs.compute_lag_and_cumsum(np.eye(len(logs.actions))[logs.taken] - logs.behavior)[1]


def _compute_z_scores(values: NDArray) -> NDArray:
    return values.sum(axis=0) / np.sqrt(len(values) * values.var(axis=0) + 1e-300)
