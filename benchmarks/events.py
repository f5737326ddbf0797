"""The true gain of plans fitted on prepared events, and the cost of `eduplanner prepare`.

python -m benchmarks.events gain [--classroom NAME] [--histories N] [--no-train]
python -m benchmarks.events cost [--events N] [--suffix .csv|.parquet|.jsonl]
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from numpy.typing import NDArray

from its_env import ACTIONS, Cohort
from its_env.events import PRETEST_NAME, record_events
from planner_plugin import EduPlanner, Plan, read_logs
from planner_plugin.events import FeatureSpecification
from planner_plugin.logs import write_table
from planner_plugin.preparation import prepare_log
from planner_plugin.training import train_offline
from policies import Always, Uniform
from simulations.events import replay_events
from simulations.semester import bind_to_simulator, enroll_cohort, roll_out_cohort, simulate

HISTORY_STUDENT_COUNT = 1148
TEST_STUDENT_COUNT = 1000
TEST_SEED_OFFSET = 10_000
EVENTS_PER_STUDENT = 104
SPECIFICATION = FeatureSpecification(warmup=(PRETEST_NAME,))

app = typer.Typer(add_completion=False)


@app.command("gain")
def measure_gain(classroom: str = "default", histories: int = 5, train: bool = True) -> None:
    """Print the true gain over the expert of plans on native features and on prepared events."""
    gains = []
    for seed in range(histories):
        native = simulate(HISTORY_STUDENT_COUNT, classroom=classroom, seed=seed)
        events = replay_events(native, classroom=classroom, seed=seed)
        prepared = read_logs(prepare_log(events, specification=SPECIFICATION).columns)
        test_seed = TEST_SEED_OFFSET + seed
        cohort = enroll_cohort(TEST_STUDENT_COUNT, classroom, test_seed)
        expert_value = compute_true_value(cohort, bind_to_simulator("expert", Uniform()), test_seed)
        values = []
        for logs in (native, prepared):
            policies = {action: Always(action) for action in ACTIONS}
            plan = EduPlanner(policies | (train_offline(logs, seed) if train else {})).fit(logs)
            cohort = enroll_cohort(TEST_STUDENT_COUNT, classroom, test_seed)
            values.append(compute_true_value(cohort, PlanPolicy(plan, cohort), test_seed))
        gains.append(np.subtract(values, expert_value))
        print(f"history {seed}: native {gains[-1][0]:+.4f}, events {gains[-1][1]:+.4f}", flush=True)
    native_gain, event_gain = np.mean(gains, axis=0)
    print(
        f"{classroom}: native {native_gain:+.4f}, events {event_gain:+.4f}, "
        f"ratio {event_gain / native_gain:.1%}"
    )


def compute_true_value(cohort: Cohort, policy: Callable[[NDArray], NDArray], seed: int) -> float:
    """Teach `cohort` with `policy`, and return its mean expected NLG."""
    for _ in roll_out_cohort(cohort, policy, seed):
        pass
    return float(cohort.compute_expected_gain().mean())


class PlanPolicy:
    """Runs a plan on a cohort. A plan that was fitted on a prepared log sees only raw events."""

    def __init__(self, plan: Plan, cohort: Cohort) -> None:
        self.plan, self.cohort = plan, cohort
        self.problems: list[dict[str, NDArray]] = []
        self.assigned = np.empty(0)

    def __call__(self, observations: NDArray) -> NDArray:
        """Return the (students, actions) probabilities, in the order of `ACTIONS`."""
        self.problems.append(record_events(self.cohort))
        is_first = len(self.problems) == 1
        is_adaptive = any(name.startswith("dqn") for name in set(self.assigned))
        if self.plan.feature_specification and (is_first or is_adaptive):
            observations = self._compute_observations()
        observations = observations[:, : len(self.plan.features)]
        if is_first:
            self.assigned = np.array([d.policy for d in self.plan.select_all(observations)])
        probabilities = np.full((self.cohort.size, len(ACTIONS)), 1 / len(ACTIONS))
        order = [self.plan.actions.index(action) for action in ACTIONS]
        for name in set(self.assigned) - {"logged"}:
            mask = self.assigned == name
            probabilities[mask] = self.plan.compute_probabilities(name, observations[mask])[
                :, order
            ]
        return probabilities

    def _compute_observations(self) -> NDArray:
        """Prepare the events so far and a placeholder decision, and return that decision's row."""
        placeholder = {name: values[:, -1:] for name, values in self.problems[-1].items()}
        placeholder["time"] = placeholder["time"] + 1
        placeholder["problem"] = np.full((self.cohort.size, 1), "next", dtype=object)
        placeholder["action"] = np.full((self.cohort.size, 1), ACTIONS[0], dtype=object)
        fields = {n: np.hstack([p[n] for p in (*self.problems, placeholder)]) for n in placeholder}
        events = {name: values.ravel() for name, values in fields.items()}
        events["student"] = np.arange(self.cohort.size).repeat(fields["time"].shape[1])
        specification = FeatureSpecification.from_json(self.plan.feature_specification or "")
        log = prepare_log(events, specification=specification).columns
        is_last = log["step"] == len(self.problems) - 1
        return np.column_stack([log[name][is_last] for name in self.plan.features])


@app.command("cost")
def measure_cost(events: int = 1_000_000, suffix: str = ".csv") -> None:
    """Print the CPU time and peak memory of `prepare`. The suffix .jsonl selects xAPI."""
    with TemporaryDirectory() as directory:
        path = Path(directory, f"events{suffix}")
        # A child's peak memory starts at its parent's, so another process writes the file.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, "write", path, str(events)], check=True
        )
        command = [sys.executable, "-m", "eduplanner", "prepare", str(path)]
        process = subprocess.Popen([*command, "--out", str(Path(directory, "log.csv"))])
        usage = os.wait4(process.pid, 0)[2]
    print(f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss / 2**20:.2f} GiB")


@app.command("write")
def write_events(path: Path, event_count: int) -> None:
    """Write about `event_count` simulated events: a table, or xAPI statements if .jsonl."""
    events = replay_events(simulate(-(-event_count // EVENTS_PER_STUDENT)))
    if path.suffix != ".jsonl":
        write_table(events, path)
        return
    names = ("student", "time", "problem", "outcome", "seconds", "action", "skill", "hints")
    with path.open("w", encoding="utf-8") as file:
        for index, row in enumerate(zip(*(events[name].tolist() for name in names), strict=True)):
            student, time, problem, outcome, seconds, *values = row
            extensions = {f"urn:tutor:{n}": v for n, v in zip(names[5:], values, strict=True)}
            statement = {
                "id": f"00000000-0000-4000-8000-{index:012}",
                "actor": {"account": {"homePage": "https://example.org", "name": student}},
                "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
                "object": {"id": f"urn:tutor:{problem.replace(' ', '-')}"},
                "result": {"success": outcome == "correct", "duration": f"PT{seconds}S"},
                "context": {"extensions": extensions},
                "timestamp": datetime.fromtimestamp(time, UTC).isoformat(),
            }
            print(json.dumps(statement), file=file)


if __name__ == "__main__":
    app()
