"""`eduplanner export`: the service's records as a log."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import DbOption, JsonOption
from eduplanner.output import check_output_path, print_json, print_result


def run_export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The log to write: .csv or .parquet.")],
    db: DbOption = "eduplanner.db",
    as_json: JsonOption = False,
) -> None:
    """Write what was served as a log for fit and review."""
    from planner_plugin.serving.export import export_logs
    from planner_plugin.serving.storage.store import Store

    with closing(Store(db, create=False)) as store:
        check_output_path(
            out, [f"{store.file}{suffix}" for suffix in ("", "-wal", "-shm") if store.file]
        )
        summary = export_logs(store, out)
    if as_json:
        print_json(asdict(summary))
        return
    print_result(
        f"Wrote {summary.decisions:,} decisions of {summary.students:,} students to {out}."
    )
    student_counts = {
        "without an outcome so far, who count as having left": summary.without_outcome,
        "without a recorded step, whom review uses and fit does not": summary.without_steps,
        "with a gap in their step numbers": summary.with_skipped_steps,
        "taught by another policy than the one assigned": summary.with_another_policy,
    }
    for description, student_count in student_counts.items():
        if student_count:
            print_result(f"Students {description}: {student_count:,}.")
    if summary.overrides:
        print_result(f"Actions that a teacher replaced: {summary.overrides:,}.")
