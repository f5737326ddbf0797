"""The study's settings, its division into tasks, and its results."""

from dataclasses import asdict, dataclass
from pathlib import Path

from simulations.parallel import run_tasks
from simulations.studies.results import Results
from simulations.studies.selection.histories import score_batch
from simulations.studies.selection.suites import build_suite
from simulations.studies.selection.tables import SuiteScores, build_tables, plot_regret


@dataclass(frozen=True)
class Study:
    """Settings of the selection study. The field names are keys of results.json.

    Attributes:
        histories: The number of full-size histories in each scenario.
        curve_histories: The number of histories at each of `sizes`.
        sizes: Other numbers of past students.
        suites: Names for `build_suite`.
        classrooms: Names or TOML files for `build_suite`.
        include_fqe: Whether to score selection by fitted Q evaluation too.
        test_student_count: The number of new students on whom each selection is scored.
        seed: The seed of the histories, the trained candidates and the test students.
    """

    histories: int = 20
    curve_histories: int = 10
    sizes: tuple[int, ...] = (150, 400)
    suites: tuple[str, ...] = (
        *("classrooms", "rules", "published"),
        *("null-multi-step", "null-one-step", "trials"),
    )
    classrooms: tuple[str, ...] = ()
    include_fqe: bool = False
    test_student_count: int = 10_000
    seed: int = 0

    def run(self, output_directory: Path, *, cluster: str | None = None, jobs: int = -1) -> Results:
        """Score the batches that `output_directory` lacks, and write the results there.

        Args:
            output_directory: The directory of saved tasks, tables and figures.
            cluster: The address of a Dask scheduler. If None, tasks run locally.
            jobs: The number of local processes; -1 is one per core.

        Returns:
            The tables and the figure.
        """
        suites = {name: build_suite(name, self.classrooms) for name in self.suites}
        settings = (self.test_student_count, self.include_fqe, self.seed)
        tasks = {
            (suite_name, name, batch): (scenario, batch, *settings)
            for suite_name, suite in suites.items()
            for name, scenario in suite.scenarios.items()
            for batch in self._split_histories(scenario.student_count, suite.batch_size)
        }
        task_results = run_tasks(
            score_batch,
            tasks,
            folder=output_directory / "tasks",
            cluster=cluster,
            jobs=jobs,
            description="Batches of histories",
        )
        scores: dict[str, SuiteScores] = {name: {} for name in suites}
        for (suite_name, name, batch), batch_scores in task_results.items():
            for (size, _), history in zip(batch, batch_scores, strict=True):
                scores[suite_name].setdefault(size, {}).setdefault(name, []).append(history)
        pairs = [(suite, scores[name]) for name, suite in suites.items()]
        tables = {table.title: table for pair in pairs for table in build_tables(*pair)}
        heading = (
            f"Simulated: {self.histories} full-size histories in each scenario, and "
            f"{self.curve_histories} at each other size. Seed {self.seed}. Means ± standard errors."
        )
        results = Results(heading, asdict(self), tables, {"regret.png": plot_regret(pairs)})
        results.write(output_directory)
        return results

    def _split_histories(
        self, full_size: int, batch_size: int
    ) -> list[tuple[tuple[int, int], ...]]:
        """Return batches of (student count, history index). All sizes share each batch."""
        counts = {full_size: self.histories}
        counts |= {size: self.curve_histories for size in self.sizes if size != full_size}
        return [
            tuple(
                (size, index)
                for size, count in counts.items()
                for index in range(start, min(start + batch_size, count))
            )
            for start in range(0, max(counts.values()), batch_size)
        ]


QUICK = Study(histories=1, curve_histories=0, test_student_count=1000)
