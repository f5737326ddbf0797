import copy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from planner_plugin.serving.storage.records import Outcome, Override, Step, StepReward
from planner_plugin.serving.wrapper import PlannerWrapper


class StubEnv(gym.Env):
    """An environment whose features and actions are ordered differently from the plan's."""

    feature_names = ("hints", "unused", "pretest")
    action_names = ("PS", "WE")
    observation_space = gym.spaces.Box(0, 10, (3,))
    action_space = gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.float32([3, 0, options["pretest"]]), {"kept": True}

    def step(self, action):
        self.step_count += 1
        return np.float32([3, 0, 0.5]), self.step_count, self.step_count == 2, False, {}


@pytest.mark.parametrize(("pretest", "policy", "action"), [(0.1, "novice", 6), (0.9, "adept", 5)])
def test_wrapper_matches_features_and_actions_by_name(plan, pretest, policy, action):
    env = PlannerWrapper(StubEnv(), plan)
    observation, info = env.reset(options={"pretest": pretest})
    assert (info["decision"].policy, info["kept"]) == (policy, True)
    assert env.act(observation) == env.act(np.float32([3, 0, 1 - pretest])) == action


def test_wrapper_accepts_dict_observations(plan):
    def to_dict(values):
        return {"pretest": values[2:], "hints": values[0], "picture": np.zeros((2, 2))}

    dict_env = gym.wrappers.TransformObservation(StubEnv(), to_dict, None)
    observation, info = (env := PlannerWrapper(dict_env, plan)).reset(options={"pretest": 0.9})
    assert (info["decision"].subgroup, env.act(observation)) == ("K2", 5)


def test_wrapper_samples_baseline_reproducibly_on_cold_start(plan):
    env = PlannerWrapper(StubEnv(), plan)

    def sample_actions(seed):
        observation, info = env.reset(seed=seed, options={"pretest": np.nan})
        assert (info["decision"].policy, info["decision"].subgroup) == ("even", None)
        return [env.act(observation) for _ in range(30)]

    assert sample_actions(0) == sample_actions(0) != sample_actions(1)
    assert env.np_random.random() == np.random.default_rng(1).random()


def test_wrapper_supports_environment_without_names(plan):
    def make_env():
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(env, lambda x: x[:2], gym.spaces.Box(-9, 9, (2,)))

    with pytest.warns(UserWarning, match="WE, PS, in this order"):
        PlannerWrapper(make_env(), plan)
    env = PlannerWrapper(make_env(), plan, actions=["PS", "WE"])
    with pytest.raises(gym.error.ResetNeeded):
        env.act([0, 0])
    assert env.act(env.reset(seed=0)[0]) == 1
    assert copy.deepcopy(env.spec).additional_wrappers[-1].kwargs["plan"].source is plan
    assert copy.deepcopy(env).decision == env.decision


def test_wrapper_rejects_unrunnable_policy_and_mismatched_names(make_plan):
    with pytest.raises(ValueError, match="'logged'"):
        PlannerWrapper(StubEnv(), make_plan(baseline="logged"))
    with pytest.raises(ValueError, match="'pretest'"):
        PlannerWrapper(StubEnv(), make_plan(), features=["hints", "a", "b"])
    with pytest.raises(ValueError, match="do not match"):
        PlannerWrapper(StubEnv(), make_plan(), actions=["WE", "CPS"])


def test_wrapper_imports_without_serve_extra():
    code = "import sys; sys.modules['sqlalchemy'] = None; import planner_plugin.serving.wrapper"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_wrapper_names_box_entry_and_applies_action_mask(plan):
    class DictEnv(StubEnv):
        def reset(self, **arguments):
            return {
                "observation": super().reset(**arguments)[0],
                "action_mask": np.int8([0, 1]),
            }, {}

    observation, info = (env := PlannerWrapper(DictEnv(), plan)).reset(options={"pretest": 0.9})
    assert (info["decision"].policy, env.act(observation)) == ("adept", 6)
    assert env.act(observation | {"action_mask": np.int8([1, 1])}) == 5


@pytest.mark.parametrize("name", ["NormalizeObservation", "TimeAwareObservation"])
def test_wrapper_rejects_inner_observation_wrapper_by_name(plan, name):
    def wrap(env):
        return getattr(gym.wrappers, name)(gym.wrappers.TimeLimit(env, 5))

    with pytest.raises(ValueError, match=name):
        PlannerWrapper(wrap(StubEnv()), plan).reset(options={"pretest": 0.9})
    env = wrap(PlannerWrapper(StubEnv(), plan))
    env.reset(options={"pretest": 0.9})
    assert env.get_wrapper_attr("act")() == 5


def test_wrapper_spec_round_trips_through_json(plan):
    names = {"features": ("pretest", "hints", "a", "b"), "actions": ("WE", "PS")}
    env = PlannerWrapper(gym.make("CartPole-v1"), plan, **names)
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).plan.sha256 == plan.sha256


def test_wrapper_records_episode_and_obeys_pause_with_tutor(tutor):
    env = PlannerWrapper(StubEnv(), tutor)
    env.reset(options={"pretest": 0.1, "student": "s", "cluster": "7b"})
    env.step(5)  # The plan's action is 6.
    tutor.pause(student="s")
    env.step(env.act())

    read_entries = tutor.store.read_entries
    assert [step.applied_policy for step in read_entries(Step)] == ["novice", "even"]
    assert [(override.step, override.action) for override in read_entries(Override)] == [(0, "PS")]
    assert [entry.reward for entry in read_entries(StepReward) + read_entries(Outcome)] == [1, 2]
