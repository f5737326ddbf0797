"""Online training of the three DQN candidates in the simulator."""

from dataclasses import replace
from functools import partial

import numpy as np

from its_env import ACTIONS, FEATURE_NAMES
from its_env.classroom import ClassroomLike
from its_env.sb3 import ProbabilityVecEnv
from policies import Network
from policies.training import ProgressCallback, candidates, online

ENV_COUNT = 512  # Students per batch of the vector environment.


def make_training_env(classroom: ClassroomLike, seed: int) -> ProbabilityVecEnv:
    """Create a vector environment for training.

    Args:
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        seed: Hashed, so that the students differ from those of `simulate` with the same seed.

    Returns:
        An environment of `ENV_COUNT` students.
    """
    env_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    return ProbabilityVecEnv(ENV_COUNT, classroom, env_seed)


def train_online(
    classroom: ClassroomLike = "default", seed: int = 0, *, callback: ProgressCallback | None = None
) -> dict[str, Network]:
    """Train the DQN candidates on students who appear in no simulated semester.

    Args:
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        seed: Seed of the environment and of the training.
        callback: Progress callback.

    Returns:
        The networks by name, `dqn-1` to `dqn-3`.
    """
    make_trainer = partial(online, make_training_env(classroom, seed))
    return {
        name: replace(network, features=tuple(FEATURE_NAMES), actions=tuple(ACTIONS))
        for name, network in candidates(make_trainer, seed=seed, callback=callback).items()
    }
