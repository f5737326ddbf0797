"""A simulated probability tutor. Importing this registers `ProbabilityITS-v0` with Gymnasium."""

import gymnasium as gym

from its_env.classroom import CLASSROOMS, Classroom, ClassroomLike, load_classroom
from its_env.cohort import Cohort
from its_env.curriculum import ACTIONS, PROBLEMS
from its_env.env import ProbabilityITS, ProbabilityVectorEnv
from its_env.features import FEATURE_NAMES, FEATURES

__all__ = [
    "ACTIONS",
    "CLASSROOMS",
    "FEATURES",
    "FEATURE_NAMES",
    "PROBLEMS",
    "Classroom",
    "ClassroomLike",
    "Cohort",
    "ProbabilityITS",
    "ProbabilityVectorEnv",
    "load_classroom",
]

gym.register(
    "ProbabilityITS-v0",
    entry_point="its_env.env:ProbabilityITS",
    vector_entry_point="its_env.env:ProbabilityVectorEnv",
)
