"""The paper-scale history and candidates of the estimator and `fit` benchmarks."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import Task
from planner_plugin.estimators.linear_q import standardize_states
from planner_plugin.training import train_plain_dqns
from policies import Always, Logged, Policy
from simulations.semester import bind_to_simulator, simulate
from simulations.truth import Truth, true_values

STUDENT_COUNT = 1148
TRAINING_SEED, TRUTH_SEED = 1000, 1001


@cache
def train_candidates() -> dict[str, Policy]:
    """Return three DQNs, trained on a separate history, and a constant policy.

    The peers require deterministic policies. The constant policy's value is far from the others',
    so an estimator that gives every policy the same value cannot appear accurate.
    """
    return {
        **train_plain_dqns(simulate(STUDENT_COUNT, seed=TRAINING_SEED)),
        "examples": Always("WE"),
    }


@cache
def compute_true_values(classroom: str = "default") -> Truth:
    """Evaluate the candidates and the behavior policy on 20,000 new students of `classroom`."""
    policies = {**train_candidates(), "logged": Logged()}
    return true_values(policies, classroom=classroom, students=20_000, seed=TRUTH_SEED)


def compute_target_probabilities(logs: Logs) -> dict[str, NDArray]:
    """Return each candidate's (decisions, actions) probabilities on `logs`, by name."""
    return {
        name: bind_to_simulator(name, policy)(logs.filled)
        for name, policy in train_candidates().items()
    }


def save_fqe_inputs(logs: Logs, path: Path) -> None:
    """Write the input of a peer's FQE, with the same preprocessing as ours.

    Features are standardized and include the one-hot step, returns have variance 1, and the
    candidates' actions are precomputed.

    Args:
        logs: The history to evaluate on.
        path: The output .npz file.
    """
    task = Task.from_logs(logs, compute_target_probabilities(logs), gamma=1, seed=0)
    states = standardize_states(task)
    one_hot_steps = np.eye(logs.lengths.max())[logs.steps]
    reward_scale = logs.returns().std()
    np.savez(
        path,
        states=np.hstack([states / np.sqrt(states.shape[1]), one_hot_steps], dtype=np.float32),
        action_indices=logs.taken,
        rewards=logs.rewards / reward_scale,
        reward_scale=reward_scale,
        horizon=logs.lengths.max(),
        target_actions=task.targets.argmax(axis=2).T,
    )
