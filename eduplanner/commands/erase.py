"""`eduplanner erase`: remove one student from the service's records."""

from contextlib import closing
from typing import Annotated

import typer

from eduplanner.options import DbOption
from eduplanner.output import print_result


def run_erase(
    student: Annotated[str, typer.Argument(metavar="STUDENT", help="The student's id.")],
    db: DbOption = "eduplanner.db",
) -> None:
    """Erase one student's records from every course."""
    from planner_plugin.serving.storage.store import Store

    with closing(Store(db, create=False)) as store:
        course_count = store.erase(student)
    if not course_count:
        raise ValueError(f"{store.name} has no record of {student!r}. Ids must match exactly.")
    print_result(
        f"Erased {student!r} from {course_count} course{'s' * (course_count > 1)}. "
        "Earlier exports and backups still hold the student's records."
    )
