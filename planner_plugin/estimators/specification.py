"""A specification test of a fitted Q-function: can a flexible learner predict its TD errors?

If Q is correct and the states are Markov, the TD error δ has conditional mean 0 given the state,
the action and all earlier actions. It is then uncorrelated with any prediction that was learned
from other students (the residual prediction test of Shah and Bühlmann 2018, with sample splitting).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.estimators.linear_q import compute_component_scores
from planner_plugin.estimators.task import Task
from planner_plugin.stats.weights import divide_or_zero


@dataclass(frozen=True)
class SpecificationSettings:
    """Settings of the specification test.

    Attributes:
        critical_z_score: A model is rejected above this one-sided z-score.
        min_effect_size: Predictable errors are tolerated while their sum over an episode is below
            this many standard deviations of the return.
        tree_count: Number of extremely randomized trees in each fold.
        min_leaf_size: Minimum number of decisions in a leaf.
        max_leaf_count: Maximum number of leaves in a tree, which bounds the cost on large logs.
        max_state_size: States with more features are reduced to this many principal components.
        max_training_row_count: A larger training fold is subsampled to this many decisions.
    """

    critical_z_score: float = 3.0
    min_effect_size: float = 0.1
    tree_count: int = 12
    min_leaf_size: int = 20
    max_leaf_count: int = 128
    max_state_size: int = 16
    max_training_row_count: int = 20_000


SPECIFICATION_SETTINGS = SpecificationSettings()


def detect_misspecification(task: Task, td_errors: NDArray) -> NDArray:
    """Test each target's Q-function, where the target's interval depends on its being correct.

    That excludes the behavior policy, whose value is the mean return under any model, and episodes
    of one step, whose interval includes the doubly robust estimate.

    Args:
        task: The logs and target policies.
        td_errors: (decisions, targets), the TD errors of the fitted Q.

    Returns:
        (targets,) whether the model is rejected.
    """
    settings = SPECIFICATION_SETTINGS
    tolerance = settings.min_effect_size * task.logs.returns(task.gamma).std()
    is_model_dependent = (task.ratios != 1).any(axis=0) & (task.logs.lengths.max() > 1)
    is_rejected = np.zeros_like(is_model_dependent)
    for index in np.flatnonzero(is_model_dependent):
        z_score, episode_error = measure_predictability(task, td_errors[:, index])
        is_rejected[index] = z_score > settings.critical_z_score and episode_error > tolerance
    return is_rejected


def measure_predictability(task: Task, td_errors: NDArray) -> tuple[float, float]:
    """Measure the covariance of δ with its held-out prediction.

    Args:
        task: The logs.
        td_errors: (decisions,), δ.

    Returns:
        Its cluster-robust z-score, and the root mean square of the predicted part of δ times the
        mean episode length. Both are 0 if a fold is too small for a tree or δ is rounding error.
    """
    from sklearn.ensemble import ExtraTreesRegressor  # Slow to import.

    logs, settings = task.logs, SPECIFICATION_SETTINGS
    folds = task.assign_folds(2)[logs.episode_indices]
    if np.bincount(folds, minlength=2).min() < 2 * settings.min_leaf_size or (
        td_errors.std() <= 1e-4 * np.abs(logs.rewards).max()
    ):
        return 0.0, 0.0
    predictors, predictions = task.get_or_compute(build_predictors), np.empty_like(td_errors)
    rng = np.random.default_rng(task.seed)
    for fold in range(2):
        rows = rng.permutation(np.flatnonzero(folds != fold))[: settings.max_training_row_count]
        forest = ExtraTreesRegressor(
            settings.tree_count,
            min_samples_leaf=settings.min_leaf_size,
            max_leaf_nodes=settings.max_leaf_count,
            max_features=0.5,
            random_state=rng.integers(2**31),
        ).fit(predictors[rows], td_errors[rows])
        predictions[folds == fold] = forest.predict(predictors[folds == fold])
    products = task.sample_weights * logs.sum_by_episode(predictions * td_errors)
    totals = task.sum_by_cluster(products)
    z_score = divide_or_zero(totals.sum(), np.sqrt(totals @ totals))
    predicted_size = divide_or_zero(totals.sum(), np.sqrt(np.square(predictions).mean()))
    return float(z_score), float(predicted_size)


def build_predictors(task: Task) -> NDArray:
    """Return the (decisions, predictors) state, step, action, previous action and action mix."""
    logs, max_state_size = task.logs, SPECIFICATION_SETTINGS.max_state_size
    states = logs.filled
    if states.shape[1] > max_state_size:
        states = task.get_or_compute(compute_component_scores)[:, :max_state_size]
    actions = np.eye(len(logs.actions))[logs.taken]
    previous_actions, action_counts = logs.compute_lag_and_cumsum(actions)
    action_mix = action_counts / np.maximum(logs.steps, 1)[:, None]
    columns = [states, logs.steps, actions, previous_actions, action_mix]
    return np.column_stack(columns).astype(np.float32)
