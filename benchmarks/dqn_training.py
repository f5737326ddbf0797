"""DQN training time to equal true value, against SB3's defaults online and d3rlpy offline.

EduPlanner is timed for its whole training. The peer is stopped at the first checkpoint whose
true value, averaged over the seeds, matches ours. If none does, it is stopped at its best one.
"""

import tempfile
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import DQN

from benchmarks.harness import Comparison, measure_seconds, run_peer
from its_env import ACTIONS
from planner_plugin.training import convert_to_episodes
from policies import Network, from_sb3
from policies.training import Episodes, Trainer, online, train_offline_dqn
from simulations.semester import simulate
from simulations.training import make_training_env
from simulations.truth import true_values

SB3_STEP_COUNT, SB3_CHECKPOINT_INTERVAL = 80_000, 10_000
ONLINE_SEEDS, OFFLINE_SEEDS = range(2), range(5)


def run_benchmark() -> list[Comparison]:
    """Return the online and the offline comparison."""
    datasets = [convert_to_episodes(simulate(1148, seed=seed)) for seed in OFFLINE_SEEDS]
    # Untimed: loads lazy imports.
    measure_our_training(partial(train_offline_dqn, datasets[0], len(ACTIONS)), seed=0)
    return [
        compare_at_equal_value(
            "Training a DQN online",
            "SB3's defaults on the single env",
            [
                measure_our_training(partial(online, make_training_env("default", seed)), seed)
                for seed in ONLINE_SEEDS
            ],
            [measure_sb3_training(seed) for seed in ONLINE_SEEDS],
        ),
        compare_at_equal_value(
            "Training a DQN offline",
            "d3rlpy",
            [
                measure_our_training(partial(train_offline_dqn, episodes, len(ACTIONS)), seed)
                for seed, episodes in enumerate(datasets)
            ],
            [measure_d3rlpy_training(episodes, seed) for seed, episodes in enumerate(datasets)],
        ),
    ]


def compare_at_equal_value(
    workload: str, peer: str, our_results: Sequence, peer_curves: Sequence
) -> Comparison:
    """Compare our training time with the peer's at the checkpoint that matches our value.

    Args:
        workload: Description of the training task.
        peer: Name of the peer.
        our_results: (seeds, 2), seconds and true value.
        peer_curves: (seeds, checkpoints, 2), seconds and true value.

    Returns:
        The comparison of the means over seeds.
    """
    seconds, value = np.mean(our_results, axis=0)
    peer_seconds, peer_values = np.mean(peer_curves, axis=0).T
    stop_index = np.argmax(peer_values >= min(value, peer_values.max()))
    quality = f"true NLG {value:.3f} against {peer_values[stop_index]:.3f}"
    if peer_values[stop_index] < value:
        quality += f", its best in {peer_seconds[-1]:.0f} s"
    return Comparison(workload, peer, seconds, peer_seconds[stop_index], target=3, quality=quality)


def compute_true_value(network: Network) -> float:
    """Return the mean NLG of `network` on 2,000 simulated students."""
    return true_values({"dqn": network}, students=2000, seed=1000).values["dqn"].mean()


def measure_our_training(trainer: Trainer, seed: int) -> tuple[float, float]:
    """Return the CPU seconds of `trainer` and the true value of its final network."""
    seconds, (final_progress,) = measure_seconds(
        lambda: deque(trainer(np.random.default_rng(seed)), maxlen=1)
    )
    return seconds, compute_true_value(final_progress.network)


def measure_sb3_training(seed: int) -> NDArray:
    """Return (checkpoints, 2): the CPU seconds and true value of SB3's default DQN."""
    curve = []
    start_time = time.process_time()
    model = DQN("MlpPolicy", gym.make("ProbabilityITS-v0"), seed=seed, device="cpu")

    def record_checkpoint(*_: object) -> bool:
        nonlocal start_time
        if model.num_timesteps % SB3_CHECKPOINT_INTERVAL == 0:
            seconds = time.process_time() - start_time
            curve.append((seconds, compute_true_value(from_sb3(model))))
            start_time = time.process_time() - seconds  # Exclude the evaluation time.
        return True

    model.learn(SB3_STEP_COUNT, record_checkpoint)
    return np.array(curve)


def measure_d3rlpy_training(episodes: Episodes, seed: int) -> NDArray:
    """Train d3rlpy's DQN on the same standardized features and rewards as ours.

    Args:
        episodes: The training data.
        seed: Seed of the peer.

    Returns:
        (checkpoints, 2), CPU seconds and true value.
    """
    scaling = episodes.fit_scaling()
    with tempfile.TemporaryDirectory() as directory:
        log_path, checkpoint_path = Path(directory, "log.npz"), Path(directory, "checkpoints.npz")
        np.savez(
            log_path,
            observations=scaling(episodes.observations),
            actions=episodes.action_indices,
            rewards=episodes.rewards / episodes.compute_returns().std(),
            terminals=np.isin(
                np.arange(len(episodes.action_indices)), np.cumsum(episodes.lengths) - 1
            ),
        )
        peer_result = run_peer("scope-rl", "d3rlpy_dqn.py", log_path, checkpoint_path, seed)
        checkpoints = dict(np.load(checkpoint_path))
    curve = []
    for index, seconds in enumerate(peer_result["seconds"]):
        hidden_weight, hidden_bias, output_weight, output_bias = (
            checkpoints[f"{index}-{parameter_index}"] for parameter_index in range(4)
        )
        network = Network((hidden_weight.T, output_weight.T), (hidden_bias, output_bias), scaling)
        curve.append((seconds, compute_true_value(network)))
    return np.array(curve)
