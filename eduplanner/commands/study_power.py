"""`eduplanner study power`: the sample size required to detect a gain."""

import json
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from eduplanner.options import ClassroomOption, JsonOption, SeedOption
from eduplanner.output import check_output_path, print_json, print_result, print_table, show_spinner

SIMULATED_STUDENT_COUNT = 2000  # Sample size for the empirical outcome distribution.
# Pairs of an exploration rate and a holdback rate.
DEFAULT_RATES = [(0.1, 0.0), (0.2, 0.0), (0.5, 0.0), (1.0, 0.0), (0.0, 0.1), (0.0, 0.2)]


def run_study_power(
    gain: Annotated[float, typer.Option(help="The gain per student to be shown.")] = 0.1,
    spread: Annotated[
        float | None,
        typer.Option(help="Standard deviation of your outcome. By default, the classroom's."),
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(help="Gives the candidates and who is moved. By default 4, and everyone."),
    ] = None,
    explore: Annotated[
        list[float] | None,
        typer.Option(metavar="RATE", help="Repeat for more. By default 0.1, 0.2, 0.5 and 1."),
    ] = None,
    holdback: Annotated[
        list[float] | None,
        typer.Option(metavar="RATE", help="Repeat for more. By default 0.1 and 0.2."),
    ] = None,
    cluster_size: Annotated[
        int, typer.Option(help="Students who share one random draw, such as a class.")
    ] = 1,
    icc: Annotated[
        float | None,
        typer.Option(help="Intraclass correlation of the outcome. Required with --cluster-size."),
    ] = None,
    dropout: Annotated[float, typer.Option(help="Share of students without an outcome.")] = 0.0,
    power: Annotated[float, typer.Option(help="The target chance of showing the gain.")] = 0.8,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write power.json here.")] = None,
    classroom: ClassroomOption = "default",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Say how many students it takes to show a gain."""
    from planner_plugin.plan import Plan
    from policies.io.atomic import write_atomically
    from simulations.semester import simulate
    from simulations.studies.power import Trial, run_power_study

    if out:
        check_output_path(out / "power.json", [classroom, *([plan] if plan else [])])
    if (cluster_size > 1) != (icc is not None):
        raise ValueError(
            "Pass --cluster-size above 1 and --icc together, such as --cluster-size 25 --icc 0.15."
        )
    rates = (
        list(product(explore or [0.0], holdback or [0.0])) if explore or holdback else DEFAULT_RATES
    )
    logs = simulate(SIMULATED_STUDENT_COUNT, classroom=classroom, seed=seed)
    outcomes = logs.returns()[logs.weights > 0]
    outcome_std = float(outcomes.std()) if spread is None else spread
    trial = Trial(gain, outcome_std, dropout=dropout, cluster_size=cluster_size, icc=icc or 0.0)
    if plan:
        trial = trial.with_plan(Plan.load(plan))
    with show_spinner("Simulating semesters"):
        designs = run_power_study(trial, rates, outcomes, target_power=power, seed=seed)

    result = asdict(trial) | {
        "power": power,
        "designs": [design.model_dump() for design in designs],
    }
    if out:
        with write_atomically(out / "power.json") as temporary_path:
            temporary_path.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
    if as_json:
        print_json(result)
        return
    std_note = " (simulated; give yours with --spread)" if spread is None else ""
    print_result(
        f"Students needed to show a gain of {gain:g} with a chance of {power:.0%}.",
        f"The outcome's spread is {trial.spread:.3g}{std_note}.",
        f"There are {trial.candidates} candidates, the plan moves {trial.moved:.0%} of students "
        f"off the baseline, and {dropout:.0%} leave.",
        *(
            [f"Clusters of {cluster_size} share a draw, with an intraclass correlation of {icc:g}."]
            if cluster_size > 1
            else []
        ),
        "",
    )
    print_table(
        ["Design", "Students", "Held on the baseline", "Simulated power"],
        [
            (
                design.design,
                f"{design.students:,}"
                + (f" in {design.clusters:,} clusters" if design.clusters else ""),
                f"{design.on_baseline:.1%}",
                None if design.simulated_power is None else f"{design.simulated_power:.0%}",
            )
            for design in designs
        ],
    )
