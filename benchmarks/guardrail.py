"""The guardrail's false alarm rate, and the students that it needs to stop a harmful policy.

Outcomes are resampled from the simulator's NLG under the expert, and shifted in the plan's arm.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray
from statsmodels.stats.power import TTestIndPower

from benchmarks.harness import Comparison
from eduplanner.output import print_result, print_table
from planner_plugin.serving.guardrail import find_harmful_policies
from planner_plugin.serving.monitoring import Trial
from planner_plugin.serving.pauses import Pauses
from simulations.semester import simulate

HARM = 0.2
DROPOUT_RATE = 0.1
SEMESTER_COUNT = 200
LOOK_SIZES = np.unique(np.geomspace(20, 1000, 30).astype(int))
STUDENT_FIELDS = (
    *("subgroups", "policies", "propensities", "clusters"),
    *("start_times", "returns", "dropouts"),
)


def simulate_trial(
    outcomes: NDArray, harm: float, holdback: float, subgroup_count: int, rng: np.random.Generator
) -> Trial:
    """Simulate one semester in which every subgroup's policy costs `harm`."""
    size = LOOK_SIZES[-1]
    subgroups = [SimpleNamespace(name=str(index), policy="new") for index in range(subgroup_count)]
    findings = SimpleNamespace(subgroups=subgroups, minimize=False)
    is_held_back, is_dropout = rng.random(size) < holdback, rng.random(size) < DROPOUT_RATE
    return Trial(
        plan=SimpleNamespace(baseline="expert", findings=findings),
        subgroups=rng.integers(subgroup_count, size=size).astype(str),
        policies=np.where(is_held_back, "expert", "new"),
        propensities=np.where(is_held_back, holdback, 1 - holdback),
        clusters=np.arange(size),
        start_times=np.full(size, "1"),
        returns=np.where(is_dropout, np.nan, rng.choice(outcomes, size) - harm * ~is_held_back),
        dropouts=is_dropout.astype(float),
    )


def find_stopping_size(trial: Trial) -> float:
    """Return the enrollment at the first look that pauses a policy, or infinity."""
    for size in LOOK_SIZES:
        prefix = replace(trial, **{name: getattr(trial, name)[:size] for name in STUDENT_FIELDS})
        if find_harmful_policies(prefix, Pauses()):
            return size
    return np.inf


def run_benchmark() -> list[Comparison]:
    """Print one row for each design, beside a one-sided t-test at 5% with 80% power."""
    outcomes, rng, rows = simulate(2000, seed=0).returns(), np.random.default_rng(0), []
    for holdback, subgroup_count in [(0.5, 1), (0.2, 1), (0.2, 3)]:
        null_sizes, harm_sizes = (
            [
                find_stopping_size(simulate_trial(outcomes, harm, holdback, subgroup_count, rng))
                for _ in range(SEMESTER_COUNT)
            ]
            for harm in (0, HARM)
        )
        holdback_size = TTestIndPower().solve_power(
            HARM / outcomes.std(),
            alpha=0.05,
            power=0.8,
            ratio=1 / holdback - 1,
            alternative="larger",
        )
        sizes = [
            *np.percentile(harm_sizes, [50, 80]),
            holdback_size / holdback / (1 - DROPOUT_RATE),
        ]
        false_alarm_rate = f"{np.isfinite(null_sizes).mean():.1%}"
        rows.append([holdback, subgroup_count, false_alarm_rate, *(f"{n:.0f}" for n in sizes)])
    print_result(f"The standard deviation of NLG is {outcomes.std():.2f}.")
    print_table(["Holdback", "Subgroups", "False alarms", "Median", "80%", "Fixed horizon"], rows)
    return []
