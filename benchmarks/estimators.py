"""Six IS and DR estimators with bootstrap intervals, against SCOPE-RL, on the same Q-values."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import history
from benchmarks.harness import Comparison, measure_seconds, run_peer
from planner_plugin.estimators import ESTIMATORS, Task, estimate_all
from planner_plugin.estimators.fqe import cross_fit_q
from simulations.semester import simulate

BOOTSTRAP_DRAW_COUNT = 1000
# Weight of the uniform policy in each target. Without it, every importance weight would be 0.
EXPLORATION_RATE = 0.7


def run_benchmark() -> list[Comparison]:
    """Time both libraries, and report the maximum difference between their estimates."""
    logs = simulate(history.STUDENT_COUNT)
    targets = {
        name: (1 - EXPLORATION_RATE) * target.astype(float) + EXPLORATION_RATE / len(logs.actions)
        for name, target in history.compute_target_probabilities(logs).items()
    }
    task = Task.from_logs(logs, targets, gamma=1, seed=0)
    q_values = cross_fit_q(task)
    estimators = {name: ESTIMATORS[name] for name in ("is", "wis", "pdis", "wpdis")}
    estimators |= {
        name: partial(ESTIMATORS[name], model=lambda _: q_values) for name in ("dr", "wdr")
    }
    seconds, estimates = measure_seconds(
        lambda: estimate_all(logs, targets, estimators, draws=BOOTSTRAP_DRAW_COUNT), repeats=5
    )

    with TemporaryDirectory() as directory:
        np.savez(
            path := Path(directory) / "log.npz",
            horizon=logs.lengths.max(),
            action_indices=logs.taken,
            rewards=logs.rewards,
            propensities=logs.propensities,
            targets=task.targets.swapaxes(0, 1),
            q_values=q_values.swapaxes(0, 1),
        )
        peer_result = run_peer("scope-rl", "scope_rl_estimators.py", path, BOOTSTRAP_DRAW_COUNT)
    max_difference = max(
        abs(estimate.value - value)
        for name, values in peer_result["values"].items()
        for estimate, value in zip(estimates[name].values(), values, strict=True)
    )
    workload = f"Six IS and DR estimators, {BOOTSTRAP_DRAW_COUNT:,} bootstrap draws"
    quality = f"values differ by at most {max_difference:.0e}"
    return [Comparison(workload, "SCOPE-RL", seconds, peer_result["seconds"], 10, quality)]
