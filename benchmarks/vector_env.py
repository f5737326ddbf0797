"""The native vector env, against Gymnasium's loop over single envs."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from benchmarks.harness import Comparison, measure_seconds
from its_env import ACTIONS, PROBLEMS, ProbabilityITS, ProbabilityVectorEnv

STUDENT_COUNT = 1024
SINGLE_ENV = ProbabilityITS()


class NoOpEnv(gym.Env):
    """The tutor's spaces with no dynamics, to measure the overhead of `SyncVectorEnv`."""

    observation_space, action_space = SINGLE_ENV.observation_space, SINGLE_ENV.action_space
    observation, _ = SINGLE_ENV.reset(seed=0)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


def run_episodes(env: VectorEnv) -> float:
    """Run one episode per sub-environment with random actions, and return the mean NLG."""
    env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(
        len(ACTIONS), size=(len(PROBLEMS), STUDENT_COUNT)
    ):
        _, rewards, *_ = env.step(actions)
    return float(rewards.mean())


def run_benchmark() -> list[Comparison]:
    """Return the comparisons with `SyncVectorEnv` over the single env and over a no-op env."""

    def measure_env(env: VectorEnv, repeats: int) -> tuple[float, float]:
        return measure_seconds(partial(run_episodes, env), repeats=repeats)

    our_seconds, our_gain = measure_env(ProbabilityVectorEnv(STUDENT_COUNT), repeats=21)
    sync_seconds, sync_gain = measure_env(
        SyncVectorEnv([ProbabilityITS] * STUDENT_COUNT), repeats=3
    )
    no_op_seconds, _ = measure_env(SyncVectorEnv([NoOpEnv] * STUDENT_COUNT), repeats=21)
    workload = f"Vector env, a course for {STUDENT_COUNT:,} students"
    quality = f"mean NLG {our_gain:+.3f} against {sync_gain:+.3f}"
    return [
        Comparison(
            workload, "SyncVectorEnv over the single env", our_seconds, sync_seconds, 30, quality
        ),
        Comparison(workload, "SyncVectorEnv over an empty env", our_seconds, no_op_seconds),
    ]
