"""End-to-end demo: choose among three approved DQNs, teach a semester, and review it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from its_env import load_classroom
from planner_plugin import EduPlanner, Plan
from planner_plugin.logs import write_logs
from planner_plugin.report import write_report
from planner_plugin.review import Review, review
from planner_plugin.review.rendering import write_review_report
from planner_plugin.training import train_offline
from policies import Network, Policy, Uniform
from simulations.semester import select_policy_names, simulate
from simulations.truth import Truth, true_values

STUDENT_COUNT = 1148  # The paper's sample size, for each earlier cohort and the next semester.
HISTORY_STUDENT_COUNT = 3 * STUDENT_COUNT  # With fewer, the 2% of hint abusers are often missed.
HOLDBACK_RATE = 0.2
# The student types of the earlier cohort on which each DQN was trained.
COHORT_TYPES = {
    "dqn-1": ("independent", "steady"),
    "dqn-2": ("rushing",),
    "dqn-3": ("hint-abusing",),
}


@dataclass(frozen=True, eq=False)
class DemoResult:
    """A plan, and what it achieved in the next semester.

    Attributes:
        plan: Fitted on the historical logs only.
        review: Of the next semester, from its logs only.
        truth: NLG of each new student under every candidate.
        planned: (students,), NLG of each new student under the plan.
    """

    plan: Plan
    review: Review
    truth: Truth
    planned: NDArray


def train_on_cohort(type_names: tuple[str, ...], seed: int) -> Network:
    """Train the best-mean DQN on a simulated cohort of some of the default classroom's types."""
    classroom = load_classroom("default")
    types = {name: classroom.types[name] for name in type_names}
    logs = simulate(
        STUDENT_COUNT, classroom=classroom.model_copy(update={"types": types}), seed=seed
    )
    return train_offline(logs, seed, fold_count=0)["dqn-1"]


def run_demo(
    output_directory: Path,
    seed: int = 0,
    stage: Callable[[str], AbstractContextManager] = nullcontext,
) -> DemoResult:
    """Write the three DQNs, history.csv, plan.zip, report.html, next-semester.csv and review.html.

    Args:
        output_directory: Directory of those files.
        seed: Seed of the history. The next semester and the earlier cohorts use the next four.
        stage: Maps a stage's description to a context manager that displays its progress.

    Returns:
        The plan, its review and the ground truth of the next semester.
    """
    candidates: dict[str, Policy] = {"expert": Uniform()}
    with stage("Training three DQNs, each on a different earlier cohort"):
        for cohort_seed, (name, type_names) in enumerate(COHORT_TYPES.items(), start=seed + 2):
            candidates[name] = network = train_on_cohort(type_names, cohort_seed)
            network.save(output_directory / f"{name}.npz")

    with stage(f"Simulating {HISTORY_STUDENT_COUNT:,} past students under the expert"):
        history = simulate(HISTORY_STUDENT_COUNT, seed=seed)
        write_logs(history, output_directory / "history.csv")

    with stage("Fitting a plan on the history"):
        plan = EduPlanner(candidates, baseline="expert", seed=seed).fit(history)
        plan.save(output_directory / "plan.zip")
        write_report(plan, output_directory / "report.html")

    with stage(f"Teaching {STUDENT_COUNT:,} new students, and reviewing that semester"):
        next_semester = simulate(STUDENT_COUNT, plan=plan, holdback=HOLDBACK_RATE, seed=seed + 1)
        write_logs(next_semester, output_directory / "next-semester.csv")
        semester_review = review(plan, next_semester)
        write_review_report(semester_review, output_directory / "review.html")
        truth = true_values(candidates, students=STUDENT_COUNT, seed=seed + 1)
    policy_names = select_policy_names(plan, truth.initial_observations)
    return DemoResult(plan, semester_review, truth, truth.get_assigned_values(policy_names))
