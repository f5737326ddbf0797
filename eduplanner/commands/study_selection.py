"""`eduplanner study selection`: compare selection methods against the simulator's ground truth."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import ClusterOption, JobsOption, JsonOption, SeedOption
from eduplanner.output import print_json, print_result, print_table


def run_study_selection(
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="For curves and tables. A study resumes from it."),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Run 1 full-size history in each scenario, not 20.")
    ] = False,
    histories: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Full-size histories in each scenario.")
    ] = None,
    suite: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Repeat it. Default: classrooms, rules, published, null-multi-step, "
            "null-one-step and trials. Slower: offline-dqn and online-dqn.",
        ),
    ] = None,
    classroom: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Repeat it. Run these classrooms only."),
    ] = None,
    size: Annotated[
        list[int] | None,
        typer.Option(
            min=100, max=100_000, help="Repeat it. Other history sizes. Default: 150 and 400."
        ),
    ] = None,
    size_histories: Annotated[
        int | None, typer.Option(min=0, max=10_000, help="Histories at each --size. Default: 10.")
    ] = None,
    fqe: Annotated[
        bool, typer.Option("--fqe", help="Also score selection by fitted Q evaluation.")
    ] = False,
    cluster: ClusterOption = None,
    jobs: JobsOption = -1,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Measure regret, harm and coverage against the truth."""

    from simulations.studies.selection.study import QUICK, Study

    study = QUICK if quick else Study()
    study = replace(
        study,
        histories=histories or study.histories,
        curve_histories=study.curve_histories if size_histories is None else size_histories,
        sizes=tuple(size or study.sizes),
        suites=tuple(suite or (["classrooms"] if classroom else study.suites)),
        classrooms=tuple(classroom or ()),
        include_fqe=fqe,
        seed=seed,
    )
    results = study.run(out, cluster=cluster, jobs=jobs)
    if as_json:
        print_json(results.to_dict())
        return
    print_result(results.heading)
    for table in results.tables.values():
        print_result("", table.title)
        print_table(table.headers, table.rows)
    print_result("", f"regret.png, results.md and results.json are in {out}.")
