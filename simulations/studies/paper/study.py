"""Repeat the paper's experiment over many histories, and write its figures and tables."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from its_env import load_classroom
from simulations.parallel import run_tasks
from simulations.studies.paper.experiment import SEMESTER_STUDENT_COUNT, run_experiment
from simulations.studies.paper.figures import plot_figure_3, plot_figure_4
from simulations.studies.paper.planted import SEPARATIONS, compute_min_precision_recall
from simulations.studies.paper.tables import build_tables
from simulations.studies.results import Results


@dataclass(frozen=True)
class Study:
    """The study's settings. The field names are keys of `results.json`.

    Attributes:
        histories: Number of independent runs, each with its own students and DQNs.
        swept: Number of those that also run Figure 4's sweep, which trains most of the VAEs.
        students: Student count of each history.
        problems: The sweep's counts of initial problems to cluster on.
        plantings: Number of planted-cluster samples at each separation.
        classroom: A built-in classroom's name, or a TOML file.
        seed: Random seed.
    """

    histories: int = 30
    swept: int = 8
    students: int = 1148
    problems: tuple[int, ...] = tuple(range(1, 12))
    plantings: int = 20
    classroom: str = "default"
    seed: int = 0

    def run(self, output_directory: Path, *, cluster: str | None = None, jobs: int = -1) -> Results:
        """Run the tasks that have no saved result, and write the tables and figures.

        Args:
            output_directory: Holds the per-task results and the final outputs.
            cluster: Address of a Dask scheduler. None runs locally.
            jobs: Local process count; -1 is one per core.

        Returns:
            The results that were written.
        """
        classroom = load_classroom(self.classroom)
        tasks = {
            k: (classroom, self.students, self.problems if k < self.swept else (), (self.seed, k))
            for k in range(self.histories)
        }
        planted_arguments = [
            (*arguments, self.seed + k) for arguments in SEPARATIONS for k in range(self.plantings)
        ]
        execute_tasks = partial(run_tasks, cluster=cluster, jobs=jobs)
        runs = list(
            execute_tasks(
                run_experiment, tasks, folder=output_directory / "runs", description="Histories"
            ).values()
        )
        recoveries = execute_tasks(
            compute_min_precision_recall,
            {arguments: arguments for arguments in planted_arguments},
            folder=output_directory / "planted",
            description="TICC",
        )
        heading = (
            f"Simulated: {self.histories} histories of {self.students:,} students, each with a "
            f"semester of {SEMESTER_STUDENT_COUNT}; "
            f"the sweep in {min(self.swept, self.histories)} of them. "
            f"Seed {self.seed}. Means ± standard errors over histories."
        )
        figures = {"figure-3.png": plot_figure_3(runs), "figure-4.png": plot_figure_4(runs)}
        results = Results(heading, asdict(self), build_tables(runs, recoveries), figures)
        results.write(output_directory)
        return results


QUICK = Study(histories=4, swept=2)
