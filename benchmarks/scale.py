"""Wall time and peak memory of each command that reads or writes a log, one axis at a time.

    python -m benchmarks.scale                         every case
    python -m benchmarks.scale 11480-students.csv --command fit

Paper scale is 1,148 students, 12 steps and 142 features. The simulated tutor writes the logs that
vary in students. Its other dimensions are fixed, so the logs that vary in those are synthetic,
with two types of students.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from eduplanner.output import print_diagnostic, print_table

if TYPE_CHECKING:
    from planner_plugin.data.dataset import Logs


@dataclass(frozen=True)
class LogSize:
    """Dimensions of a log. The defaults are paper scale.

    Attributes:
        student_count: Number of episodes.
        step_count: Decisions per episode.
        feature_count: Features per observation.
        action_count: Number of actions.
        candidate_count: Number of candidates, which are untrained networks.
        cluster_count: Number of classes that the log names, if any.
    """

    student_count: int = 1148
    step_count: int = 12
    feature_count: int = 142
    action_count: int = 3
    candidate_count: int = 3
    cluster_count: int = 0

    @property
    def is_simulated(self) -> bool:
        """Whether the simulator can generate a log of this size."""
        return self == LogSize(self.student_count)


SIZES = {
    **{
        f"{count}-students": LogSize(student_count=count)
        for count in (150, 1148, 11_480, 23_000, 100_000)
    },
    **{f"{count}-steps": LogSize(step_count=count) for count in (1, 400)},
    **{f"{count}-features": LogSize(feature_count=count) for count in (5, 1000)},
    "30-actions": LogSize(action_count=30),
    "30-candidates": LogSize(candidate_count=30),
    "40-clusters": LogSize(cluster_count=40),
    "1000000-decisions": LogSize(student_count=1_000_000, step_count=1, feature_count=30),
}
CASES = {f"{name}.{suffix}": size for name, size in SIZES.items() for suffix in ("csv", "parquet")}
COMMANDS = {
    "simulate": "--students {students} --out simulated-{log}",
    "inspect": "{log} {policies}",
    "evaluate": "{log} {policies}",
    "fit": "{log} {policies} --out plan.zip",
    "report": "plan.zip --out report.html",
    "assign": "plan.zip arrivals-{log} --out assigned.csv",
    "review": "plan.zip next-{log}",
    "train": "{log} --out trained",
}
COMMANDS_REQUIRING_PLAN = {"report", "assign", "review"}


def make_synthetic_logs(size: LogSize, seed: int) -> "Logs":
    """Generate a log where action 0 has a positive effect on a third of students, else negative.

    Args:
        size: Dimensions of the log.
        seed: Seed of the generator, and prefix of the student ids.

    Returns:
        The log, with a uniform behavior policy.
    """
    import numpy as np

    from planner_plugin.data.dataset import Logs

    rng = np.random.default_rng(seed)
    shape = (size.student_count, size.step_count)
    sign = np.where(rng.random((size.student_count, 1)) < 1 / 3, 1, -1)
    observations = rng.standard_normal((*shape, size.feature_count), np.float32)
    observations[..., :3] += sign[..., None]
    action_indices = rng.integers(size.action_count, size=shape)
    rewards = np.zeros(shape)
    rewards[:, -1] = rng.normal(0.3 * (sign * (action_indices == 0)).mean(axis=1), 0.2)
    behavior = np.full((action_indices.size, size.action_count), 1 / size.action_count)
    return Logs(
        features=tuple(f"x{index}" for index in range(size.feature_count)),
        actions=tuple(f"a{index}" for index in range(size.action_count)),
        students=np.array([f"{seed}-{index}" for index in range(size.student_count)]),
        lengths=np.full(size.student_count, size.step_count),
        observations=observations.reshape(-1, size.feature_count),
        taken=action_indices.ravel(),
        rewards=rewards.ravel(),
        propensities=behavior[:, 0],
        behavior=behavior,
        weights=np.ones(size.student_count),
        clusters=(
            rng.integers(size.cluster_count, size=size.student_count).astype(str)
            if size.cluster_count
            else None
        ),
    )


def write_case_inputs(case: str, directory: Path) -> None:
    """Write two semesters, the second's initial observations, and the random networks.

    Args:
        case: A key of `CASES`.
        directory: The output directory.
    """
    import numpy as np

    from planner_plugin.logs import write_logs, write_table
    from policies.network import Network, Scaling
    from simulations.semester import simulate

    size = CASES[case]
    for seed, name in enumerate([case, f"next-{case}"]):
        logs = (
            simulate(size.student_count, seed=seed)
            if size.is_simulated
            else make_synthetic_logs(size, seed)
        )
        write_logs(logs, directory / name)
    initial_features = dict(zip(logs.features, logs.initial_observations.T, strict=True))
    write_table({"student": logs.students, **initial_features}, directory / f"arrivals-{case}")

    rng = np.random.default_rng(1)
    scaling = Scaling(logs.feature_means, logs.filled[:10_000].std(axis=0) + np.float32(0.01))
    shapes = [(size.feature_count, 64), (64, 64), (64, len(logs.actions))]
    for index in range(size.candidate_count):
        weights = tuple(rng.standard_normal(shape, np.float32) for shape in shapes)
        biases = tuple(np.zeros(output_count, np.float32) for _, output_count in shapes)
        network = Network(weights, biases, scaling, features=logs.features, actions=logs.actions)
        network.save(directory / f"{index}.npz")


def build_command(command: str, case: str) -> list[str]:
    """Return the arguments that run a key of `COMMANDS` on a key of `CASES`."""
    size = CASES[case]
    policies = " ".join(f"--policy n{i}={i}.npz" for i in range(size.candidate_count))
    arguments = COMMANDS[command].format(log=case, students=size.student_count, policies=policies)
    return [sys.executable, "-m", "eduplanner", command, *arguments.split()]


def measure_command(command: str, case: str, directory: Path) -> list[str]:
    """Run one command in a subprocess.

    Args:
        command: A key of `COMMANDS`.
        case: A key of `CASES`.
        directory: The working directory, with the case's inputs.

    Returns:
        A table row: case, command, wall seconds, peak MiB, and the error if it failed.
    """
    start = time.perf_counter()
    with subprocess.Popen(
        build_command(command, case),
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    exit_code = os.waitstatus_to_exitcode(status)
    failure = f"exit {exit_code}: {stderr.strip()[-200:]}" if exit_code else ""
    return [case, command, f"{seconds:.2f}", f"{mebibytes:,.0f}", failure]


def main() -> None:
    """Measure the cases and commands named on the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--command", action="append", choices=COMMANDS, help="default: all")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(CASES)}")
    requested = set(options.command or COMMANDS)
    commands = [
        name
        for name in COMMANDS
        if name in requested or (name == "fit" and requested & COMMANDS_REQUIRING_PLAN)
    ]

    rows = []
    for case in options.cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            # A child's peak memory starts at its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_case_inputs, case, Path(directory)).result()
            for command in commands:
                if command != "simulate" or CASES[case].is_simulated:
                    rows.append(measure_command(command, case, Path(directory)))
                    print_diagnostic("  ".join(rows[-1]))
    print_table(["Case", "Command", "Seconds", "Peak MiB", ""], rows)


if __name__ == "__main__":
    main()
