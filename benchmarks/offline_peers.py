"""Regret and training time of `train` against d3rlpy's DoubleDQN, discrete CQL and discrete BCQ.

Usage: python -m benchmarks.offline_peers [--logs N]

Each peer's setting and number of steps are chosen by true value on a separate history, which a user
could not do. Regret is against the best of three DQNs that are trained online.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from benchmarks.harness import measure_seconds, run_peer
from planner_plugin.data.dataset import Logs
from planner_plugin.training import convert_to_episodes, train_offline
from policies import Network, Policy
from policies.network import Scaling
from simulations.semester import simulate
from simulations.training import train_online
from simulations.truth import true_values

STUDENT_COUNT, TUNING_SEED, TEST_SEED = 1148, 100, 1000
STRENGTHS = {"DoubleDQN": (1, 3), "CQL": (0.01, 0.1), "BCQ": (0.3, 0.7)}


def compute_true_value(policy: Policy) -> float:
    """Return the mean NLG of `policy` on 1,000 simulated students."""
    return true_values({"policy": policy}, students=1000, seed=TEST_SEED).values["policy"].mean()


def load_peer_policy(
    parameters: Mapping[str, NDArray], checkpoint: int, scaling: Scaling, flexibility: float
) -> Policy:
    """Return the greedy policy of a checkpoint. BCQ masks actions that its imitator finds rare."""

    def load_network(name: str) -> Network:
        arrays = [parameters[f"{checkpoint}-{name}-{index}"] for index in range(4)]
        return Network((arrays[0].T, arrays[2].T), (arrays[1], arrays[3]), scaling)

    if f"{checkpoint}-imitator-0" not in parameters:
        return load_network("q")

    def select_actions(observations: NDArray) -> NDArray:
        logits = load_network("imitator").q_values(observations)
        is_allowed = logits - logits.max(axis=1, keepdims=True) > np.log(flexibility)
        q_values = np.where(is_allowed, load_network("q").q_values(observations), -np.inf)
        return np.eye(q_values.shape[1])[q_values.argmax(axis=1)]

    return select_actions


def measure_peer(histories: Sequence[Logs], algorithm: str, strength: float) -> NDArray:
    """Return (checkpoints, 2): the mean true value and CPU seconds, on standardized inputs."""
    scalings = [convert_to_episodes(logs).fit_scaling() for logs in histories]
    with tempfile.TemporaryDirectory() as directory:
        for index, (logs, scaling) in enumerate(zip(histories, scalings, strict=True)):
            np.savez(
                Path(directory, f"log-{index}.npz"),
                observations=scaling(logs.observations),
                actions=logs.taken,
                rewards=logs.rewards / logs.returns().std(),
                terminals=np.isin(np.arange(len(logs.taken)), logs.ends),
            )
        result = run_peer("scope-rl", "d3rlpy_offline.py", directory, algorithm, strength)
        seconds, values = np.mean(result["seconds"], axis=0), []
        for index, scaling in enumerate(scalings):
            parameters = dict(np.load(Path(directory, f"policy-{index}.npz")))
            load = partial(load_peer_policy, parameters, scaling=scaling, flexibility=strength)
            values.append([compute_true_value(load(step)) for step in range(len(seconds))])
    return np.column_stack([np.mean(values, axis=0), seconds])


def print_comparison(log_count: int) -> None:
    """Print each method's mean true value, regret and CPU seconds over `log_count` histories."""
    histories = [simulate(STUDENT_COUNT, seed=seed) for seed in range(log_count)]
    online_value = max(map(compute_true_value, train_online().values()))

    def print_row(name: str, value: float, seconds: float) -> None:
        print(f"{name} | {value:.3f} | {online_value - value:.3f} | {seconds:.1f}", flush=True)

    print("Method | True NLG | Regret | CPU seconds")
    runs = [measure_seconds(partial(train_offline, logs, fold_count=0)) for logs in histories]
    results = [(compute_true_value(networks["dqn-1"]), seconds) for seconds, networks in runs]
    print_row("dqn-1", *np.mean(results, axis=0))
    tuning_histories = [simulate(STUDENT_COUNT, seed=TUNING_SEED)]
    for algorithm, strengths in STRENGTHS.items():
        values = np.array([measure_peer(tuning_histories, algorithm, s)[:, 0] for s in strengths])
        index, checkpoint = np.unravel_index(values.argmax(), values.shape)
        result = measure_peer(histories, algorithm, strengths[index])[checkpoint]
        print_row(f"{algorithm}, {strengths[index]}, checkpoint {checkpoint + 1}", *result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline_peers")
    parser.add_argument("--logs", type=int, default=10, help="number of histories")
    with threadpool_limits(1):
        print_comparison(parser.parse_args().logs)
