"""`eduplanner inspect`."""

from collections import defaultdict
from typing import TYPE_CHECKING

from eduplanner.log_options import LogFiles, add_log_options
from eduplanner.options import JsonOption, PolicyOption
from eduplanner.output import print_json, print_result, print_table, show_spinner

if TYPE_CHECKING:
    from planner_plugin.inspection import Inspection


@add_log_options
def run_inspect(logs: LogFiles, policy: PolicyOption = None, as_json: JsonOption = False) -> None:
    """Show how a log is read, and what it can support."""
    from planner_plugin.inspection import inspect_logs
    from planner_plugin.logs.reader import ReadOptions, read_with_diagnostics

    policies = logs.load_policies(policy)
    with show_spinner("Reading the logs"):
        inspection = inspect_logs(
            read_with_diagnostics(logs.paths, ReadOptions(**logs.build_read_options(policies))),
            policies,
        )
    if as_json:
        print_json(inspection.model_dump())
        return
    print_students(inspection)
    print_design(inspection)
    print_columns(inspection)
    print_actions(inspection)
    if inspection.policies:
        print_overlap(inspection)
    if inspection.notes:
        print_result("", "Notes", *(f"- {note}" for note in inspection.notes))


def print_students(inspection: "Inspection") -> None:
    """Print the dataset's size, mean return, semesters and students with a missing outcome."""
    from planner_plugin.text.names import format_count, format_names

    length_range = " to ".join(dict.fromkeys([str(inspection.shortest), str(inspection.longest)]))
    print_result(
        f"{format_count(inspection.students, 'student')}, "
        f"{format_count(inspection.decisions, 'decision')} "
        f"({length_range} each), {format_count(len(inspection.features), 'feature')}.",
        f"Mean return of those with an outcome: {inspection.mean_return:.4g}",
    )
    if inspection.semesters:
        semester_labels = (
            f"{name or 'unnamed'} ({student_count:,})"
            for name, student_count in inspection.semesters.items()
        )
        print_result(f"Semesters: {format_names(semester_labels, 20)}")
    print_result(
        f"Left before the outcome: {len(inspection.left):,}"
        + format_parenthetical(format_names(inspection.left, 20))
    )
    if inspection.unscorable:
        names = format_parenthetical(format_names(inspection.unscorable, 20))
        print_result(
            "No outcome, as the pre-test is perfect or missing: "
            f"{len(inspection.unscorable):,}{names}"
        )


def print_design(inspection: "Inspection") -> None:
    """Print the study design, one line for each part that the log has."""
    design = inspection.design
    unit = f"{inspection.independent_units:,} ({design.cluster_column or 'student'})"
    dropout_outcome = "" if design.dropout_outcome is None else f"{design.dropout_outcome:g}"
    parts = {
        "Outcome": inspection.outcome,
        "Level of assignment": design.level,
        "Independent units": unit,
        "Strata": ", ".join(design.strata),
        "Time": ", ".join(design.time_columns),
        "Recorded after the decision": ", ".join(design.post_treatment_columns),
        "Truncated episodes": inspection.truncated,
        "Outcome of those who left": dropout_outcome,
    }
    print_result("", inspection.design_summary, *(f"{k}: {v}" for k, v in parts.items() if v))


def print_columns(inspection: "Inspection") -> None:
    """Print the role of each column and the features of each kind."""
    from planner_plugin.data.taxonomy import FEATURE_KINDS
    from planner_plugin.text.names import format_names

    print_result("")
    print_table(["Column", "Read as"], inspection.columns.items())
    features_by_kind = defaultdict(list)
    for feature, kind in inspection.taxonomy.items():
        features_by_kind[kind].append(feature)
    print_result("")
    print_table(
        ["Kind of feature", "Count", "Features"],
        [
            [kind, len(features_by_kind[kind]), format_names(features_by_kind[kind], 5)]
            for kind in FEATURE_KINDS
        ],
    )


def print_actions(inspection: "Inspection") -> None:
    """Print observed and expected action frequencies, and the propensity calibration result."""
    from planner_plugin.logs.reader import MISCALIBRATION_ADVICE

    print_result("")
    print_table(
        ["Action", "Decisions", "Share", "Expected"],
        [
            [
                action,
                f"{frequency.decisions:,}",
                f"{frequency.share:.1%}",
                f"{frequency.expected:.1%}",
            ]
            for action, frequency in inspection.action_shares.items()
        ],
    )
    if inspection.misfit:
        print_result(
            f"The propensities do not fit the actions: {inspection.misfit}.",
            f"Nothing is estimated from this log. {MISCALIBRATION_ADVICE}",
        )
    elif inspection.propensities_estimated:
        print_result("The propensities are estimated.")
    else:
        print_result("The propensities fit the actions.")


def print_overlap(inspection: "Inspection") -> None:
    """Print each policy's coverage, effective sample size and action distribution."""
    print_result("")
    print_table(
        ["Policy", "Covered", "Effective decisions", "Would take"],
        [
            [
                name,
                f"{diagnostics.coverage:.1%}",
                f"{diagnostics.effective_decisions:,.0f}",
                ", ".join(
                    f"{action} {fraction:.0%}"
                    for action, fraction in diagnostics.action_mix.items()
                    if fraction
                ),
            ]
            for name, diagnostics in inspection.policies.items()
        ],
    )


def format_parenthetical(text: str) -> str:
    """Return `text` in parentheses after a space, or an empty string if `text` is empty."""
    return f" ({text})" if text else ""
