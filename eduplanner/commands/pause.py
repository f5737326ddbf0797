"""`eduplanner pause`: put everyone, one policy or one student on the baseline."""

from contextlib import closing

from eduplanner.options import DbOption, PolicyNameOption, StudentOption
from eduplanner.output import print_result


def run_pause(
    db: DbOption = "eduplanner.db", policy: PolicyNameOption = None, student: StudentOption = None
) -> None:
    """Let the baseline take over, on every instance and in mid-course too."""
    from planner_plugin.serving.pauses import format_target, set_paused
    from planner_plugin.serving.storage.store import Store

    with closing(Store(db, create=False)) as store:
        control = set_paused(store, True, policy, student)
        is_unknown_student = student is not None and not store.has_student(student)
    print_result(f"Paused {format_target(control)}. The baseline takes over within two seconds.")
    if is_unknown_student:
        print_result("No student with this id has enrolled yet. Ids must match exactly.")
