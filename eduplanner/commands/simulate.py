"""`eduplanner simulate`: write the log of a simulated semester."""

from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import (
    ClassroomOption,
    PolicyOption,
    SeedOption,
    list_policy_files,
    load_policies,
)
from eduplanner.output import check_output_path, print_result, show_spinner


def run_simulate(
    out: Annotated[
        Path, typer.Option(metavar="LOGS", help="The log to write, such as history.csv.")
    ],
    students: Annotated[int, typer.Option(min=1, help="How many students enrol.")] = 1148,
    classroom: ClassroomOption = "default",
    policy: PolicyOption = None,
    plan: Annotated[
        Path | None, typer.Option("--plan", metavar="PLAN", help="Let this plan choose policies.")
    ] = None,
    explore: Annotated[
        float, typer.Option(metavar="RATE", help="With --plan, the share given a random candidate.")
    ] = 0.0,
    holdback: Annotated[
        float, typer.Option(metavar="RATE", help="With --plan, the share kept on the baseline.")
    ] = 0.0,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the raw events, for prepare.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Write the log of a semester in the simulated tutor.

    The expert teaches, unless --policy names another. Given several, each student draws one at
    random. With --plan, --policy only hands in the functions that the plan knows by name.
    """
    from planner_plugin.logs import write_logs, write_table
    from planner_plugin.plan import Plan
    from simulations import semester
    from simulations.events import replay_events

    input_paths: list[str | Path] = [
        classroom,
        *list_policy_files(policy),
        *([plan] if plan else []),
    ]
    check_output_path(out, input_paths)
    if events:
        if events.resolve() == out.resolve():
            raise ValueError(f"--events and --out are both {out}. Give each its own file.")
        check_output_path(events, input_paths)
    policies = load_policies(policy)
    with show_spinner(f"Teaching {students:,} simulated students"):
        logs = semester.simulate(
            students,
            classroom=classroom,
            policies=None if plan else policies,
            plan=Plan.load(plan, policies) if plan else None,
            explore=explore,
            holdback=holdback,
            seed=seed,
        )
        write_logs(logs, out)
        if events:
            write_table(replay_events(logs, classroom=classroom, seed=seed), events)
    print_result(f"Wrote {out}: {students:,} simulated students, mean NLG {logs.mean_return:+.3f}.")
