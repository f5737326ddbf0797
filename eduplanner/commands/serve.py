"""`eduplanner serve`: a plan over HTTP."""

import gc
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from eduplanner.options import (
    DbOption,
    DropoutDaysOption,
    PlanArgument,
    PolicyOption,
    SeedOption,
    load_policies,
)
from eduplanner.output import print_diagnostic

if TYPE_CHECKING:
    from planner_plugin.serving.tutor import Tutor


def run_serve(
    plan: PlanArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    db: DbOption = "eduplanner.db",
    policy: PolicyOption = None,
    explore: Annotated[
        float, typer.Option(metavar="RATE", help="Share of students who get a random candidate.")
    ] = 0.0,
    holdback: Annotated[
        float, typer.Option(metavar="RATE", help="Share of students kept on the baseline.")
    ] = 0.0,
    dropout_days: DropoutDaysOption = 14.0,
    semester: Annotated[
        str | None, typer.Option(help="Name of the cohort. A new name starts new episodes.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(envvar="EDUPLANNER_TOKEN", help="The secret that clients must send."),
    ] = None,
    origin: Annotated[
        list[str] | None, typer.Option(help="A site whose pages may call; repeat for more.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Serve a plan to a live tutor over HTTP."""
    from planner_plugin.plan import Plan
    from planner_plugin.serving.http.app import create_app
    from planner_plugin.serving.http.auth import check_access
    from planner_plugin.serving.http.server import create_server, format_url, open_socket
    from planner_plugin.serving.tutor import Tutor

    check_access(host, token, origin or ())
    policies, candidate_names = load_policies(policy), Plan.load(plan).candidates
    loaded_plan = Plan.load(
        plan, {name: policies.pop(name) for name in candidate_names if name in policies}
    )
    with (
        open_socket(host, port) as listener,
        Tutor(
            loaded_plan,
            db,
            explore=explore,
            holdback=holdback,
            dropout_days=dropout_days,
            semester=semester,
            retired=policies.values(),
            seed=seed,
        ) as tutor,
    ):
        app = create_app(tutor, token=token, origins=origin or ())
        print_diagnostic(*list_warnings(tutor))
        print_diagnostic(
            f"Serving at {format_url(listener)} "
            f"(plan {loaded_plan.sha256[:12]}, {tutor.store.name})"
        )
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        gc.freeze()  # Otherwise each full collection scans library objects and delays requests.
        create_server(app).run([listener])


def list_warnings(tutor: "Tutor") -> list[str]:
    """List the warnings to print at startup.

    Args:
        tutor: The service to describe.

    Returns:
        The effect of randomization, the pauses, and each policy that the service cannot run.
    """
    from planner_plugin.serving.pauses import format_target

    exploration_rate, holdback_rate = (
        tutor.randomizer.exploration_rate,
        tutor.randomizer.holdback_rate,
    )
    approved, lines = tutor.randomizer.approved_policies, []
    if holdback_rate:
        lines.append(
            f"{holdback_rate:.1%} of students are kept on {tutor.plan.baseline} at random."
        )
    if exploration_rate:
        fraction = (1 - holdback_rate) * exploration_rate
        lines.append(f"{fraction:.1%} of students get one of {', '.join(approved)} at random.")
    if not lines:
        lines.append(
            "No student is randomized, so the guardrail is off and `review` cannot tell whether "
            "the plan helped. --holdback 0.2 would allow both. With --explore 0.2, the next `fit` "
            "also learns about the other candidates."
        )
    for pause in tutor.pause_cache.get_pauses().active:
        if pause.scope != "student":  # A log holds no student's id.
            lines.append(f"Paused: {format_target(pause)}. {pause.reason}")
    for name in approved if exploration_rate else tutor.plan.selected_policies:
        candidate = tutor.plan.candidates[name]
        if not candidate.is_runnable:
            hint = f", or add --policy {name}=SPEC" if candidate.kind == "function" else ""
            lines.append(f"{name} cannot be run here: have the tutor report its own actions{hint}.")
    return lines + [
        f"Students of an earlier plan still need its function {name}, and cannot get actions "
        "without it. Pass it under an unused name, as in --policy previous=FILE.py:NAME."
        for name in tutor.list_missing_functions()
    ]
