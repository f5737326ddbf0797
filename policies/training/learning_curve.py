"""The learning curve of a training run, as a CSV file and as a plot."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from policies.io.atomic import write_atomically
from policies.training.trainer import Progress

COLUMNS = ("gradient_steps", "students", "loss", "mean_return")
METRIC_LABELS = {"loss": "Training loss", "mean_return": "Mean return, exploration included"}
LINE_STYLES = ("o-", "s--", "^:")  # Distinguishable in grayscale.


def write_learning_curve(curves: Mapping[str, Sequence[Progress]], path: Path) -> None:
    """Write a CSV file with one row for each candidate and round.

    Args:
        curves: The progress after each round, by candidate name.
        path: The output file, which is replaced atomically.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["policy", *COLUMNS])
        for name, rounds in curves.items():
            writer.writerows(
                [name, *(getattr(progress, column) for column in COLUMNS)] for progress in rounds
            )


def plot_learning_curve(curves: Mapping[str, Sequence[Progress]], path: Path) -> None:
    """Plot the loss and, for online training, the mean return against gradient steps.

    Args:
        curves: The progress after each round, by name, of exactly three candidates.
        path: The output image, which is replaced atomically.
    """
    first_round = next(iter(curves.values()))[0]
    metrics = [metric for metric in METRIC_LABELS if getattr(first_round, metric) is not None]
    figure = Figure(figsize=(5 * len(metrics), 3.5), layout="constrained")
    for subplot_index, metric in enumerate(metrics, start=1):
        axes = figure.add_subplot(1, len(metrics), subplot_index)
        for (name, rounds), style in zip(curves.items(), LINE_STYLES, strict=True):
            values = [getattr(progress, metric) for progress in rounds]
            steps = [progress.gradient_steps for progress in rounds]
            axes.plot(steps, values, style, markersize=4, label=name)
        axes.set(xlabel="Gradient steps", ylabel=METRIC_LABELS[metric])
    axes.legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150)
