"""`eduplanner fit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from eduplanner.log_options import LogFiles, add_log_options
from eduplanner.options import (
    ClusterOption,
    GammaOption,
    JobsOption,
    JsonOption,
    PolicyOption,
    SeedOption,
    list_policy_files,
)
from eduplanner.output import (
    check_output_path,
    print_diagnostic,
    print_json,
    print_result,
    show_spinner,
)


@add_log_options
def run_fit(
    logs: LogFiles,
    out: Annotated[Path, typer.Option(metavar="PLAN", help="The plan to write, such as plan.zip.")],
    policy: PolicyOption = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the plan's report too.")
    ] = None,
    baseline: Annotated[
        str, typer.Option(metavar="NAME", help="The policy that gains are measured against.")
    ] = "logged",
    method: Annotated[
        Literal["auto", "paper"], typer.Option(help="paper is Algorithm 1 of Gao, Yang and Chi.")
    ] = "auto",
    estimator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="One of `evaluate`'s, in place of the method's own."),
    ] = None,
    minimize: Annotated[
        bool, typer.Option("--minimize", help="A lower outcome is better, as for an error rate.")
    ] = False,
    protected: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns to audit by, which never decide an assignment."),
    ] = None,
    gamma: GammaOption = 1.0,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Work out which policy suits which students.

    Writes a plan and prints its recommendation and its rule. `logged`, whatever wrote the logs, is
    the default baseline.
    """
    from planner_plugin.parallel import use_workers
    from planner_plugin.planner import EduPlanner
    from planner_plugin.report import write_report
    from planner_plugin.report.summary import format_recommendation

    output_paths = [out, report] if report else [out]
    for path in output_paths:
        check_output_path(path, [*logs.input_paths, *list_policy_files(policy)])
    if report and report.resolve() == out.resolve():
        raise ValueError(f"--out and --report are both {out}. Give each a file of its own.")

    policies = logs.load_policies(policy)
    planner = EduPlanner(
        policies,
        baseline,
        method,
        estimator,
        gamma=gamma,
        seed=seed,
        minimize=minimize,
        protected=[name.strip() for names in protected or () for name in names.split(",")],
    )
    with use_workers(jobs, cluster):
        with show_spinner("Reading the logs"):
            dataset = logs.read(policies)
        with show_spinner(f"Fitting a plan on {len(dataset):,} students"):
            plan = planner.fit(dataset)
    plan.save(out)
    if report:
        write_report(plan, report)
    print_diagnostic(f"Wrote {' and '.join(map(str, output_paths))}")

    if as_json:
        print_json(plan.findings.model_dump())
    else:
        print_result(
            *format_recommendation(plan.findings),
            *(["", plan.format_rule(), ""] if len(plan.findings.subgroups) > 1 else []),
            *(f"Note: {note}" for note in plan.findings.notes),
        )
