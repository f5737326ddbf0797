"""A Gymnasium wrapper that selects a policy at the start of an episode and samples from it."""

import base64
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import RecordConstructorArgs

from planner_plugin.data.encoding import Observation
from planner_plugin.plan import Decision, Plan
from planner_plugin.plan.sampling import sample_action
from planner_plugin.serving.observations import ObservationCodec
from planner_plugin.serving.validation import build_action_mask

if TYPE_CHECKING:
    from planner_plugin.serving.tutor import Tutor

MASK_KEY = "action_mask"
DATA_URL_PREFIX = "data:application/zip;base64,"
RESCALING_WRAPPERS = (wrappers.NormalizeObservation, wrappers.RescaleObservation)
TRANSFORMING_WRAPPERS = (gym.ObservationWrapper, wrappers.FrameStackObservation)
VALUE_PRESERVING_WRAPPERS = (wrappers.FlattenObservation, wrappers.DtypeObservation)


class PlanUrl(str):
    """A plan as a data URL, which `EnvSpec.to_json` can serialize.

    Attributes:
        source: The plan with its functions, or its tutor, for `gym.make(spec)` in this process.
    """

    source: "Plan | Tutor"

    def __deepcopy__(self, memo: dict) -> Self:
        return self


class PlannerWrapper(gym.Wrapper, RecordConstructorArgs):
    r"""Selects each student's policy in `reset`, and samples that policy's actions in `act`.

    Wrap single environments: a vector environment hides the start of each episode. An
    `action_mask` in the observation or the info dict restricts the actions.

    Args:
        env: An environment with a discrete action space.
        plan: A plan, or its file, whose selectable policies are all runnable. With a `Tutor`
            instead, each episode is recorded, and its exploration, holdback and pauses apply.
        features: Names of the observation's entries. Defaults to the environment's
            `feature_names`, the keys of its observations, or else the plan's features in order.
        actions: Names of the environment's actions in order. Defaults to its `action_names`, or
            else the plan's actions: by value if they are integers, otherwise in the plan's order.

    Attributes:
        plan: The plan.
        tutor: The tutor, or None.
        decision: The decision for the current episode, or None before the first `reset`.

    Examples:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from planner_plugin import EduPlanner, read_logs
        >>> from policies import Always
        >>> rows = [f"{i},0,{i % 2},0.5,{i % 2 + i % 7 / 10},{i % 5 - 2}" for i in range(60)]
        >>> header = "student,step,action,propensity,reward,position"
        >>> with TemporaryDirectory() as directory:
        ...     path = Path(directory, "log.csv")
        ...     _ = path.write_text("\n".join([header, *rows]))
        ...     logs = read_logs(path)
        >>> plan = EduPlanner({"left": Always("0"), "right": Always("1")}, "left").fit(logs)
        >>> features = ["position", "velocity", "angle", "angular_velocity"]
        >>> env = PlannerWrapper(gym.make("CartPole-v1"), plan, features=features)
        >>> observation, info = env.reset(seed=0)
        >>> info["decision"].policy, env.act(observation)
        ('right', 1)
    """

    def __init__(
        self,
        env: gym.Env,
        plan: "Plan | Tutor | str | Path",
        features: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
    ) -> None:
        source = resolve_source(plan)
        self.plan: Plan = source if isinstance(source, Plan) else source.plan
        self.tutor = None if isinstance(source, Plan) else source
        url = PlanUrl(DATA_URL_PREFIX + base64.b64encode(self.plan.to_bytes()).decode())
        url.source = source
        RecordConstructorArgs.__init__(
            self,
            plan=url,
            features=None if features is None else list(features),
            actions=None if actions is None else list(actions),
        )
        gym.Wrapper.__init__(self, env)
        check_runnable(self.plan)
        check_unscaled(env)
        self.decision: Decision | None = None
        self._codec = ObservationCodec(self.plan)
        self._feature_names, self._transforming_wrapper = features, None
        if features is None:
            self._feature_names = get_env_attribute(env, "feature_names")
            self._transforming_wrapper = find_transforming_wrapper(env)
        if self._feature_names is not None:
            check_features(self.plan, self._feature_names)
        self._action_ids = map_actions(
            self.plan,
            env.action_space,
            actions if actions is not None else get_env_attribute(env, "action_names"),
        )
        self._rng = np.random.default_rng()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode and select its policy.

        Args:
            seed: Seeds the environment and, without a tutor, the action sampling.
            options: Passed to the environment. With a tutor, `student` (by default a random id),
                `course` and `cluster` go to `Tutor.start` instead.

        Returns:
            The initial observation, and the info dict with the plan's `Decision` under "decision".
        """
        if self.tutor:
            options = dict(options or {})
            self._student = options.pop("student", uuid.uuid4().hex)
            self._course, cluster = options.pop("course", ""), options.pop("cluster", None)
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation, self._info, self._step_index = observation, info, 0
        if seed is not None:
            # An independent stream: action sampling must not advance or replicate the env's RNG.
            self._rng = np.random.default_rng([seed, *b"planner"])
        features = self._name_features(observation)
        state = self._codec.encode_step(features)
        if self.tutor:
            start = self.tutor.start(self._student, features, course=self._course, cluster=cluster)
            self.decision = Decision(start.policy, start.subgroup, start.reason)
        else:
            self.decision = self.plan.select(state)
        return observation, {**info, "decision": self.decision}

    def act(self, observation: Any = None) -> int:
        """Sample an available action from the selected policy.

        Args:
            observation: The current observation. By default, the last that this wrapper returned.

        Returns:
            An element of the action space, to pass to `step`.
        """
        if self.decision is None:
            raise gym.error.ResetNeeded("Call reset() before act(): it selects the policy.")
        observation = self._observation if observation is None else observation
        features = self._name_features(observation)
        available_actions = self._list_available_actions(observation)
        if self.tutor:
            step = self.tutor.act(
                self._student,
                self._step_index,
                features,
                course=self._course,
                available_actions=available_actions,
            )
            return self._action_ids[self.plan.actions.index(step.action)]
        index, _ = sample_action(
            self.plan,
            self.decision.policy,
            self.plan.encode(features),
            self._rng.random(),
            build_action_mask(self.plan.actions, available_actions),
        )
        return self._action_ids[index]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take `action`. A tutor records the reward, and any other action than `act`'s."""
        if self.decision is None:
            raise gym.error.ResetNeeded("Call reset() before step(): it selects the policy.")
        if self.tutor and action != self.act():
            name = dict(zip(self._action_ids, self.plan.actions, strict=True)).get(int(action))
            self.tutor.record(
                self._student,
                self._step_index,
                action=name or str(action),
                course=self._course,
                override=True,
            )
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.tutor and terminated:
            self.tutor.finish(self._student, float(reward), course=self._course)
        elif self.tutor and reward:
            self.tutor.act(
                self._student, self._step_index, course=self._course, reward=float(reward)
            )
        self._observation, self._info, self._step_index = observation, info, self._step_index + 1
        return observation, reward, terminated, truncated, info

    def _list_available_actions(self, observation: Any) -> list[str] | None:
        has_mask = isinstance(observation, Mapping) and MASK_KEY in observation
        mask = observation[MASK_KEY] if has_mask else self._info.get(MASK_KEY)
        if mask is None:
            return None
        is_available = np.asarray(mask)[np.subtract(self._action_ids, self.action_space.start)]  # type: ignore[attr-defined]
        return [self.plan.actions[index] for index in np.flatnonzero(is_available)]

    def _name_features(self, observation: Any) -> Observation:
        """Map feature names to scalar values, or return a flat array if the names are unknown."""
        if not isinstance(observation, Mapping):
            values = np.ravel(observation)
            return (
                values
                if self._feature_names is None
                else self._label_values(values, self._feature_names)
            )
        entries = {name: np.ravel(value) for name, value in observation.items() if name != MASK_KEY}
        features = {name: values[0] for name, values in entries.items() if len(values) == 1}
        names = self.plan.features if self._feature_names is None else self._feature_names
        unnamed = [name for name in names if name not in features]
        vectors = [values for values in entries.values() if len(values) == len(unnamed) > 1]
        return (
            (features | self._label_values(vectors[0], unnamed)) if len(vectors) == 1 else features
        )

    def _label_values(self, values: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        if self._feature_names is not None and self._transforming_wrapper:
            raise ValueError(
                f"{self._transforming_wrapper} changes the observations that feature_names "
                "describes. Apply it outside PlannerWrapper and call act() with no argument, or "
                "name the new observation's entries with features=."
            )
        if len(values) != len(names):
            raise ValueError(
                f"The observation has {len(values)} values, but there are {len(names)} feature "
                "names. Pass one name for each value as features=."
            )
        return dict(zip(names, values.tolist(), strict=True))


def resolve_source(plan: "Plan | Tutor | str | Path") -> "Plan | Tutor":
    """Load `plan` if it is a path or a data URL, and otherwise return it."""
    if isinstance(plan, PlanUrl):
        return plan.source
    if isinstance(plan, str) and plan.startswith(DATA_URL_PREFIX):
        return Plan.from_bytes(base64.b64decode(plan.removeprefix(DATA_URL_PREFIX)))
    return Plan.load(plan) if isinstance(plan, str | Path) else plan


def check_runnable(plan: Plan) -> None:
    """Raise ValueError if `plan` can select a policy that cannot be run."""
    if names := [name for name in plan.selected_policies if not plan.candidates[name].is_runnable]:
        raise ValueError(
            f"The plan can choose {', '.join(map(repr, names))}, which cannot act on new "
            "students. Fit with a runnable baseline and candidates, and pass your own functions "
            "with Plan.load(path, policies=...)."
        )


def iterate_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield the wrappers of `env`, the outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def check_unscaled(env: gym.Env) -> None:
    """Raise ValueError if a wrapper of `env` rescales observations: a plan reads raw features."""
    for wrapper in iterate_wrappers(env):
        if isinstance(wrapper, RESCALING_WRAPPERS):
            raise ValueError(
                f"{type(wrapper).__name__} rescales the features that the plan reads. Apply it "
                "outside PlannerWrapper, and call act() with no argument."
            )


def find_transforming_wrapper(env: gym.Env) -> str | None:
    """Name a wrapper that changes observations outside the definition of `feature_names`."""
    for wrapper in iterate_wrappers(env):
        if hasattr(wrapper, "feature_names"):
            break
        if isinstance(wrapper, TRANSFORMING_WRAPPERS) and not isinstance(
            wrapper, VALUE_PRESERVING_WRAPPERS
        ):
            return type(wrapper).__name__
    return None


def get_env_attribute(env: gym.Env, attribute: str) -> Sequence[str] | None:
    """Return `attribute` of `env` or of any environment it wraps, or None if it is absent."""
    return env.get_wrapper_attr(attribute) if env.has_wrapper_attr(attribute) else None


def check_features(plan: Plan, names: Sequence[str]) -> None:
    """Raise ValueError if `names` lacks a plan feature: every episode would be a cold start."""
    if missing := [name for name in plan.features if name not in names]:
        raise ValueError(
            f"The environment lacks {len(missing)} of the plan's features, such as "
            f"{missing[0]!r}. Fit on this environment's logs, or pass its feature names as "
            "features=."
        )


def map_actions(plan: Plan, space: gym.Space, names: Sequence[str] | None) -> list[int]:
    """Map the plan's actions to elements of an action space.

    Args:
        plan: Defines the actions.
        space: The environment's action space.
        names: The environment's action names in order, or None to infer them from `plan`.

    Returns:
        The element of `space` for each of `plan.actions`.

    Raises:
        ValueError: If `space` is not Discrete, or `names` does not match `space` and `plan`.
    """
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(f"The action space is {space}, but a plan needs a Discrete one.")
    action_ids = range(int(space.start), int(space.start + space.n))
    if names is None and all(action.removeprefix("-").isdecimal() for action in plan.actions):
        names = [str(action_id) for action_id in action_ids]
    elif names is None:
        names = plan.actions
        warnings.warn(
            f"The environment does not name its actions, so they are assumed to be "
            f"{', '.join(names)}, in this order. Confirm or correct that with actions=.",
            stacklevel=3,
        )
    if len(names) != len(action_ids) or not set(plan.actions) <= set(names):
        raise ValueError(
            f"The plan's actions are {', '.join(plan.actions)}, which do not match the "
            f"environment's {len(action_ids)}. Pass its action names in order as actions=."
        )
    return [action_ids[list(names).index(action)] for action in plan.actions]
