"""`eduplanner review`: compare a plan's predicted and observed gains."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eduplanner.log_options import LogFiles, add_log_options
from eduplanner.options import JsonOption, PlanArgument, SeedOption
from eduplanner.output import (
    check_output_path,
    print_diagnostic,
    print_json,
    print_result,
    print_table,
)

if TYPE_CHECKING:
    from planner_plugin.review import Review


@add_log_options
def run_review(
    plan: PlanArgument,
    logs: LogFiles,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the review as a page too.")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Say after a semester whether a plan worked."""
    from planner_plugin.plan import Plan
    from planner_plugin.review import review
    from planner_plugin.review.rendering import write_review_report

    if report:
        check_output_path(report, [plan, *logs.input_paths])
    result = review(Plan.load(plan), logs.read(assignments_only=True), seed=seed)
    if report:
        write_review_report(result, report)
        print_diagnostic(f"Wrote {report}")
    if as_json:
        print_json(result.model_dump())
        return
    print_review(result)
    for note in result.notes:
        print_diagnostic(f"Note: {note}")


def print_review(result: "Review") -> None:
    """Print the verdict, the gains by subgroup, the attrition by policy and the checks."""
    from planner_plugin.review.summary import format_checks, format_interval, format_verdict

    print_result(*format_verdict(result), "")
    print_table(
        ["Subgroup", "Policy", "Students", "Share", "Before", "Predicted", "Observed", "Arms"],
        [
            (
                *(subgroup.name, subgroup.policy, f"{subgroup.students:,}"),
                *(f"{subgroup.share:.1%}", f"{subgroup.history_share:.1%}"),
                *(format_interval(subgroup.predicted), format_interval(subgroup.observed)),
                f"{subgroup.observed.with_plan:,} and {subgroup.observed.with_baseline:,}",
            )
            for subgroup in result.subgroups
        ],
    )
    print_result("")
    print_table(
        ["Assigned", "Students", "Randomised", "Not applied", "Left", "Dropout"],
        [
            (
                arm.policy,
                *(
                    f"{count:,}"
                    for count in (arm.students, arm.randomised, arm.not_applied, arm.left)
                ),
                f"{arm.dropout:.1%} ({arm.low:.1%} to {arm.high:.1%})",
            )
            for arm in result.policies
        ],
    )
    print_result("", *format_checks(result))
