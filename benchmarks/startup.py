"""Latency of one selection, `--help` and a cold start, against Stable-Baselines3."""

import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN

from benchmarks.harness import Comparison, measure_seconds, measure_seconds_per_call
from planner_plugin import EduPlanner
from policies import declare, from_sb3
from simulations.semester import simulate

COLD_START_SCRIPT = """
import sys
import numpy as np
from planner_plugin import Plan
assert Plan.load(sys.argv[1]).select(np.load(sys.argv[2])).policy
"""


def measure_process_seconds(*arguments: str | Path) -> float:
    """Return the median wall time of a new Python process with `arguments`."""
    command = [sys.executable, *arguments]
    return measure_seconds(
        lambda: subprocess.check_output(command), repeats=7, clock=time.perf_counter
    )[0]


def run_benchmark() -> list[Comparison]:
    """Return the three latency comparisons."""
    logs, new_logs = simulate(1148), simulate(1000, seed=1)
    initial_observations = new_logs.initial_observations
    # Inference time does not depend on the weights, so the networks are untrained.
    env = gym.make("ProbabilityITS-v0")
    models = [DQN("MlpPolicy", env, buffer_size=1, device="cpu", seed=seed) for seed in range(3)]
    candidates = {
        f"dqn-{number}": declare(from_sb3(model), actions=logs.actions)
        for number, model in enumerate(models, 1)
    }
    plan = EduPlanner(candidates).fit(logs)

    observations = cycle(initial_observations)
    select_seconds = measure_seconds_per_call(lambda: plan.select(next(observations)))
    predict_seconds = measure_seconds_per_call(
        lambda: models[0].predict(next(observations), deterministic=True)
    )

    with tempfile.TemporaryDirectory() as directory:
        plan.save(plan_path := Path(directory, "plan.zip"))
        np.save(observation_path := Path(directory, "student.npy"), initial_observations[0])
        cold_start_seconds = measure_process_seconds(
            "-c", COLD_START_SCRIPT, plan_path, observation_path
        )
    help_seconds = measure_process_seconds("-m", "eduplanner", "--help")
    import_seconds = measure_process_seconds("-c", "import stable_baselines3")

    plan_size = f"{len(plan.findings.subgroups)} subgroups, {len(plan.features)} features"
    return [
        Comparison(
            "plan.select, one student", "SB3 predict", select_seconds, predict_seconds, 3, plan_size
        ),
        Comparison(
            "eduplanner --help", "import stable_baselines3", help_seconds, import_seconds, 3
        ),
        Comparison(
            "Load a plan, choose once",
            "import stable_baselines3",
            cold_start_seconds,
            import_seconds,
            3,
        ),
    ]
