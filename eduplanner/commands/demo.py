"""`eduplanner demo`: the end-to-end workflow in the simulator."""

from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import SeedOption
from eduplanner.output import print_result, print_table, show_spinner


def run_demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("demo"),
    seed: SeedOption = 0,
) -> None:
    """Run the main job from end to end on a simulated tutor.

    Chooses among three DQNs, each trained on a different earlier cohort. Then teaches the next
    semester with a share held back on the expert, and reviews it.
    """
    import numpy as np

    from planner_plugin.report.summary import format_recommendation
    from planner_plugin.review.summary import format_verdict
    from simulations.demo import COHORT_TYPES, HOLDBACK_RATE, run_demo

    result = run_demo(out, seed, stage=show_spinner)
    truth, best_single = result.truth, result.truth.best_single
    outcomes = (truth.values["expert"], truth.values[best_single], result.planned)
    type_masks = {name: truth.types == name for name in np.unique(truth.types)}
    type_masks["all"] = np.ones(len(truth.types), dtype=bool)

    print_result("Three DQNs are approved. Each was trained on a different earlier cohort:", "")
    print_table(
        ("policy", "students of its cohort"),
        ((name, " and ".join(type_names)) for name, type_names in COHORT_TYPES.items()),
    )
    print_result("", *format_recommendation(result.plan.findings))
    print_result("", "The rule, on what the tutor saw in the pre-test:", "")
    print_result(*result.plan.format_rule().splitlines())
    print_result("", f"Review of the next semester, with {HOLDBACK_RATE:.0%} held back:", "")
    print_result(*format_verdict(result.review), "")
    print_result(
        "True mean NLG of the next semester's simulated students, by their hidden type:", ""
    )
    print_table(
        ("type", "students", "expert", f"best single ({best_single})", "plan"),
        (
            (name, mask.sum(), *(f"{values[mask].mean():+.3f}" for values in outcomes))
            for name, mask in type_masks.items()
        ),
    )
    print_result(
        "",
        f"Open {out / 'report.html'} and {out / 'review.html'}. Beside them are plan.zip, the DQNs "
        "and the logs.",
    )
