"""RMSE and interval coverage of the model-based estimators, against the simulator's true values.

Usage: python -m benchmarks.accuracy
"""

import numpy as np

from benchmarks import history
from planner_plugin.estimators import estimate_all
from simulations.semester import simulate

CLASSROOMS = ("default", "hidden-learning", "interacting")
ESTIMATORS = {name: name for name in ("fqe", "fqe-neural", "dualdice")}
SEEDS = range(2000, 2020)


def compute_table_rows(classroom: str) -> list[str]:
    """Return one Markdown row per estimator, over all `SEEDS` of `classroom`."""
    true_means = [
        history.compute_true_values(classroom).values[name].mean()
        for name in history.train_candidates()
    ]
    histories = (simulate(history.STUDENT_COUNT, classroom=classroom, seed=seed) for seed in SEEDS)
    results = [
        estimate_all(logs, history.compute_target_probabilities(logs), ESTIMATORS)
        for logs in histories
    ]
    rows = []
    for name in ESTIMATORS:
        intervals = [
            [(estimate.value, estimate.low, estimate.high) for estimate in result[name].values()]
            for result in results
        ]
        value, low, high = np.moveaxis(np.array(intervals, float), -1, 0)
        rmse = np.sqrt(np.mean((value - true_means) ** 2))
        coverage = np.mean((low <= true_means) & (true_means <= high), where=~np.isnan(low))
        half_width = np.nanmean(high - low) / 2
        metrics = f"{rmse:.3f} | {coverage:.0%} | {half_width:.3f}"
        rows.append(f"| {classroom} | `{name}` | {metrics} |")
    return rows


if __name__ == "__main__":
    print("| Classroom | Estimator | Root mean square error | Coverage | Half-width |")
    print("|---|---|---|---|---|")
    for classroom in CLASSROOMS:
        print(*compute_table_rows(classroom), sep="\n", flush=True)
