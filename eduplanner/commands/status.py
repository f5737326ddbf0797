"""`eduplanner status`: enrollment, cold starts, dropout, the running gain and pauses."""

from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING

from eduplanner.options import DbOption, DropoutDaysOption, JsonOption
from eduplanner.output import print_json, print_result, print_table

if TYPE_CHECKING:
    from planner_plugin.serving.monitoring import PlanStatus
    from planner_plugin.serving.sequential import SequentialInterval


def run_status(
    db: DbOption = "eduplanner.db",
    dropout_days: DropoutDaysOption = 14.0,
    as_json: JsonOption = False,
) -> None:
    """Show the latest semester's enrollment, dropout, running gain and pauses."""
    from planner_plugin.serving.monitoring import read_status
    from planner_plugin.serving.pauses import format_target
    from planner_plugin.serving.storage.store import Store

    with closing(Store(db, create=False)) as store:
        status = read_status(store, dropout_days)
    if as_json:
        print_json(asdict(status))
        return
    if status.semester:
        print_result(f"Semester {status.semester}")
    if not status.plans:
        print_result("No student has enrolled yet.")
    for plan_status in status.plans:
        print_plan_status(plan_status, dropout_days)
    for pause in status.pauses:
        print_result(f"Paused since {pause.recorded_at}: {format_target(pause)}. {pause.reason}")
    if not status.pauses:
        print_result("Nothing is paused.")


def print_plan_status(status: "PlanStatus", dropout_days: float) -> None:
    """Print the counts of one plan, and its comparisons with the baseline."""
    print_result(
        f"Plan {status.plan[:12]}: {status.students:,} enrolled, {status.finished:,} finished, "
        f"{status.dropouts:,} inactive for {dropout_days:g} days, "
        f"{status.cold_starts / status.students:.1%} cold starts.",
        f"Assigned: {', '.join(f'{name} {count:,}' for name, count in status.policies.items())}.",
    )
    if not status.subgroups:
        print_result(f"The plan keeps everyone on {status.baseline}.", "")
        return
    if not status.randomized:
        print_result("No student is randomized, so there is no guardrail. Use --holdback.", "")
        return
    print_table(
        ["Subgroup", "Policy", "Outcomes", f"On {status.baseline}", "Gain", "Extra dropout"],
        (
            [
                "Overall" if comparison is status.overall else comparison.subgroups[0],
                ", ".join(comparison.policies),
                f"{comparison.gain.with_plan:,}",
                f"{comparison.gain.with_baseline:,}",
                format_interval(comparison.gain, "+.3g"),
                format_interval(comparison.extra_dropout, "+.1%"),
            ]
            for comparison in (status.overall, *status.subgroups)
        ),
    )
    print_result("The 95% intervals hold together, however often you look.", "")


def format_interval(interval: "SequentialInterval", number_format: str) -> str:
    """Format an estimate with its bounds, once it has bounds."""
    if interval.low is None:
        return "too few data"
    values = (interval.difference, interval.low, interval.high)
    return "{} ({} to {})".format(*(format(value, number_format) for value in values))
