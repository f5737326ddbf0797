"""`eduplanner assign`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from eduplanner.log_options import ColumnOption
from eduplanner.options import JsonOption, PlanArgument, parse_pairs
from eduplanner.output import (
    check_output_path,
    print_diagnostic,
    print_json,
    print_result,
    print_table,
    show_spinner,
)


def run_assign(
    plan_file: PlanArgument,
    students: Annotated[
        Path,
        typer.Argument(
            metavar="STUDENTS", help="A table with one row for each student: id and features."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")],
    column: ColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a policy for each new student in a table.

    Writes student, policy, subgroup, reason and the plan's hash. The table needs only the features
    that the rule reads. A student whose values are missing or unfamiliar gets the baseline.
    """
    import numpy as np

    from planner_plugin.logs import read_students, write_table
    from planner_plugin.plan import Plan
    from planner_plugin.review.drift import find_shifted_features
    from planner_plugin.text.names import format_names

    check_output_path(out, [plan_file, students])
    plan = Plan.load(plan_file)
    columns = parse_pairs("--column", column, "NAME=HEADER")
    with show_spinner(f"Choosing for the students of {students}"):
        features = plan.required_features
        indices = [plan.features.index(feature) for feature in features]
        categories = {
            name: values
            for name, values in plan.categories.items()
            if any(f"{name}={value}" in features for value in values)
        }
        student_ids, values = read_students(students, features, categories, columns=columns)
        initial_observations = np.full((len(values), len(plan.features)), np.nan, np.float32)
        initial_observations[:, indices] = values
        decisions = plan.select_all(initial_observations)
        table = {
            "student": list(student_ids),
            "policy": [decision.policy for decision in decisions],
            "subgroup": [decision.subgroup or "" for decision in decisions],
            "reason": [decision.reason for decision in decisions],
            "plan": [plan.sha256] * len(student_ids),
        }
        write_table(table, out)
    print_diagnostic(f"Wrote {out}")
    z_scores = (initial_observations - plan.rule.summary.center) / plan.rule.summary.scale
    if shifted_features := find_shifted_features(z_scores, plan.features, plan.categories):
        print_diagnostic(
            "Take care: these students differ greatly from the history in "
            f"{format_names(shifted_features)}. "
            "Check that the units are those of the logs, as for scores out of 1 or out of 100."
        )

    policy_counts = Counter(decision.policy for decision in decisions)
    reason_counts = Counter(decision.reason for decision in decisions if decision.subgroup is None)
    if as_json:
        print_json(
            {
                "students": len(student_ids),
                "policies": policy_counts,
                "unplaced": reason_counts.total(),
            }
        )
        return
    print_table(["Policy", "Students"], policy_counts.most_common())
    for reason, count in reason_counts.most_common(1):
        print_result(
            f"Placed in no subgroup: {reason_counts.total()}. Commonest reason ({count}): {reason}"
        )
