"""Regret and CPU time of the default fit and of other policy learners, on published designs.

Usage: python -m benchmarks.policy_learning [--logs N] [--seed SEED]

Every learner gets the same logs and the true propensities. grf runs if `Rscript` is on the PATH
and has that package.
"""

import argparse
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from benchmarks.harness import ROOT, run_json_command, run_peer
from eduplanner.output import print_diagnostic, print_result, print_table
from simulations.studies.results import Mean
from simulations.studies.selection.aipw import Experiment
from simulations.studies.selection.designs import PUBLISHED_DESIGNS
from simulations.studies.selection.histories import (
    HISTORY_STREAM,
    TEST_STREAM,
    derive_seed,
    score_default_method,
)
from simulations.studies.selection.scenarios import OneStepScenario
from simulations.studies.selection.scoring import Metrics

LOG_COUNT = 6
TEST_STUDENT_COUNT = 4000


def run_benchmark(log_count: int = LOG_COUNT, seed: int = 0) -> None:
    """Print each learner's mean regret on `log_count` logs of each design, and its CPU time."""
    scores: dict[str, list[Metrics]] = defaultdict(list)  # By learner, in the order of `cases`.
    cases = []
    with TemporaryDirectory() as directory:
        for name, design in PUBLISHED_DESIGNS.items():
            scenario = OneStepScenario(design)
            policies = scenario.build_candidates(seed)
            test_seed = derive_seed(seed, TEST_STREAM, 0)
            scorer = scenario.build_scorer(policies, TEST_STUDENT_COUNT, test_seed)
            for index in range(log_count):
                logs, experiment = scenario.simulate_history(
                    policies, scenario.student_count, derive_seed(seed, HISTORY_STREAM, index)
                )
                scores["EduPlanner"].append(score_default_method(logs, policies, scorer))
                path = Path(directory, f"{name}-{index}")
                write_case(path, experiment, scorer.truth.initial_observations)
                cases.append((str(path), np.array(scenario.actions), scorer))
        peer_results = run_peers([path for path, _, _ in cases])
    for learner, results in peer_results.items():
        for (_, actions, scorer), result in zip(cases, results, strict=True):
            metrics = scorer.score_assignments(actions[result["arms"]])
            scores[learner].append(metrics | {"seconds": result["seconds"]})
    print_result("", f"Regret in % of the outcome's SD, over {log_count} logs of each design")
    print_table(("Design", *scores), format_rows(scores))


def write_case(directory: Path, experiment: Experiment, test_features: NDArray) -> None:
    """Write one log and the test students' features to `directory`, one CSV file per array."""
    directory.mkdir()
    names = ("features", "arms", "propensities", "outcomes")
    arrays = {name: getattr(experiment, name) for name in names} | {"test_features": test_features}
    for name, array in arrays.items():
        np.savetxt(directory / f"{name}.csv", array, delimiter=",")


def run_peers(directories: list[str]) -> dict[str, list[dict]]:
    """Return by learner, for each of `directories`, the test students' arms and the CPU seconds."""
    results = run_peer("econml", "econml_policies.py", *directories)
    rscript = shutil.which("Rscript")
    probe = "quit(status = !requireNamespace('grf', quietly = TRUE))"
    if rscript is None or subprocess.run([rscript, "-e", probe], check=False).returncode:
        print_diagnostic("Skipping grf: it needs Rscript on the PATH, with the package grf.")
        return results
    script = ROOT / "benchmarks" / "peers" / "grf_policy.R"
    return results | run_json_command([rscript, script, *directories])


def format_rows(scores: dict[str, list[Metrics]]) -> list[list[str]]:
    """Format one row per design, then the mean regret and the mean CPU seconds of a fit."""
    columns = []
    for metrics in scores.values():
        regrets = np.reshape([item["regret"] for item in metrics], (len(PUBLISHED_DESIGNS), -1))
        mean = replace(Mean.from_values(regrets.mean(axis=0)), digits=1)
        seconds = np.mean([item["seconds"] for item in metrics])
        cells = [f"{regret:z.1f}" for regret in regrets.mean(axis=1)]
        columns.append([*cells, str(mean), f"{seconds:.2f}"])
    labels = [*PUBLISHED_DESIGNS, "Mean", "CPU seconds"]
    return [list(row) for row in zip(labels, *columns, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policy_learning")
    parser.add_argument("--logs", type=int, default=LOG_COUNT, help="logs of each design")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        run_benchmark(arguments.logs, arguments.seed)
