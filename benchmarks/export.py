"""Time and peak memory of `eduplanner export`, on a large store of simulated students."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Comparison
from benchmarks.traffic import fit_benchmark_plan
from eduplanner.output import print_table
from its_env import ACTIONS, PROBLEMS
from planner_plugin.serving.storage.records import Assignment, Outcome, Step
from planner_plugin.serving.tutor import Tutor
from simulations.semester import enroll_cohort

STUDENT_COUNT, TEMPLATE_COUNT = 50_000, 200


def fill_store(db: Path) -> None:
    """Teach `TEMPLATE_COUNT` students, and copy their records under new ids."""
    cohort = enroll_cohort(TEMPLATE_COUNT, "default", seed=0)
    students = list(map(str, range(TEMPLATE_COUNT)))
    with Tutor(fit_benchmark_plan(300), db, explore=0.2) as tutor:
        list(map(tutor.start, students, cohort.observe()))
        for step in range(len(PROBLEMS)):
            steps = map(tutor.act, students, [step] * TEMPLATE_COUNT, cohort.observe())
            rewards = cohort.teach([ACTIONS.index(each.action) for each in steps])
        list(map(tutor.finish, students, rewards))
        for entries in [tutor.store.read_entries(kind) for kind in (Assignment, Step, Outcome)]:
            for copy_index in range(1, STUDENT_COUNT // TEMPLATE_COUNT):
                tutor.store.add_entries(
                    [replace(e, student=f"{copy_index}-{e.student}") for e in entries]
                )


def measure_export(db: Path, path: Path) -> list[str]:
    """Run `eduplanner export`, and format its wall time, CPU time and peak memory.

    Peak memory is an upper bound: on Linux, a child's `ru_maxrss` starts at that of its parent.
    """
    start = time.perf_counter()
    command = [sys.executable, "-m", "eduplanner", "export", "--db", db, "--out", path]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise OSError(f"The export to {path.name} failed.")
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return [
        path.suffix,
        *(f"{each:.1f} s" for each in seconds),
        f"{usage.ru_maxrss / 1024:.0f} MiB",
    ]


def run_benchmark() -> list[Comparison]:
    """Print one row for each file format. There is no peer to compare with."""
    with TemporaryDirectory() as directory:
        fill_store(db := Path(directory, "tutor.db"))
        rows = [measure_export(db, Path(directory, name)) for name in ("log.csv", "log.parquet")]
    print_table(["Format", "Wall time", "CPU time", "Peak memory"], rows)
    return []
