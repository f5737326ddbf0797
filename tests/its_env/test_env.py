import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from its_env import CLASSROOMS, FEATURE_NAMES, ProbabilityITS, ProbabilityVectorEnv
from its_env.sb3 import ProbabilityVecEnv

PROBLEM_NUMBER_INDEX = FEATURE_NAMES.index("problem_number")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classroom", CLASSROOMS)
def test_env_passes_gymnasium_and_sb3_checkers(classroom):
    env = gym.make("ProbabilityITS-v0", classroom=classroom, render_mode="ansi")
    check_env(env.unwrapped)
    check_sb3_env(env.unwrapped, skip_render_check=False)


def test_env_terminates_after_twelve_steps_with_terminal_reward():
    env = gym.make("ProbabilityITS-v0", render_mode="ansi")
    initial_observation, _ = env.reset(seed=0)
    _, rewards, terminated, truncated, infos = zip(*(env.step(1) for _ in range(12)), strict=True)

    assert rewards[:11] == (0,) * 11
    assert terminated == (False,) * 11 + (True,)
    assert not any(truncated) and not any(infos)
    pretest = initial_observation[FEATURE_NAMES.index("pretest")]
    correct_step_count = 46 * (pretest + rewards[11] * np.sqrt(1 - pretest))
    assert correct_step_count == pytest.approx(round(correct_step_count), abs=1e-4)
    assert "12 of 12 problems done: 0 WE, 12 PS, 0 CPS" in env.render()
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)


@pytest.mark.parametrize("action", [-1, 3, 1.5, "PS", [0, 1]])
def test_step_rejects_invalid_action(action):
    env = ProbabilityITS()
    env.reset(seed=0)
    with pytest.raises(ValueError, match=r"0 \(WE\), 1 \(PS\)"):
        env.step(action)


def test_single_vector_and_sb3_envs_give_identical_trajectories():
    single, vector, sb3 = ProbabilityITS(), ProbabilityVectorEnv(1), ProbabilityVecEnv(1, seed=4)
    initial_observation, _ = single.reset(seed=4)
    assert (vector.reset(seed=4)[0] == initial_observation).all()
    assert (sb3.reset() == initial_observation).all()

    for action in np.arange(12) % 3:
        observation, reward, *_ = single.step(action)
        observations, rewards, *_ = vector.step(np.array([action]))
        sb3_observations, sb3_rewards, terminated, (info,) = sb3.step(np.array([action]))
        assert (observations == observation).all()
        assert (info.get("terminal_observation", sb3_observations) == observation).all()
        assert rewards[0] == reward == pytest.approx(sb3_rewards[0])

    next_initial_observation, _ = single.reset()
    assert terminated.all() and (sb3_observations == next_initial_observation).all()
    assert (vector.step(np.array([0]))[0] == next_initial_observation).all()


def test_vector_env_autoreset_matches_sync_vector_env():
    def iterate_transitions(mode):
        env = gym.make_vec("ProbabilityITS-v0", 3, vectorization_mode=mode)
        env.reset(seed=0)
        for _ in range(28):
            observations, rewards, terminated, truncated, _ = env.step(np.arange(3))
            assert observations in env.observation_space
            assert not rewards[~terminated].any()
            yield (
                observations[:, PROBLEM_NUMBER_INDEX].tolist(),
                terminated.tolist(),
                truncated.tolist(),
            )

    assert list(iterate_transitions("vector_entry_point")) == list(iterate_transitions("sync"))


def test_import_its_env_avoids_slow_imports():
    slow_imports = {"torch", "sklearn", "scipy", "duckdb", "matplotlib"}
    code = f"import its_env, sys; sys.exit(len({slow_imports} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
