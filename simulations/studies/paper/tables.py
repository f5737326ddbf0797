"""The study's results over all its histories, as the paper's tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simulations.studies.paper.experiment import BEST_BY_TYPE, BEST_SINGLE
from simulations.studies.paper.planted import CLUSTER_SIZES, SEPARATIONS
from simulations.studies.results import Mean, Table

Runs = Sequence[dict[str, Any]]
Recoveries = Mapping[tuple, list[float]]  # `compute_min_precision_recall` by its arguments.

WITH_EQ_3, WITH_FQE = "Algorithm 1 with Eq. 3", "Algorithm 1 with FQE"
PAPER_TAXONOMY = {"system-static": "18%", "student-centric": "48%", "interaction-driven": "34%"}
TABLE_3_METHODS = ("Expert", "FQE", WITH_EQ_3, WITH_FQE, "auto", BEST_SINGLE, BEST_BY_TYPE)


def gather_values(runs: Runs, *path: str) -> np.ndarray:
    """Return (histories,), the value at the key `path` in each run, NaN where missing."""
    values: list[Any] = list(runs)
    for key in path:
        values = [None if value is None else value.get(key) for value in values]
    return np.array(values, float)


def compute_mean(runs: Runs, *path: str) -> Mean:
    """Return the mean and standard error over `runs` of the value at the key `path`."""
    return Mean.from_values(gather_values(runs, *path))


def get_type_names(runs: Runs) -> list[str]:
    """Return the names of the student types in `runs`."""
    return list(runs[0]["methods"]["Expert"]["true_by_type"])


def build_claims_table(runs: Runs) -> Table:
    """Tabulate each claim as a difference, paired by history, that is positive if it holds."""

    def compute_difference(first: str, second: str, *path: str) -> np.ndarray:
        path = path or ("true",)
        return gather_values(runs, "methods", first, *path) - gather_values(
            runs, "methods", second, *path
        )

    def compute_type_difference(name: str) -> np.ndarray:
        return compute_difference(WITH_FQE, "FQE", "true_by_type", name)

    problem_counts = np.array(list(runs[0]["sweep"]), float)
    errors = np.array(
        [gather_values(runs, "sweep", count, "FQE", "error") for count in runs[0]["sweep"]]
    )
    centered = problem_counts - problem_counts.mean()
    error_decrease = (
        -np.ptp(problem_counts) * centered @ errors / (centered @ centered)
    )  # Least-squares fit.
    differences = [
        (
            "Algorithm 1, with Eq. 3, beats the expert",
            "yes",
            compute_difference(WITH_EQ_3, "Expert"),
        ),
        (
            "With FQE in place of Eq. 3, it beats the expert",
            "not tried",
            compute_difference(WITH_FQE, "Expert"),
        ),
        ("It beats FQE's one policy for all", "yes", compute_difference(WITH_FQE, "FQE")),
        *(
            (
                f"It does so for the type {name}",
                "for the two small types",
                compute_type_difference(name),
            )
            for name in get_type_names(runs)
        ),
        (
            "Distilling the features helps",
            "yes",
            compute_difference(WITH_FQE, f"{WITH_FQE}, all features"),
        ),
        (
            "Augmentation helps",
            "less error",
            compute_difference(WITH_FQE, f"{WITH_FQE}, no augmentation"),
        ),
        (
            "Choosing by subgroup helps",
            "yes",
            compute_difference(WITH_FQE, f"{WITH_FQE}, one for all"),
        ),
        (
            "Its estimate has less error than FQE's",
            "yes",
            compute_difference("FQE", WITH_FQE, "true_error"),
        ),
        *(
            (f"{name}'s choice beats the expert", "yes", compute_difference(name, "Expert"))
            for name in ("WIS", "PDIS", "FQE", "Neural FQE", "WDR", "MAGIC")
        ),
        (
            "DualDICE's choice beats the expert",
            "it ties them all",
            compute_difference("DualDICE", "Expert"),
        ),
        (
            "FQE's choice trails the best for each type",
            "yes",
            compute_difference(BEST_BY_TYPE, "FQE"),
        ),
        ("RRS lowers FQE's error", "yes", compute_difference("FQE", "FQE RRS", "true_error")),
        ("AugRRS lowers FQE's error", "yes", compute_difference("FQE", "FQE AugRRS", "true_error")),
        ("AugRRS improves FQE's choice", "no", compute_difference("FQE AugRRS", "FQE")),
        ("Clustering on more problems lowers AugRRS's error", "yes", error_decrease),
        ("`auto` beats Algorithm 1 with FQE", "not tried", compute_difference("auto", WITH_FQE)),
    ]
    rows = [
        (*texts, Mean.from_values(values).verdict, Mean.from_values(values))
        for *texts, values in differences
    ]
    headers = ("Statement", "The paper", "This study", "Difference in true NLG, or in error")
    return Table("Claims", headers, rows)


def build_taxonomy_table(runs: Runs) -> Table:
    """Tabulate the feature count of each category (the paper's Table 1)."""
    counts = runs[0]["taxonomy"]
    rows = [
        (
            kind,
            f"{counts.get(kind, 0)} ({counts.get(kind, 0) / sum(counts.values()):.0%})",
            paper_percentage,
        )
        for kind, paper_percentage in PAPER_TAXONOMY.items()
    ]
    return Table("Table 1: the feature taxonomy", ("Kind", "Features", "In the paper"), rows)


def build_subgroups_table(runs: Runs) -> Table:
    """Tabulate the agreement of TICC's subgroups with the latent student types."""
    settings = runs[0]["ticc"]
    metrics = {
        "Clusters": ("clusters",),
        "Adjusted Rand index against the types": ("rand_index",),
        **{
            f"{measure.capitalize()} of the type {name}": ("recovery", name, measure)
            for name in get_type_names(runs)
            for measure in ("recall", "precision")
        },
        "Chi-squared p of policies by subgroup in the semester": ("balance",),
    }
    rows = [
        (measure, *(compute_mean(runs, "ticc", setting, *path) for setting in settings))
        for measure, path in metrics.items()
    ]
    return Table("TICC's subgroups, on new students", ("Measure", *settings), rows)


def build_methods_table(runs: Runs) -> Table:
    """Tabulate each method's NLG and estimation error (the paper's Figure 3 and Table 2)."""
    columns = {
        "true": "True NLG",
        "observed": "NLG of matching students",
        "true_error": "Estimate's distance from true",
        "observed_error": "From matching",
    }
    rows = [
        (name, *(compute_mean(runs, "methods", name, column) for column in columns))
        for name in runs[0]["methods"]
    ]
    return Table("Figure 3 and Table 2: every method", ("Method", *columns.values()), rows)


def build_type_table(runs: Runs, key: str, title: str) -> Table:
    """Tabulate the metric `key`, labeled `title`, by student type (the paper's Table 3)."""
    paths = {"All": (key,)} | {name: (f"{key}_by_type", name) for name in get_type_names(runs)}
    rows = [
        (name, *(compute_mean(runs, "methods", name, *p) for p in paths.values()))
        for name in TABLE_3_METHODS
    ]
    return Table(f"Table 3: {title}, by type of student", ("Method", *paths), rows)


def build_sweep_table(runs: Runs, key: str, title: str) -> Table:
    """Tabulate the metric `key`, labeled `title`, by problem count (the paper's Figure 4)."""
    estimators = list(next(iter(runs[0]["sweep"].values())))
    rows = [
        (count, *(compute_mean(runs, "sweep", count, name, key) for name in estimators))
        for count in runs[0]["sweep"]
    ]
    return Table(f"Figure 4: {title}, by problems clustered on", ("Problems", *estimators), rows)


def build_vae_table(runs: Runs) -> Table:
    """Tabulate the fidelity metrics of synthetic and real episodes."""
    samples = runs[0]["vae"]
    rows = [
        (measure, *(compute_mean(runs, "vae", sample, measure) for sample in samples))
        for measure in samples["Synthetic"]
    ]
    return Table("The VAE's episodes beside real ones", ("Measure", *samples), rows)


def build_planted_table(recoveries: Recoveries) -> Table:
    """Tabulate how often TICC recovers each planted cluster, by separation."""
    rows = []
    for separation in SEPARATIONS:
        scores = np.array([values for key, values in recoveries.items() if key[:2] == separation])
        counts = (f"{count} of {len(scores)}" for count in (scores >= 0.8).sum(axis=0))
        rows.append((*map(str, separation), *counts))
    title = "Planted clusters that TICC finds with recall and precision of 0.8, by size"
    return Table(
        title, ("Distance of means", "Strength of own links", *map(str, CLUSTER_SIZES)), rows
    )


def build_tables(runs: Runs, recoveries: Recoveries) -> dict[str, Table]:
    """Build all tables of the study.

    Args:
        runs: The result of `run_experiment` for each history.
        recoveries: Results of `compute_min_precision_recall`, by its arguments.

    Returns:
        Tables by their key in `results.json`.
    """
    return {
        "claims": build_claims_table(runs),
        "true_by_type": build_type_table(runs, "true", "true NLG"),
        "subgroups": build_subgroups_table(runs),
        "planted": build_planted_table(recoveries),
        "vae": build_vae_table(runs),
        "taxonomy": build_taxonomy_table(runs),
        "methods": build_methods_table(runs),
        "observed_by_type": build_type_table(runs, "observed", "NLG of matching students"),
        "sweep_error": build_sweep_table(runs, "error", "AugRRS's mean absolute error"),
        "sweep_choice": build_sweep_table(runs, "true", "true NLG of AugRRS's choice"),
    }
