"""Stable-Baselines3 adapter of the vector environment. Importing this module imports torch."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from its_env.classroom import ClassroomLike
from its_env.env import ProbabilityVectorEnv


class ProbabilityVecEnv(VecEnv):
    """`ProbabilityVectorEnv` as an SB3 `VecEnv`, which resets within the terminal step.

    Args:
        num_envs: Number of students.
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        seed: Seed of the first `reset`.

    Examples:
        >>> ProbabilityVecEnv(4, "default", seed=0).reset().shape
        (4, 142)
    """

    feature_names = ProbabilityVectorEnv.feature_names
    action_names = ProbabilityVectorEnv.action_names

    def __init__(self, num_envs: int, classroom: ClassroomLike = "default", seed: int = 0) -> None:
        self.env = ProbabilityVectorEnv(num_envs, classroom)
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)
        self.seed(seed)

    def reset(self) -> NDArray:
        observations, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: NDArray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, _, _ = self.env.step(self.actions)
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": False} for _ in observations]
        if terminated.all():
            for info, observation in zip(infos, observations, strict=True):
                info["terminal_observation"] = observation
            observations, _ = self.env.reset()
        return observations, rewards.astype(np.float32), terminated, infos

    def close(self) -> None:
        self.env.close()

    # All indices share one environment, so these methods access it once and repeat the result.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._repeat_per_index(getattr(self.env, attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self._repeat_per_index(getattr(self.env, method_name)(*args, **kwargs), indices)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return self._repeat_per_index(False, indices)

    def _repeat_per_index(self, value: Any, indices: VecEnvIndices) -> list[Any]:
        return [value for _ in self._get_indices(indices)]
