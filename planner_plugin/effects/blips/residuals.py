"""The responses to each decision, minus their cross-fitted prediction from the state before it.

The return is noisy, as an exam is. A proximal response is less so: the immediate reward where
rewards come early, and otherwise a surrogate index (Athey et al. 2019), which is the last reward as
predicted from the last state.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import BATCH_CELL_COUNT, Logs
from planner_plugin.effects.problem import Problem
from planner_plugin.stats.ridge import cross_fit_ridge, solve_least_squares
from planner_plugin.stats.scaling import standardize

PHASE_COUNT = 4  # Parts of an episode, after its first step, that each get their own regression.
MAX_INPUT_COUNT = 160  # Of a regression. More features are reduced to principal components.
MAX_EXPANDED_COUNT = 30  # With more features, the regression has no nonlinear terms.


def compute_residuals(
    problem: Problem, covariates: NDArray, actions: NDArray, doses: NDArray
) -> NDArray:
    """Residualize the return from each decision on, and its proximal response.

    Args:
        problem: The logs and folds.
        covariates: (students, covariates), standardized, known before the first decision.
        actions: (decisions, contrasts), the centered actions.
        doses: (students, columns), each student's summed centered action features.

    Returns:
        (decisions, responses): the return, then the proximal response if episodes have several
        steps.
    """
    logs, folds = problem.logs, problem.folds
    encoder = StateEncoder.fit(logs)
    covariates = np.hstack([covariates, _encode_semesters(logs)]).astype(np.float32)
    rewards = logs.rewards * problem.gamma**logs.steps
    responses = [problem.returns[logs.episode_indices] - logs.compute_lag_and_cumsum(rewards)[1]]
    if problem.has_early_rewards:
        responses.append(rewards)
    elif logs.steps.any():
        initial = encoder.append_states(covariates, logs.starts)
        surrogate = _fit_surrogate(
            rewards[logs.ends], encoder.encode_rows(logs.ends), initial, doses, folds
        )
        responses.append(surrogate[logs.episode_indices])
    residuals = np.column_stack(responses)
    # The actions' mean effects would be noise to the regressions, so they are set aside.
    mean_effects = actions @ solve_least_squares(actions, residuals - residuals.mean(axis=0))
    residuals -= mean_effects
    residuals -= logs.compute_step_means(residuals)
    if problem.has_few_arm_clusters:
        return residuals + mean_effects

    def predict_phase(rows: NDArray) -> NDArray:
        students = logs.episode_indices[rows]
        inputs = encoder.append_states(covariates[students], rows)
        predictions = cross_fit_ridge(inputs, residuals[rows], folds[students])[0]
        if encoder.input_count <= MAX_EXPANDED_COUNT:
            states = inputs[:, covariates.shape[1] :]
            hinges = _expand_hinges(np.hstack([states, standardize(predictions)], dtype=np.float32))
            remainder = residuals[rows] - predictions
            predictions += cross_fit_ridge(hinges, remainder, folds[students])[0]
        return predictions

    phases = np.ceil(PHASE_COUNT * logs.steps / max(np.quantile(logs.steps, 0.99), 1))
    for phase in np.unique(phases := phases.clip(max=PHASE_COUNT)):
        rows = np.flatnonzero(phases == phase)
        predictions = predict_phase(rows)
        residuals[rows] -= predictions
        if phase == 0:  # Later regressions are spared learning the same prediction again.
            covariates = np.hstack([covariates, standardize(predictions)], dtype=np.float32)
    return residuals + mean_effects


def _fit_surrogate(
    rewards: NDArray, last_states: NDArray, covariates: NDArray, doses: NDArray, folds: NDArray
) -> NDArray:
    """Return (students,), the part of the last reward that the last state predicts.

    The doses are partialled out first. Otherwise the surrogate would reproduce the outcome's own
    noise along the actions, and the outcome would seem to confirm it.
    """
    inputs = np.hstack([last_states, covariates])
    variances = inputs.var(axis=0) + 1e-12
    inputs -= inputs.mean(axis=0)
    inputs -= doses.astype(np.float32) @ solve_least_squares(doses, inputs).astype(np.float32)
    rewards = rewards - doses @ solve_least_squares(doses, rewards - rewards.mean())
    # A feature that mostly counts the actions says little about the student, so it is shrunk.
    scales = (inputs.var(axis=0) / variances) ** 2
    inputs *= scales
    coefficients = cross_fit_ridge(inputs, rewards[:, None], folds)[1][:, 0] * scales
    return last_states @ coefficients[: last_states.shape[1]]


@dataclass(frozen=True)
class StateEncoder:
    """Standardizes each state's deviation from its step's mean, with no copy of every state.

    Attributes:
        logs: The logged episodes.
        step_means: (steps, features).
        varies: (features,), whether the feature differs between students at some step.
        stds: (varying features,), of the deviations.
        axes: (varying features, inputs), the principal axes, if there are too many features.
    """

    logs: Logs
    step_means: NDArray
    varies: NDArray
    stds: NDArray
    axes: NDArray | None = None

    @classmethod
    def fit(cls, logs: Logs) -> Self:
        """Compute the moments of the logged states."""
        step_means = logs.average_by_step(logs.filled)
        batches = [rows for _, rows in logs.list_batches(len(logs.features))]
        deviations = (logs.filled[rows] - step_means[logs.steps[rows]] for rows in batches)
        squares = sum(np.einsum("df,df->f", each, each, dtype=float) for each in deviations)
        stds = np.sqrt(squares / len(logs.taken))
        varies = stds > 1e-5 * np.abs(logs.feature_means)
        encoder = cls(logs, step_means, varies, stds[varies].astype(np.float32))
        if varies.sum() <= MAX_INPUT_COUNT:
            return encoder
        gram = sum(states.T @ states for states in map(encoder.encode_rows, batches))
        return replace(encoder, axes=np.linalg.eigh(gram).eigenvectors[:, -MAX_INPUT_COUNT:])

    @property
    def input_count(self) -> int:
        """The number of columns of an encoded state."""
        return min(len(self.stds), MAX_INPUT_COUNT)

    def encode_rows(self, rows: NDArray | slice) -> NDArray:
        """Return (rows, inputs), the encoded states of the indexed decisions."""
        states = self.logs.filled[rows] - self.step_means[self.logs.steps[rows]]
        states = states.compress(self.varies, axis=1)
        states /= self.stds
        states.clip(-6, 6, out=states)
        return states if self.axes is None else states @ self.axes

    def append_states(self, covariates: NDArray, rows: NDArray) -> NDArray:
        """Return (rows, covariates) `covariates`, followed by the encoded states of `rows`."""
        inputs = np.empty((len(rows), covariates.shape[1] + self.input_count), np.float32)
        batch_size = BATCH_CELL_COUNT // max(len(self.varies), 1)
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            inputs[batch] = np.hstack([covariates[batch], self.encode_rows(rows[batch])])
        return inputs


def _expand_hinges(inputs: NDArray) -> NDArray:
    """Return a piecewise-linear basis with knots at the mean and one standard deviation from it."""
    hinges = np.subtract(inputs[:, None], [[-1], [0], [1]], dtype=np.float32)
    return np.abs(hinges, out=hinges).reshape(len(inputs), -1)


def _encode_semesters(logs: Logs) -> NDArray:
    if logs.semesters is None:
        return np.empty((len(logs), 0))
    return logs.semesters[:, None] == np.unique(logs.semesters)
