"""`eduplanner study paper`: the paper's experiment, in the simulated tutor."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import ClassroomOption, ClusterOption, JobsOption, JsonOption, SeedOption
from eduplanner.output import print_json, print_result, print_table


def run_study_paper(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For figures and tables. A study resumes from it.")
    ],
    quick: Annotated[bool, typer.Option("--quick", help="Run 4 histories, not 30.")] = False,
    histories: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Run this many histories.")
    ] = None,
    classroom: ClassroomOption = "default",
    cluster: ClusterOption = None,
    jobs: JobsOption = -1,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Repeat the paper's experiment, and test its claims."""
    from simulations.studies.paper.study import QUICK, Study

    study = QUICK if quick else Study()
    study = replace(study, histories=histories or study.histories, classroom=classroom, seed=seed)
    results = study.run(out, cluster=cluster, jobs=jobs)
    if as_json:
        print_json(results.to_dict())
        return
    print_result(results.heading, "")
    print_table(results.tables["claims"].headers, results.tables["claims"].rows)
    print_result("", f"Figures 3 and 4, results.md and results.json are in {out}.")
