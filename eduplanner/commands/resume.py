"""`eduplanner resume`: undo a pause."""

from contextlib import closing

from eduplanner.options import DbOption, PolicyNameOption, StudentOption
from eduplanner.output import print_result


def run_resume(
    db: DbOption = "eduplanner.db", policy: PolicyNameOption = None, student: StudentOption = None
) -> None:
    """Undo the pause that had the same options."""
    from planner_plugin.serving.pauses import Pauses, format_target, set_paused
    from planner_plugin.serving.storage.store import Store

    with closing(Store(db, create=False)) as store:
        control = set_paused(store, False, policy, student)
        remaining = Pauses(store.list_controls()).active
    print_result(
        f"Resumed {format_target(control)}.",
        *(f"Still paused: {format_target(pause)}." for pause in remaining),
    )
