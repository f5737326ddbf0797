"""CPU time on large logs: a CSV against one DuckDB read, and a trial against a causal forest."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import scale
from benchmarks.harness import Comparison, measure_seconds, run_peer

CSV_CASE, TRIAL_CASE = "23000-students.csv", "1000000-decisions.parquet"
DUCKDB_SCRIPT = f"import duckdb; duckdb.read_csv({CSV_CASE!r}).fetchnumpy()"
TIMED_TREE_COUNTS = (4, 12)
DEFAULT_TREE_COUNT = 100  # EconML's.


def run_benchmark() -> list[Comparison]:
    """Time our commands as processes, start-up included."""
    with TemporaryDirectory() as directory:
        return [*compare_with_duckdb(Path(directory)), compare_with_forest(Path(directory))]


def compare_with_duckdb(directory: Path) -> list[Comparison]:
    """Time `inspect` and `fit` of a CSV against only reading it into arrays."""
    scale.write_case_inputs(CSV_CASE, directory)
    peer_seconds = measure_process([sys.executable, "-c", DUCKDB_SCRIPT], directory, repeats=3)
    return [
        Comparison(
            f"`{command}` of {CSV_CASE}",
            "One DuckDB read",
            measure_process(scale.build_command(command, CSV_CASE), directory, repeats=3),
            peer_seconds,
        )
        for command in ("inspect", "fit")
    ]


def compare_with_forest(directory: Path) -> Comparison:
    """Time `fit`, against a forest's time extrapolated linearly from two small tree counts."""
    scale.write_case_inputs(TRIAL_CASE, directory)
    seconds = measure_process(scale.build_command("fit", TRIAL_CASE), directory, repeats=1)
    logs = scale.make_synthetic_logs(scale.CASES[TRIAL_CASE], seed=0)
    np.savez(
        path := directory / "trial.npz",
        features=logs.observations,
        arms=logs.taken,
        propensities=logs.behavior,
        outcomes=logs.rewards,
    )
    timings = run_peer("econml", "econml_forest_cost.py", path, *TIMED_TREE_COUNTS)["seconds"]
    peer_seconds = np.polyval(np.polyfit(TIMED_TREE_COUNTS, timings, 1), DEFAULT_TREE_COUNT)
    return Comparison(
        f"`fit` of {TRIAL_CASE}",
        f"CausalForestDML, {DEFAULT_TREE_COUNT} trees",
        seconds,
        float(peer_seconds),
        target=10,
        quality=f"from {np.round(timings).tolist()} s for {TIMED_TREE_COUNTS} trees",
    )


def measure_process(command: list[str], directory: Path, repeats: int) -> float:
    """Return the median CPU seconds of `command`, run in `directory`."""
    return measure_seconds(
        lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True),
        repeats=repeats,
        clock=lambda: os.times().children_user + os.times().children_system,
    )[0]
