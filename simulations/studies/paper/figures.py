"""The counterparts of the paper's Figures 3 and 4."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from simulations.studies.paper.tables import Runs, compute_mean
from simulations.studies.results import Mean

BLUE, ORANGE = "#0072b2", "#e69f00"


def stack_means(means: Iterable[Mean]) -> np.ndarray:
    """Return a (2, means) array of values and standard errors, NaN where missing."""
    return np.array([(item.value, item.error) for item in means], float).T


def plot_figure_3(runs: Runs) -> Figure:
    """Plot each method's NLG over `runs`: the true value, and that of matching students."""
    names = list(runs[0]["methods"])
    positions = np.arange(len(names))
    figure = Figure((8, 9), layout="constrained")
    axes = figure.subplots()
    true_values, errors = stack_means(compute_mean(runs, "methods", name, "true") for name in names)
    axes.barh(positions, true_values, 0.7, xerr=errors, color=BLUE, label="Truth", tick_label=names)
    observed_values, errors = stack_means(
        compute_mean(runs, "methods", name, "observed") for name in names
    )
    axes.errorbar(
        observed_values, positions, xerr=errors, fmt="o", color=ORANGE, label="Matching students"
    )
    axes.set(xlabel="Simulated NLG, with standard errors", ylim=(len(names), -1))
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def plot_figure_4(runs: Runs) -> Figure:
    """Plot AugRRS's error over `runs` against the number of problems used for clustering."""
    sweep = runs[0]["sweep"]
    problem_counts = list(map(int, sweep))
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(next(iter(sweep.values())), "ov^sD", strict=True):
        values, errors = stack_means(
            compute_mean(runs, "sweep", count, name, "error") for count in sweep
        )
        label = f"{name} (no values)" if np.isnan(values).all() else name
        axes.errorbar(problem_counts, values, errors, marker=marker, capsize=2, label=label)
    axes.set(xlabel="Problems clustered on", ylabel="Mean absolute error, simulated NLG")
    axes.set(xticks=problem_counts, ylim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    return figure
