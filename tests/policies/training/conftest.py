import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from policies.training.episodes import collect_episodes


class SignMatchingEnv(gym.Env):
    """1 to 4 steps. Each action matching the sign of feature 0 adds 100 to the final reward."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps, self.total_reward = self.np_random.integers(1, 5), 0
        return self.sample_observation(), {}

    def sample_observation(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.array(
            [self.sign / 1000, self.remaining_steps * 1000, self.total_reward], np.float32
        )

    def step(self, action):
        self.remaining_steps -= 1
        self.total_reward += 100 * (action == (self.sign > 0))
        return (
            self.sample_observation(),
            0 if self.remaining_steps else self.total_reward,
            self.remaining_steps == 0,
            False,
            {},
        )


def make_sign_env(env_count):
    env = DummyVecEnv([SignMatchingEnv] * env_count)
    env.seed(0)
    return env


@pytest.fixture(scope="module", name="logged_episodes")
def collect_random_episodes():
    rng = np.random.default_rng(0)
    return collect_episodes(
        make_sign_env(400), lambda observations: rng.integers(2, size=len(observations))
    )


@pytest.fixture(name="sign_env")
def make_training_env():
    return make_sign_env(16)
