"""Kill the server repeatedly under load, then audit the store against its acknowledgments.

Each restart changes the plan and the seed, so a lost record is recreated with other values. Pauses,
overrides, step rewards and revisions are mixed in.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import ROOT, Comparison
from benchmarks.traffic import (
    CLIENT_COUNT,
    EVALUATE_PATH,
    SERVE_COMMAND,
    encode_request,
    fit_benchmark_plan,
    sample_initial_observations,
    send_request,
    start_process,
)
from planner_plugin.serving.pauses import PAUSE_REASON, set_paused
from planner_plugin.serving.storage.records import Assignment, Outcome, Override, Step, StepReward
from planner_plugin.serving.storage.store import Store

PAUSE_TOGGLE_SECONDS = 0.4


@dataclass
class LoadGenerator:
    """Clients that post an assignment, a step and an outcome per student, and retry on failure.

    Attributes:
        initial_observations: Each student's features by name.
        acknowledged: The distinct responses received, by (student, record type).
        interrupted_count: Episodes interrupted by a connection failure.
        finished_count: Episodes completed.
        control_count: Pauses and resumes recorded.
    """

    initial_observations: list[dict[str, float]]
    acknowledged: dict[tuple[str, str], set] = field(default_factory=lambda: defaultdict(set))
    interrupted_count: int = 0
    finished_count: int = 0
    control_count: int = 0

    def __post_init__(self) -> None:
        self.pending_indices = list(range(len(self.initial_observations)))

    async def run_client(self, port: int, target_reached: asyncio.Event, target_count: int) -> None:
        """Run episodes until none is pending or the connection fails, which requeues the student.

        Args:
            port: The server's loopback port.
            target_reached: Set once `target_count` episodes have finished.
            target_count: Cumulative number of episodes to finish.
        """
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            while self.pending_indices:
                index = self.pending_indices.pop()
                try:
                    await self.run_episode(reader, writer, index)
                except (ConnectionError, asyncio.IncompleteReadError):
                    self.pending_indices.append(index)
                    self.interrupted_count += 1
                    return
                self.finished_count += 1
                if self.finished_count >= target_count:
                    target_reached.set()

    async def run_episode(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, index: int
    ) -> None:
        """Post the requests of the student at `index`, and record the responses."""

        async def post_json(path: str, **body: object) -> dict:
            return json.loads(await send_request(reader, writer, encode_request(path, body)))

        student, observation = f"s{index}", self.initial_observations[index]
        response = await post_json(EVALUATE_PATH, context={"targetingKey": student, **observation})
        metadata = response["metadata"]
        assignments = self.acknowledged[student, "assignment"]
        if metadata["reason"] != PAUSE_REASON:  # A pause hides the stored policy.
            assignments.add((response["value"], metadata["plan"]))
        response = await post_json("/v1/actions", student=student, step=0, observation=observation)
        self.acknowledged[student, "step"].add((response["action"], response["propensity"]))
        response = await post_json("/v1/outcomes", student=student, reward=index)
        self.acknowledged[student, "outcome 0"].add((index, response["recorded_at"]))
        if index % 3 == 0:
            override = {"action": "WE", "override": True, "reward": index}
            await post_json("/v1/actions", student=student, step=0, **override)
            self.acknowledged[student, "override"].add("WE")
            self.acknowledged[student, "step reward"].add(index)
            response = await post_json("/v1/outcomes", student=student, reward=-index, revision=1)
            self.acknowledged[student, "outcome 1"].add((-index, response["recorded_at"]))

    async def toggle_pauses(self, db: Path) -> None:
        """Pause and resume everyone, a policy and a student in turn, as an operator would."""
        with closing(Store(db, create=False)) as store:
            for target in cycle([{}, {"policy": "PS"}, {"student": "s0"}]):
                for is_paused in (True, False):
                    control = set_paused(store, is_paused, reason=str(self.control_count), **target)
                    self.acknowledged[control.reason, "control"].add(control)
                    self.control_count += 1
                    await asyncio.sleep(PAUSE_TOGGLE_SECONDS)

    async def run_until_killed(
        self, command: list[str | Path], db: Path, target_count: int
    ) -> None:
        """Start `command`, and kill it under load once `target_count` episodes have finished."""
        target_reached = asyncio.Event()
        with start_process(*command) as port:
            clients = asyncio.gather(
                *(self.run_client(port, target_reached, target_count) for _ in range(CLIENT_COUNT))
            )
            target_task = asyncio.create_task(target_reached.wait())
            operator = asyncio.create_task(self.toggle_pauses(db))
            await asyncio.wait(
                [clients, target_task, operator], return_when=asyncio.FIRST_COMPLETED
            )
        if not operator.cancel():
            operator.result()  # Raises its error.
        await clients


def read_records(store: Store) -> dict[tuple[str, str], object]:
    """Read every record, in the form of `LoadGenerator.acknowledged`."""
    read_entries = store.read_entries
    return {
        **{(a.student, "assignment"): (a.policy, a.plan) for a in read_entries(Assignment)},
        **{(s.student, "step"): (s.action, s.propensity) for s in read_entries(Step)},
        **{(o.student, "override"): o.action for o in read_entries(Override)},
        **{(r.student, "step reward"): r.reward for r in read_entries(StepReward)},
        **{
            (o.student, f"outcome {o.revision}"): (o.reward, o.recorded_at)
            for o in read_entries(Outcome)
        },
        **{(control.reason, "control"): control for control in store.list_controls()},
    }


def run_trial(directory: Path, plan_paths: list[Path], students: int, kills: int) -> dict[str, int]:
    """Run the load against a server that is killed and restarted, then audit its store.

    Args:
        directory: Where the SQLite database is created.
        plan_paths: Plans to serve in rotation, one per restart.
        students: Number of students.
        kills: Number of kills before the last student finishes.

    Returns:
        Counts by name. `lost` and `changed` are 0 if the store is durable.
    """
    load_generator = LoadGenerator(sample_initial_observations(students))
    db = directory / "tutor.db"
    for restart_index in range(kills + 1):
        options = ["--port=0", f"--db={db}", "--explore=0.5", f"--seed={restart_index}"]
        target_count = students * (restart_index + 1) // (kills + 1)
        command = [*SERVE_COMMAND, plan_paths[restart_index % len(plan_paths)], *options]
        asyncio.run(load_generator.run_until_killed(command, db, target_count))

    with closing(Store(db, create=False)) as store:
        stored = read_records(store)
    return {
        "students": load_generator.finished_count,
        "kills": kills,
        "controls": load_generator.control_count,
        "interrupted": load_generator.interrupted_count,
        "acknowledged": len(load_generator.acknowledged),
        "lost": len(load_generator.acknowledged.keys() - stored.keys()),
        "changed": sum(
            not responses <= {stored[key]}
            for key, responses in load_generator.acknowledged.items()
            if key in stored
        ),
    }


def run_benchmark() -> list[Comparison]:
    """Print the audit, and exit with an error if it fails. There is no peer to compare with."""
    with TemporaryDirectory(dir=ROOT, prefix=".bench-") as directory:
        plan_paths = [Path(directory, f"plan-{seed}.zip") for seed in range(2)]
        for seed, path in enumerate(plan_paths):
            fit_benchmark_plan(seed=seed).save(path)
        result = run_trial(Path(directory), plan_paths, students=10_000, kills=20)
    print(", ".join(f"{name} {count:,}" for name, count in result.items()))
    if result["lost"] or result["changed"]:
        raise SystemExit("An acknowledged record was lost or changed.")
    return []
