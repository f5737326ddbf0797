"""`eduplanner report`."""

from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import PlanArgument
from eduplanner.output import check_output_path, print_diagnostic


def run_report(
    plan: PlanArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write a plan's report for a committee.

    One HTML file that needs no network, and holds no student's id or record.
    """
    from planner_plugin.plan import Plan
    from planner_plugin.report import write_report

    check_output_path(out, [plan])
    write_report(Plan.load(plan), out)
    print_diagnostic(f"Wrote {out}")
