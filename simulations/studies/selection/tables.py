"""The study's scores as tables and regret curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.figure import Figure

from simulations.studies.results import Mean, Table
from simulations.studies.selection.histories import Scores
from simulations.studies.selection.scoring import Metrics
from simulations.studies.selection.suites import NLG, Suite

SuiteScores = dict[int, dict[str, list[Scores]]]  # By student count, then by scenario.

STRESS_CLASSROOM = "interacting"  # It tests the intervals, and is excluded from mean regret.
INTERVAL_KINDS = {
    "plan": "Plan",
    "subgroups": "Changed subgroups",
    "rejected": "Rejected candidates",
}
RATES = {
    "claimed": "Claims a gain",
    "false_claim": "Any false claim",
    "personalized": "Personalises",
}
MEANS = {"half_width": "Half-width", "width_ratio": "Width / AIPW's", "seconds": "CPU seconds"}
INTERVAL_HEADERS = (*INTERVAL_KINDS.values(), *RATES.values(), *MEANS.values())


@dataclass(frozen=True)
class Proportion:
    """`count` events out of `total`. The field names are keys of results.json."""

    count: int
    total: int

    def __str__(self) -> str:
        if not self.total:
            return "none"
        return f"{self.count / self.total:.0%} ({self.count}/{self.total})"


def build_tables(suite: Suite, scores: SuiteScores) -> Iterator[Table]:
    """Yield the tables of regret, of harm (if the unit is NLG) and of intervals."""
    yield _build_method_table(f"Regret in {suite.unit}", "regret", suite, scores)
    if suite.unit == NLG:
        yield _build_method_table("Share of types left worse off", "harmed", suite, scores)
    rows = []
    for student_count, by_scenario in scores.items():
        groups = dict(by_scenario)
        if len(groups) > 1:
            groups["All"] = [history for group in groups.values() for history in group]
        rows += [
            (name, f"{student_count:,}", *summarize_intervals([item["auto"] for item in group]))
            for name, group in groups.items()
        ]
    title = f"Coverage and claims of auto, {suite.description}"
    yield Table(title, ("Scenario", "Students", *INTERVAL_HEADERS), rows)


def summarize_intervals(histories: Sequence[Metrics]) -> list[Proportion | Mean]:
    """Pool the planner's metrics over `histories`, in the order of `INTERVAL_HEADERS`."""

    def sum_metric(name: str) -> int:
        return int(sum(metrics[name] for metrics in histories))

    return [
        *(
            Proportion(sum_metric(f"{kind}_covered"), sum_metric(f"{kind}_intervals"))
            for kind in INTERVAL_KINDS
        ),
        *(Proportion(sum_metric(name), len(histories)) for name in RATES),
        *(Mean.from_values([metrics[name] for metrics in histories]) for name in MEANS),
    ]


def plot_regret(results: Sequence[tuple[Suite, SuiteScores]]) -> Figure:
    """Plot mean regret against the number of past students, with one panel per suite."""
    figure = Figure(figsize=(6.4, 3 * len(results)), layout="constrained")
    for row, (suite, scores) in enumerate(results, 1):
        axes = figure.add_subplot(len(results), 1, row)
        sizes = sorted(scores)
        for method, marker in zip(_get_methods(scores), "os^vD", strict=False):
            means = [_average_metric(suite, scores[size], method, "regret") for size in sizes]
            values, errors = np.array([(mean.value, mean.error) for mean in means], float).T
            axes.errorbar(sizes, values, errors, marker=marker, capsize=2, label=method)
        axes.set(xscale="log", xlabel="Past students (simulated)", ylabel=suite.unit)
        axes.set_ylim(0, max(axes.get_ylim()[1], 0.01))  # With no effect, regret is rounding error.
        axes.set_title(f"Regret {suite.description}")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
        axes.legend(frameon=False)
    return figure


def _build_method_table(title: str, metric: str, suite: Suite, scores: SuiteScores) -> Table:
    """Tabulate `metric` with one column per method, and one row per scenario and size."""
    methods, rows = _get_methods(scores), []
    for student_count, by_scenario in scores.items():
        groups = {name: {name: histories} for name, histories in by_scenario.items()}
        if len(groups) > 1:
            label = f"Mean, without {STRESS_CLASSROOM}" if STRESS_CLASSROOM in groups else "Mean"
            groups[label] = by_scenario
        rows += [
            (
                name,
                f"{student_count:,}",
                *(_average_metric(suite, group, m, metric) for m in methods),
            )
            for name, group in groups.items()
        ]
    return Table(f"{title}, {suite.description}", ("Scenario", "Students", *methods), rows)


def _get_methods(scores: SuiteScores) -> list[str]:
    by_scenario = next(iter(scores.values()))
    return list(next(iter(by_scenario.values()))[0])


def _average_metric(
    suite: Suite, by_scenario: Mapping[str, list[Scores]], method: str, metric: str
) -> Mean:
    """Average over scenarios and histories. With trained candidates, errors are over batches."""
    names = [name for name in by_scenario if name != STRESS_CLASSROOM] or list(by_scenario)
    values = np.mean([[item[method][metric] for item in by_scenario[n]] for n in names], axis=0)
    mean = replace(Mean.from_values(values), digits=4 if suite.unit == NLG else 2)
    if not suite.has_trained_candidates or len(values) <= suite.batch_size:
        return mean
    batches = np.split(values, range(suite.batch_size, len(values), suite.batch_size))
    return replace(mean, error=Mean.from_values([batch.mean() for batch in batches]).error)
