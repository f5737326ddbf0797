"""The simulated tutor as a client of the service: a loop of serve, teach, export and refit.

Run `python -m simulations.closed_loop DIRECTORY`.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from its_env import ACTIONS, FEATURE_NAMES, PROBLEMS, Cohort
from planner_plugin.logs import read_logs, write_logs
from planner_plugin.planner import EduPlanner
from planner_plugin.review import Review, review
from planner_plugin.review.summary import format_interval
from planner_plugin.serving.export import export_logs
from planner_plugin.serving.http.app import FLAGS_PATH, create_app
from planner_plugin.serving.http.schemas import FLAG_KEY
from planner_plugin.serving.http.server import serve_in_background
from planner_plugin.serving.tutor import Tutor
from policies import Always, Policy, Uniform
from simulations.semester import enroll_cohort, select_policy_names, simulate
from simulations.truth import true_values

CANDIDATES: dict[str, Policy] = {"expert": Uniform(), **{name: Always(name) for name in ACTIONS}}


@dataclass(frozen=True)
class ClosedLoopSettings:
    """Settings of the closed-loop experiment.

    Attributes:
        history_student_count: Number of students logged under the expert before the first plan.
        student_count: Number of students per semester.
        semester_count: Number of semesters.
        exploration_rate: Probability that a student is assigned a random policy.
        classroom: A built-in classroom's name, or a TOML file.
        seed: Seed of the students, the fits and the exploration.
    """

    history_student_count: int = 300
    student_count: int = 400
    semester_count: int = 3
    exploration_rate: float = 0.2
    classroom: str = "default"
    seed: int = 0


@dataclass(frozen=True)
class SemesterResult:
    """Ground truth and estimates of one semester.

    Attributes:
        fitted_on: Number of students on whom the plan was fitted.
        expert: True mean NLG under the expert.
        served: True mean NLG under the served policies, including exploration.
        plan: True mean NLG under the plan without exploration.
        review: Estimates from the exported logs, which use no ground truth.
    """

    fitted_on: int
    expert: float
    served: float
    plan: float
    review: Review


def run_closed_loop(
    settings: ClosedLoopSettings, output_directory: Path
) -> Iterator[SemesterResult]:
    """Run each semester over HTTP, with a plan fitted on all earlier semesters.

    Args:
        settings: Settings of the experiment.
        output_directory: Receives the logs, the plans and the database.

    Yields:
        The result of each semester.

    Raises:
        ValueError: If `output_directory` already contains the logs or the database.
    """
    history_path, export_path = output_directory / "history.csv", output_directory / "export.csv"
    database_path = output_directory / "tutor.db"
    if existing := [path for path in (history_path, export_path, database_path) if path.exists()]:
        raise ValueError(f"{existing[0]} already exists. Pass a new output directory.")
    seeds = [
        settings.seed * (settings.semester_count + 1) + number
        for number in range(settings.semester_count + 1)
    ]
    history = simulate(settings.history_student_count, classroom=settings.classroom, seed=seeds[0])
    write_logs(history, history_path)
    for number, seed in enumerate(seeds[1:], start=1):
        logs = read_logs([history_path, export_path] if number > 1 else history_path)
        plan = EduPlanner(CANDIDATES, baseline="expert", seed=settings.seed).fit(logs)
        plan.save(output_directory / f"plan-{number}.zip")

        cohort = enroll_cohort(settings.student_count, settings.classroom, seed)
        name = f"semester-{number}"
        student_ids = [f"{name}-{index}" for index in range(settings.student_count)]
        with Tutor(
            plan,
            database_path,
            explore=settings.exploration_rate,
            semester=name,
            seed=settings.seed,
        ) as tutor:
            with serve_in_background(create_app(tutor)) as url:
                roll_out_over_http(cohort, student_ids, url)
            export_logs(tutor.store, export_path)

        truth = true_values(
            {name: plan.candidates[name] for name in plan.selected_policies},
            classroom=settings.classroom,
            students=settings.student_count,
            seed=seed,
        )
        policy_names = select_policy_names(plan, truth.initial_observations)
        yield SemesterResult(
            fitted_on=len(logs),
            expert=float(truth.values["expert"].mean()),
            served=float(cohort.compute_expected_gain().mean()),
            plan=float(truth.get_assigned_values(policy_names).mean()),
            review=review(plan, read_logs(export_path, assignments_only=True)),
        )


def roll_out_over_http(cohort: Cohort, student_ids: list[str], url: str) -> None:
    """Advance a cohort to the end of the course, sending the service only observable data.

    Args:
        cohort: Modified in place.
        student_ids: One identifier per student.
        url: Base URL of the service.
    """
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:

        def post_json(path: str, **body: object) -> dict[str, Any]:
            connection.request("POST", path, json.dumps(body).encode())
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"POST {path} returned {response.status}: {response.read().decode()}")
            return json.load(response)

        observations = label_features(cohort.observe())
        for student, observation in zip(student_ids, observations, strict=True):
            post_json(f"{FLAGS_PATH}/{FLAG_KEY}", context={"targetingKey": student, **observation})
        for step in range(len(PROBLEMS)):
            observations = label_features(cohort.observe())
            responses = [
                post_json("/v1/actions", student=student, step=step, observation=observation)
                for student, observation in zip(student_ids, observations, strict=True)
            ]
            actions = [ACTIONS.index(response["action"]) for response in responses]
            rewards = cohort.teach(actions)
        for student, reward in zip(student_ids, rewards.tolist(), strict=True):
            post_json("/v1/outcomes", student=student, reward=reward)


def label_features(observations: NDArray) -> list[dict[str, float]]:
    """Convert (students, features) observations to one dictionary by feature name per student."""
    return [dict(zip(FEATURE_NAMES, row, strict=True)) for row in observations.tolist()]


def main(output_directory: str) -> None:
    """Print one row of a Markdown table for each semester."""
    print("| Semester | Fitted on | Expert | As served | Plan alone | Predicted | Observed |")
    print("|---" * 7 + "|")
    results = run_closed_loop(ClosedLoopSettings(), Path(output_directory))
    for number, result in enumerate(results, start=1):
        true_means = (f"{value:+.3f}" for value in (result.expert, result.served, result.plan))
        gains = result.review.predicted, result.review.observed
        cells = [str(number), f"{result.fitted_on:,}", *true_means, *map(format_interval, gains)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
