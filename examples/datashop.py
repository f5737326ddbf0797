"""Convert a DataShop export to an EduPlanner log with eleven features, from Python.

    python examples/datashop.py export.txt --out log.csv
    eduplanner inspect log.csv --scores scores.csv

`eduplanner prepare` does the same from the command line, with every feature by default.
"""

from pathlib import Path
from typing import Annotated

import typer

from planner_plugin.events import FeatureSpecification
from planner_plugin.preparation import prepare_log

FEATURES = (
    "problems_done",
    *("last_hints", "last_errors", "last_seconds", "last_assistance", "last_first_tries"),
    *("mean_hints", "mean_errors", "mean_seconds", "mean_assistance", "mean_first_tries"),
)


def main(
    export: Path,
    out: Annotated[Path, typer.Option(help="The log to write.")],
    action: Annotated[
        str | None, typer.Option(help="The column with the tutor's decision, if not the condition.")
    ] = None,
) -> None:
    """Write a log with lagged features. Join the outcomes to it with --scores."""
    try:
        if out.exists() and out.samefile(export):
            raise ValueError(f"{export} would be overwritten. Give another --out.")
        log = prepare_log(
            export,
            columns={"action": action} if action else None,
            specification=FeatureSpecification(features=FEATURES, skills=()),
        )
        log.write(out)
    except (ValueError, OSError) as error:
        raise typer.BadParameter(str(error)) from None
    print(f"Wrote {out}: {log}.", *log.notes, sep="\n")


if __name__ == "__main__":
    typer.run(main)
