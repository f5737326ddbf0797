"""`eduplanner prepare`: convert a tutor's raw events to a log."""

from pathlib import Path
from typing import Annotated

import typer

from eduplanner.log_options import ColumnOption
from eduplanner.options import parse_pairs
from eduplanner.output import check_output_path, print_result


def run_prepare(
    events: Annotated[
        list[Path],
        typer.Argument(
            metavar="EVENTS", help="DataShop exports, xAPI statements or tables of events."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="LOG", help="The log to write, such as log.csv.")],
    column: ColumnOption = None,
    features_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Selects the features and the warm-up problems."),
    ] = None,
) -> None:
    """Turn raw events into a log with one row per decision."""
    from planner_plugin.events import FeatureSpecification
    from planner_plugin.preparation import prepare_log

    check_output_path(out, [*events, *filter(None, [features_file])])
    log = prepare_log(
        events,
        columns=parse_pairs("--column", column, "NAME=HEADER"),
        specification=FeatureSpecification.from_toml(features_file) if features_file else None,
    )
    log.write(out)
    print_result(f"Wrote {out}: {log}.", *(f"- {note}" for note in log.notes))
