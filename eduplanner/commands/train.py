"""`eduplanner train`: three DQN candidates, and their learning curve."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eduplanner.log_options import LogFiles, add_log_options
from eduplanner.options import ClassroomOption, ClusterOption, JobsOption, SeedOption
from eduplanner.output import (
    check_output_path,
    print_diagnostic,
    print_result,
    print_table,
    show_spinner,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from planner_plugin.data.dataset import Logs
    from policies import Network
    from policies.training import Progress, ProgressCallback


@add_log_options
def run_train(
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The directory for the DQNs and their learning curve."),
    ],
    logs: LogFiles | None = None,
    share: Annotated[
        float | None,
        typer.Option(help="The share of the log's students who train; all by default."),
    ] = None,
    minimize: Annotated[
        bool, typer.Option("--minimize", help="A lower outcome is better, as for an error rate.")
    ] = False,
    classroom: ClassroomOption = "default",
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    cluster: ClusterOption = None,
) -> None:
    """Train three DQNs on LOGS, or else in the simulator.

    On LOGS they aim at the best mean, a provable gain and the worst-off students. No estimate, here
    or in `fit` and `evaluate`, judges a network on the students who trained it.
    """
    if logs and classroom != "default":
        raise ValueError(
            "--classroom is for training in the simulator. Omit either --classroom or LOGS."
        )
    is_given = {"--share": share is not None, "--minimize": minimize, "--cluster": cluster}
    if not logs and (option := next(filter(is_given.get, is_given), None)):
        raise ValueError(f"{option} is for training on a log. Pass LOGS, or omit {option}.")
    if out.is_file():
        raise ValueError(f"--out must be a directory, but {out} is a file.")
    dataset = logs.read() if logs else None
    for note in dataset.notes if dataset else ():
        print_diagnostic(note)

    from planner_plugin.parallel import use_workers
    from planner_plugin.training import train_offline
    from policies.training import CANDIDATE_NAMES
    from policies.training.learning_curve import plot_learning_curve, write_learning_curve
    from simulations.training import train_online

    network_paths = {name: out / f"{name}.npz" for name in CANDIDATE_NAMES}
    csv_path, plot_path = out / "learning_curve.csv", out / "learning_curve.png"
    output_paths = [*network_paths.values(), csv_path, plot_path]
    for path in output_paths:
        check_output_path(path, logs.input_paths if logs else [classroom])

    curves: dict[str, list[Progress]] = defaultdict(list)
    if dataset is None:
        with track_progress(curves) as callback:
            networks = train_online(classroom, seed, callback=callback)
    else:
        with use_workers(jobs, cluster), show_spinner("Training three DQNs"):
            networks = train_offline(
                dataset,
                seed,
                share=1 if share is None else share,
                minimize=minimize,
                callback=lambda name, progress: curves[name].append(progress),
            )
    for name, network in networks.items():
        network.save(network_paths[name])
    write_learning_curve(curves, csv_path)
    plot_learning_curve(curves, plot_path)

    print_action_statistics(networks, curves[CANDIDATE_NAMES[0]][-1].states)
    if dataset is not None:
        print_result("")
        with use_workers(jobs, cluster):
            print_assessments(dataset, networks, minimize)
    print_result("", f"Wrote {', '.join(path.name for path in output_paths)} in {out}.")


def print_assessments(logs: "Logs", networks: Mapping[str, "Network"], minimize: bool) -> None:
    """Print each network's estimated value and gain on `logs`, with 95% confidence intervals."""
    from planner_plugin.training import OBJECTIVES, assess_candidates

    network = next(iter(networks.values()))
    held_out_count = len(logs) - len(network.trained_on)
    if (
        not network.folds
        and not logs.has_outcome[~logs.match_fingerprints(network.trained_on)].any()
    ):
        print_result("No held-out student has an outcome, so evaluate them on another log.")
        return
    with show_spinner("Estimating their values"):
        assessments = assess_candidates(logs, networks, minimize=minimize)
    rows = []
    for name, (value, gain) in assessments.items():
        cells = ["unsupported" if value is None else "{:.3g} ({:.3g} to {:.3g})".format(*value), ""]
        if name in OBJECTIVES and gain.gain is not None:
            cells[1] = f"{gain.gain:+.3g} ({gain.low:+.3g} to {gain.high:+.3g})"
        rows.append([name, OBJECTIVES.get(name, ""), *cells])
    gain_header = "Reduction from logged" if minimize else "Gain over logged"
    print_table(["Policy", "Trained for", "Value (95% interval)", gain_header], rows)
    print_result(
        "",
        f"{held_out_count:,} of the {len(logs):,} students trained none, and judge them."
        if held_out_count
        else f"Each of the {len(logs):,} students judges copies that were trained without them.",
    )


@contextmanager
def track_progress(curves: Mapping[str, list["Progress"]]) -> Iterator["ProgressCallback"]:
    """Report training progress on stderr: a bar on a terminal, and one line per finished DQN.

    Args:
        curves: Receives each round's progress, in the list under the DQN's name.

    Yields:
        The callback to pass to the trainer.
    """
    import rich.progress
    from rich.console import Console

    from policies.training import CANDIDATE_NAMES, ROUND_COUNT

    console = Console(stderr=True)
    with rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal
    ) as progress_bar:
        task = progress_bar.add_task("Training", total=len(CANDIDATE_NAMES) * ROUND_COUNT)

        def record_progress(name: str, progress: "Progress") -> None:
            curves[name].append(progress)
            progress_bar.update(task, advance=1, description=f"Training {name}")
            if len(curves[name]) == ROUND_COUNT:
                print_diagnostic(
                    f"Trained {name} on {progress.students:,} students: "
                    f"{progress.gradient_steps:,} gradient steps, loss {progress.loss:.3f}."
                )

        yield record_progress


def print_action_statistics(networks: Mapping[str, "Network"], states: "NDArray") -> None:
    """Print each network's action frequencies and pairwise mean total variation distances.

    Args:
        networks: The trained DQNs by name.
        states: The observations to evaluate them on, shape (states, features).
    """
    probabilities = {name: network(states) for name, network in networks.items()}
    rows = []
    for name, action_probabilities in probabilities.items():
        disagreement_rates = [
            abs(action_probabilities - other).sum(axis=1).mean() / 2
            for other in probabilities.values()
        ]
        rows.append(
            [
                name,
                *(
                    f"{fraction:.0%}"
                    for fraction in [*action_probabilities.mean(axis=0), *disagreement_rates]
                ),
            ]
        )
    actions = next(iter(networks.values())).actions
    print_table(["Policy", *actions, *(f"Unlike {name}" for name in networks)], rows)
