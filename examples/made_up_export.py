"""Write the synthetic files of docs/walkthrough.md: export.txt, by transaction, and scores.csv.

Every student solves a warm-up problem. Each of six more is assigned at random to a worked
example (WE) or problem solving (PS). A third of the students are novices: they need more hints
and time, and learn more from examples. The others learn more from problem solving.
"""

import csv
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

HEADER = (
    *("Anon Student Id", "Problem Name", "Condition Name", "Time", "Duration (sec)"),
    *("Step Name", "Attempt At Step", "Outcome", "KC (Default)"),
)
STEP_SKILLS = ("setup", "setup", "calculation", "calculation")


def simulate_outcomes(is_novice: bool, rng: np.random.Generator) -> list[str]:
    """Return the outcomes of a student's transactions on one step."""
    if rng.random() < (0.3 if is_novice else 0.8):
        return ["CORRECT"]
    retry_count, hint_count = rng.poisson((0.8, 2.1) if is_novice else (0.25, 1.2))
    return ["INCORRECT"] * (1 + retry_count) + ["HINT"] * hint_count + ["CORRECT"]


def simulate_transactions(
    is_novice: bool, time: datetime, rng: np.random.Generator
) -> Iterator[tuple]:
    """Yield the transactions of a problem that starts at `time`, from the column Time on."""
    for step, skill in enumerate(STEP_SKILLS, 1):
        outcomes = simulate_outcomes(is_novice, rng)
        for attempt, outcome in enumerate(outcomes, 1):
            seconds = 1 + round(rng.gamma(3, 20 if is_novice else 10) / len(outcomes))
            time += timedelta(seconds=seconds)
            yield time, seconds, f"step-{step}", attempt, outcome, skill


def write_rows(filename: str, rows: list, delimiter: str) -> None:
    """Write `rows` to `filename` as delimited text."""
    with Path(filename).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def main() -> None:
    """Write export.txt and scores.csv to the working directory."""
    rng = np.random.default_rng(0)
    export_rows, score_rows = [HEADER], [("student", "pretest", "posttest")]
    for index in range(600):
        student, is_novice = f"Stu_{index}", rng.random() < 1 / 3
        actions = rng.choice(["WE", "PS"], 6).tolist()
        for number, action in enumerate(["", *actions]):
            problem = f"problem-{number}" if number else "warm-up"
            start = datetime(2026, 9, 1, 10) + timedelta(hours=number)
            transactions = simulate_transactions(is_novice, start, rng)
            export_rows += [(student, problem, action, *cells) for cells in transactions]
        pretest = rng.integers(20, 50) if is_novice else rng.integers(35, 65)
        gain = 3 * actions.count("WE" if is_novice else "PS") + rng.normal(0, 6)
        is_censored = rng.random() < 0.03
        score_rows.append(
            (student, pretest, "" if is_censored else round(min(pretest + gain, 100)))
        )
    write_rows("export.txt", export_rows, "\t")
    write_rows("scores.csv", score_rows, ",")


if __name__ == "__main__":
    main()
