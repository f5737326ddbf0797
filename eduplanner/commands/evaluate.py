"""`eduplanner evaluate`."""

from typing import Annotated

import typer

from eduplanner.log_options import LogFiles, add_log_options
from eduplanner.options import GammaOption, JsonOption, PolicyOption, SeedOption
from eduplanner.output import print_json, print_result, print_table, show_spinner

EstimatorsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--estimator",
        metavar="NAME",
        help="auto (the default), is, wis, pdis, wpdis, dr, wdr, magic, fqe, fqe-neural or "
        "dualdice; repeat for more.",
    ),
]


@add_log_options
def run_evaluate(
    logs: LogFiles,
    policy: PolicyOption = None,
    estimator: EstimatorsOption = None,
    gamma: GammaOption = 1.0,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Estimate what each policy would have earned."""
    from planner_plugin import evaluation

    estimators = evaluation.resolve_estimators(estimator or evaluation.AUTO)
    policies = logs.load_policies(policy)
    with show_spinner("Reading the logs"):
        dataset = logs.read(policies)
    with show_spinner("Estimating"):
        result = evaluation.evaluate(dataset, policies, estimators, gamma=gamma, seed=seed)
    if as_json:
        print_json({"estimates": result.rows(), "students": result.students, "notes": result.notes})
        return
    print_table(
        ["Policy", "Estimator", "Value", "95% low", "95% high", "Supported", "Diagnostic"],
        [
            [
                name,
                label,
                *(
                    None if value is None else f"{value:#.4g}"
                    for value in (estimate.value, estimate.low, estimate.high)
                ),
                "yes" if estimate.supported else "no",
                estimate.diagnostic,
            ]
            for label, estimates in result.estimates.items()
            for name, estimate in estimates.items()
        ],
    )
    if result.notes:
        print_result("", "Notes", *(f"- {note}" for note in result.notes))
