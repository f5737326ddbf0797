"""The true value of the candidates that `train` learns from one simulated history.

Usage: python -m benchmarks.offline_training [--logs N] [CLASSROOM]...

The possible gain gives each hidden student type the best of four fixed policies: the three constant
actions, and an example followed by practice.
"""

import argparse
from functools import partial

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from benchmarks.harness import measure_seconds
from its_env import ACTIONS
from its_env.classroom import CLASSROOMS
from planner_plugin.training import train_offline
from policies import Always, Policy, Uniform
from simulations.semester import simulate
from simulations.studies.selection.scenarios import alternate_example_and_practice
from simulations.truth import true_values

STUDENT_COUNT = 1148
TEST_STUDENT_COUNT = 1000  # New ones for each history.
TEST_SEED_OFFSET = 1000


def measure_history(classroom: str, seed: int) -> NDArray:
    """Return the true mean NLG of `logged` and of each candidate, and the training CPU seconds."""
    logs = simulate(STUDENT_COUNT, classroom=classroom, seed=seed)
    seconds, networks = measure_seconds(partial(train_offline, logs, seed, fold_count=0))
    truth = true_values(
        {"logged": Uniform(), **networks},
        classroom=classroom,
        students=TEST_STUDENT_COUNT,
        seed=TEST_SEED_OFFSET + seed,
    )
    return np.array([*(values.mean() for values in truth.values.values()), seconds])


def compute_possible_gain(classroom: str) -> float:
    """Return the gain over `logged` of the best fixed policy for each hidden type."""
    policies: dict[str, Policy] = {action: Always(action) for action in ACTIONS}
    policies |= {"WE-PS": alternate_example_and_practice, "logged": Uniform()}
    truth = true_values(policies, classroom=classroom, students=3000, seed=TEST_SEED_OFFSET)
    means = [truth.by_type(values) for values in truth.values.values()]
    best_values = [max(by_type[name] for by_type in means) for name in truth.types]
    return float(np.mean(best_values) - truth.values["logged"].mean())


def format_row(classroom: str, log_count: int) -> str:
    """Return one Markdown table row of means over `log_count` histories."""
    results = np.array([measure_history(classroom, seed) for seed in range(log_count)])
    logged, *values, seconds = results.mean(axis=0)
    errors = (results[:, 1:-1] - results[:, :1]).std(axis=0, ddof=1) / np.sqrt(log_count)
    possible_gain = compute_possible_gain(classroom)
    fraction = f"{(max(values) - logged) / possible_gain:.0%}" if possible_gain > 0.01 else ""
    cells = [f"{value:.3f} ± {error:.3f}" for value, error in zip(values, errors, strict=True)]
    return " | ".join([f"`{classroom}`", f"{logged:.3f}", *cells, fraction, f"{seconds:.1f}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline_training")
    parser.add_argument("classrooms", nargs="*", default=CLASSROOMS, metavar="CLASSROOM")
    parser.add_argument("--logs", type=int, default=10, help="histories per classroom")
    arguments = parser.parse_args()
    print("Classroom | logged | dqn-1 | dqn-2 | dqn-3 | Share of possible gain | CPU seconds")
    with threadpool_limits(1):
        for name in arguments.classrooms:
            print(format_row(name, arguments.logs), flush=True)
