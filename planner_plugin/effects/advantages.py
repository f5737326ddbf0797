"""The advantage of every action in every logged state: the targets of offline training.

Where the states carry the dynamics, advantages come from Bellman backups. Otherwise they come from
the blip model, by rollout policy improvement (Tesauro and Galperin 1996).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import LOGGED, MIN_PROPENSITY, compute_logged_target
from planner_plugin.data.dataset import Logs
from planner_plugin.effects.blips.basis import FeatureMap, HistoryFeatures
from planner_plugin.effects.blips.model import BlipModel
from planner_plugin.effects.boosted_fqe import BoostedFqe
from planner_plugin.effects.model_selection import select_value_model
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.q_posterior import encode_leaves
from planner_plugin.effects.settings import BlipSettings, EffectSettings, FqeSettings
from planner_plugin.stats.ridge import cross_fit_ridge
from planner_plugin.stats.weights import compute_effective_sample_size


@dataclass(frozen=True)
class AdvantageSettings:
    """Settings of advantage estimation.

    Attributes:
        pessimism: Standard errors deducted from each action's advantage.
        wide_scale_odds: Replaces that of `BlipSettings`. A learned policy is free to repeat an
            action, so it is unsafe to shrink the interactions between steps to 0.
        max_rollout_cost: Maximum depth of a rollout, times the squared number of actions.
        min_state_z: Held-out z-score above which the current state modifies the blips.
        max_product_count: Maximum number of products of an action contrast and a state input.
        max_markov_z: Replaces that of `FqeSettings`. It is higher because a policy only needs the
            order of the actions, and its value is estimated separately.
        tree_count: Number of trees whose leaves are the features of the Q-function.
        max_backup_count: Maximum number of Bellman backups.
    """

    pessimism: float = 1.0
    wide_scale_odds: float = 4.0
    max_rollout_cost: int = 100
    min_state_z: float = 3.0
    max_product_count: int = 300
    max_markov_z: float = 8.0
    tree_count: int = 16
    max_backup_count: int = 100


class Advantages(NamedTuple):
    """Estimated advantages, in standard deviations of the return.

    Attributes:
        lower_bounds: (decisions, actions), pessimistic, with mean 0 under the behavior policy.
        expected_returns: (decisions,), the episode's return as predicted from each state.
        standard_error: Of the mean advantage of an action of typical frequency.
        noise: Standard deviation of the part of the return that the state does not predict.
    """

    lower_bounds: NDArray
    expected_returns: NDArray
    standard_error: float
    noise: float


def estimate_advantages(logs: Logs, settings: AdvantageSettings) -> Advantages:
    """Estimate how much each action adds to the return, in each logged state.

    Args:
        logs: Episodes that all have an outcome. A higher return is better.
        settings: Settings of the estimation.
    """
    action_count = len(logs.actions)
    constant_policies = {
        str(index): np.broadcast_to(one_hot, logs.behavior.shape)
        for index, one_hot in enumerate(np.eye(action_count))
    }
    targets = constant_policies | {LOGGED: compute_logged_target(logs)}
    effect_settings = EffectSettings(
        blip=BlipSettings(wide_scale_odds=settings.wide_scale_odds),
        fqe=FqeSettings(max_markov_z=settings.max_markov_z),
    )
    problem = Problem.from_logs(logs, targets, 1.0, effect_settings)
    blip_model = BlipModel.from_problem(problem)
    residuals, unit = blip_model.regression.return_residuals, problem.outcome_std or 1.0
    noise = max(float(residuals.std()), 1e-3 * unit)
    row_count = compute_effective_sample_size(logs.weights[logs.episode_indices])
    standard_errors = noise / np.sqrt(row_count * logs.behavior.clip(min=MIN_PROPENSITY))
    if select_value_model(problem, blip_model) is blip_model:
        values = _roll_out_blips(blip_model, settings)
        values += _predict_state_effects(blip_model, settings)
    else:
        values = _iterate_q_values(problem, settings)
    values -= settings.pessimism * standard_errors
    # An action without overlap ranks below every action with it.
    floors = np.where(problem.has_overlap, values, np.inf).min(axis=1) - standard_errors.max(axis=1)
    values = np.where(problem.has_overlap, values, np.minimum(values, floors[:, None]))
    values -= np.vecdot(values, logs.behavior)[:, None]
    return Advantages(
        lower_bounds=values / unit,
        expected_returns=(problem.returns[logs.episode_indices] - residuals) / unit,
        standard_error=noise / unit * float(np.sqrt(action_count / row_count)),
        noise=noise / unit,
    )


def _roll_out_blips(model: BlipModel, settings: AdvantageSettings) -> NDArray:
    """Return (decisions, actions), each action's blip plus those of the greedy actions after it.

    By the performance difference lemma, that sum is the gain over the behavior policy. Unlike the
    blip alone, it credits an action that prepares a better one.
    """
    problem = model.regression.problem
    logs, feature_map = problem.logs, FeatureMap.from_problem(problem)
    one_hot = np.eye(len(logs.actions))
    effects = model.fit().means[logs.episode_indices]

    def predict_blips(history: HistoryFeatures) -> NDArray:
        blocks = (feature_map(action - logs.behavior, history) for action in one_hot)
        return np.column_stack([np.vecdot(np.hstack([*b.values()]), effects) for b in blocks])

    logged_history = feature_map.summarize_history(logs, one_hot[logs.taken], problem.targets)
    values = predict_blips(logged_history)
    max_depth = min(logs.lengths.max() - 1, settings.max_rollout_cost // len(one_hot) ** 2)
    for first_action in range(len(one_hot)):
        history, actions = logged_history, np.full(len(values), first_action)
        for depth in range(1, max_depth + 1):
            # Row r holds the rollout that started at row r - depth.
            previous = np.roll(one_hot[actions] - feature_map.behavior_marginal, 1, axis=0)
            dose = np.roll(history.dose, 1, axis=0) + 3 * previous / logs.lengths.mean()
            history = history._replace(previous=previous, dose=dose)
            blips = np.where(problem.has_overlap, predict_blips(history), -np.inf)
            actions = blips.argmax(axis=1)
            values[:-depth, first_action] += (blips.max(axis=1) * (logs.steps >= depth))[depth:]
    return values


def _predict_state_effects(model: BlipModel, settings: AdvantageSettings) -> NDArray | float:
    """Return (decisions, actions) effects that are linear in the current state, or 0.

    The blip model reads the initial observation only. This is an R-learner (Nie and Wager 2021) on
    its residuals, which is kept only if it predicts those of held-out students.
    """
    problem = model.regression.problem
    logs, contrasts = problem.logs, FeatureMap.from_problem(problem).product_contrasts
    stds = np.where(np.ptp(logs.filled, axis=0) > 0, logs.filled.std(axis=0), np.inf)
    states = ((logs.filled - logs.filled.mean(axis=0)) / stds).clip(-5, 5).astype(np.float32)
    if states.shape[1] > (input_count := settings.max_product_count // contrasts.shape[1]):
        states = states @ np.linalg.eigh(states.T @ states).eigenvectors[:, -input_count:]
    centered = (np.eye(len(logs.actions))[logs.taken] - logs.behavior) @ contrasts
    roots = np.sqrt(logs.weights / logs.weights.mean())[logs.episode_indices, None]
    products = (roots * centered).astype(np.float32)[:, :, None] * states[:, None]
    residuals = roots * (model.regression.return_residuals - model.held_out_blips)[:, None]
    predictions, coefficients = cross_fit_ridge(
        products.reshape(len(states), -1), residuals, problem.folds[logs.episode_indices]
    )
    scores = logs.sum_by_episode((predictions - residuals.mean()) * residuals)[:, 0]
    scores = np.bincount(logs.cluster_indices, scores)
    if scores.sum() <= settings.min_state_z * np.linalg.norm(scores):
        return 0.0
    return states @ coefficients.reshape(contrasts.shape[1], -1).T @ contrasts.T


def _iterate_q_values(problem: Problem, settings: AdvantageSettings) -> NDArray:
    """Return (decisions, actions) Q-values by pessimistic value iteration (Jin et al. 2021).

    The features are the leaves that boosted fitted Q evaluation grows for the constant policies.
    """
    logs, fqe_settings = problem.logs, replace(problem.settings.fqe, tree_count=settings.tree_count)
    fit = BoostedFqe(replace(problem, settings=replace(problem.settings, fqe=fqe_settings))).fit()
    action_features = [
        encode_leaves(fit.leaves, target, fit.features.shape[1])
        for target in problem.targets.swapaxes(0, 1)[: len(logs.actions)]
    ]
    weighted = fit.features.multiply(fit.row_weights[:, None]).T.tocsr()
    gram = (weighted @ fit.features).toarray()
    inverse = np.linalg.inv(gram + fqe_settings.penalty * np.eye(len(gram)))
    leverages = np.column_stack(
        [each.multiply(each @ inverse).sum(axis=1) for each in action_features]
    )
    penalties = settings.pessimism * np.sqrt(leverages)
    returns_to_go = problem.returns[logs.episode_indices]
    returns_to_go = returns_to_go - logs.compute_lag_and_cumsum(logs.rewards)[1]
    state_values = fit.state_values[:, problem.logged_index]
    for _ in range(min(int(logs.lengths.max()), settings.max_backup_count)):
        next_values = np.roll(state_values, -1)
        next_values[logs.ends] = 0
        backups = logs.rewards + next_values
        mean = np.average(backups, weights=fit.row_weights)
        coefficients = inverse @ (weighted @ (backups - mean))
        td_error_std = (backups - fit.features @ coefficients).std()
        q_values = mean + np.column_stack([each @ coefficients for each in action_features])
        q_values -= td_error_std * penalties
        state_values = np.where(problem.has_overlap, q_values, -np.inf).max(axis=1)
        state_values = state_values.clip(returns_to_go.min(), returns_to_go.max())
    return q_values
