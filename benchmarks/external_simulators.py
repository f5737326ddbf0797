"""Regret and coverage of the default fit on logs from simulators that others designed.

Usage: python -m benchmarks.external_simulators [DIRECTORY]

DIRECTORY has `candidate_policies.py`, which defines `FEATURES`, `ACTIONS` and `CANDIDATES` by
simulator name, and for each name the logs `NAME-0.csv.gz`, `NAME-1.csv.gz` and so on. Its table
`NAME-truth.csv.gz` has one row per initial observation, with a `weight` and each policy's value.
"""

import argparse
import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import ROOT
from eduplanner.output import print_diagnostic, print_table
from planner_plugin import read_logs
from simulations.studies.results import Mean
from simulations.studies.selection.histories import score_default_method
from simulations.studies.selection.scoring import Scorer
from simulations.studies.selection.tables import INTERVAL_HEADERS, summarize_intervals
from simulations.truth import Truth

DEFAULT_DIRECTORY = ROOT.parent / "shared" / "data" / "simulators"
HEADERS = ("Simulator", "Regret", "Truly best single", *INTERVAL_HEADERS)


def load_scorer(path: Path, features: Sequence[str], policy_names: Sequence[str]) -> Scorer:
    """Read the truth table at `path`. A row's type is its best policy, so regret is per row."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    values = {name: table[name] for name in (*policy_names, "logged")}
    observations = np.column_stack([table[name] for name in features])
    truth = Truth(observations, np.argmax(list(values.values()), axis=0), values)
    return Scorer(truth, ("logged",), weights=table["weight"])


def score_simulators(directory: Path) -> Iterator[list[object]]:
    """Yield one row of `HEADERS` for each simulator in `directory`."""
    definitions = runpy.run_path(str(directory / "candidate_policies.py"))
    for name, policies in definitions["CANDIDATES"].items():
        features, actions = definitions["FEATURES"][name], definitions["ACTIONS"][name]
        scorer = load_scorer(directory / f"{name}-truth.csv.gz", features, policies)
        histories = [
            score_default_method(
                read_logs(path, features=features, actions=actions), policies, scorer
            )
            for path in sorted(directory.glob(f"{name}-[0-9]*.csv.gz"))
        ]
        regret = Mean.from_values([metrics["regret"] for metrics in histories])
        single_regret = scorer.score_assignments(scorer.best_single)["regret"]
        yield [name, regret, f"{single_regret:.3f}", *summarize_intervals(histories)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.external_simulators")
    parser.add_argument("directory", nargs="?", type=Path, default=DEFAULT_DIRECTORY)
    directory = parser.parse_args().directory
    if directory.is_dir():
        with threadpool_limits(1):
            print_table(HEADERS, list(score_simulators(directory)))
    else:
        print_diagnostic(f"Skipped: the directory {directory} does not exist.")
