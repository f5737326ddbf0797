"""Neural FQE of four candidates against d3rlpy's, scored on the simulator's true values."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from benchmarks import history
from benchmarks.harness import Comparison, measure_seconds, run_peer
from planner_plugin.estimators import estimate
from simulations.semester import simulate

HISTORY_COUNT = 5


def run_benchmark() -> list[Comparison]:
    """Time d3rlpy to the first checkpoint that matches our RMSE, or else to its lowest RMSE."""
    seconds, values, peer_results = [], [], []
    for seed in range(HISTORY_COUNT):
        logs = simulate(history.STUDENT_COUNT, seed=seed)
        run_fqe = partial(
            estimate, logs, history.compute_target_probabilities(logs), "fqe-neural", draws=0
        )
        elapsed, estimates = measure_seconds(run_fqe, repeats=3)
        seconds.append(elapsed)
        values.append([policy_estimate.value for policy_estimate in estimates.values()])
        with TemporaryDirectory() as directory:
            history.save_fqe_inputs(logs, path := Path(directory) / "log.npz")
            peer_results.append(run_peer("scope-rl", "d3rlpy_fqe.py", path))

    our_rmse = compute_rmse(np.array(values))
    peer_rmse = np.array(
        [
            compute_rmse(checkpoint_values)
            for checkpoint_values in np.stack([result["values"] for result in peer_results], axis=1)
        ]
    )
    stop_index = np.argmax(peer_rmse <= max(our_rmse, peer_rmse.min()))
    peer_seconds = np.mean([result["seconds"][stop_index] for result in peer_results])
    quality = f"root mean square error {our_rmse:.3f} against {peer_rmse[stop_index]:.3f}"
    workload = "Neural FQE of four candidates"
    return [Comparison(workload, "d3rlpy", np.mean(seconds), peer_seconds, 5, quality)]


def compute_rmse(values: NDArray) -> float:
    """Return the root mean square error of `values`, (histories, candidates)."""
    true_means = [
        history.compute_true_values().values[name].mean() for name in history.train_candidates()
    ]
    return float(np.sqrt(np.mean((values - true_means) ** 2)))
