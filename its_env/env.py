"""The tutor as a Gymnasium environment, for one student or for many at once."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from its_env.classroom import ClassroomLike, load_classroom
from its_env.cohort import Cohort
from its_env.curriculum import ACTIONS, PROBLEMS
from its_env.features import FEATURE_NAMES, MAX_FEATURE_VALUE

Info = dict[str, Any]


class BaseTutorEnv:
    """State and text rendering shared by the single and the vector environment."""

    feature_names = FEATURE_NAMES
    action_names = ACTIONS
    render_mode: str | None

    def __init__(self, classroom: ClassroomLike, render_mode: str | None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode must be None or 'ansi', got {render_mode!r}.")
        self.classroom = load_classroom(classroom)
        self.render_mode = render_mode
        self.single_action_space: gym.Space = gym.spaces.Discrete(len(ACTIONS))
        self.single_observation_space: gym.Space = gym.spaces.Box(
            0, MAX_FEATURE_VALUE, (len(FEATURE_NAMES),)
        )
        self._cohort: Cohort | None = None

    @property
    def cohort(self) -> Cohort:
        """The current students, including latent state that a policy must not read."""
        if self._cohort is None:
            raise gym.error.ResetNeeded("The environment has no students. Call reset() first.")
        return self._cohort

    def render_student(self, index: int) -> str:
        """Return a text summary of the observable history of the student at `index`."""
        history, problem_count = self.cohort.history, self.cohort.history.problem_count
        counts = zip(ACTIONS, history.action_counts[:, index], strict=True)
        totals = {name: history.overall[name][index] for name in ("seconds", "errors", "hints")}
        return (
            f"Pre-test {history.pretest[index]:.0%}. "
            f"{problem_count} of {len(PROBLEMS)} problems done: "
            f"{', '.join(f'{count:.0f} {action}' for action, count in counts)}.\n"
            f"{totals['seconds'] / 60:.0f} minutes, {totals['errors']:.0f} errors, "
            f"{totals['hints']:.0f} hints.\n"
            f"Next: {'nothing' if self.cohort.finished else PROBLEMS[problem_count].title}."
        )


class ProbabilityITS(BaseTutorEnv, gym.Env):
    """One student's course in a probability tutor.

    ## Action Space
    How to teach the next problem: 0, a worked example (WE); 1, problem solving (PS); 2,
    collaborative problem solving (CPS), in which each step is elicited with probability 0.5.

    ## Observation Space
    142 float32 statistics of the student's responses so far, named in `feature_names`.

    ## Rewards
    0 until the last problem, then NLG = (post - pre) / sqrt(1 - pre).

    ## Starting State
    A student sampled from the classroom has just taken the pre-test.

    ## Episode End
    Terminates after the twelfth problem. It is never truncated.

    ## Arguments
    `classroom`: a built-in classroom's name, or a TOML file. `render_mode`: "ansi" for text.

    Examples:
        >>> env = gym.make("ProbabilityITS-v0", classroom="default")
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(ACTIONS.index("PS"))
        >>> observation.shape, reward, terminated
        ((142,), 0.0, False)
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self, classroom: ClassroomLike = "default", render_mode: str | None = None
    ) -> None:
        super().__init__(classroom, render_mode)
        self.action_space = self.single_action_space
        self.observation_space = self.single_observation_space

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[NDArray, Info]:
        super().reset(seed=seed)
        self._cohort = Cohort(self.classroom, 1, self.np_random)
        return self.cohort.observe()[0], {}

    def step(self, action: int) -> tuple[NDArray, float, bool, bool, Info]:
        reward = self.cohort.teach([action])
        return self.cohort.observe()[0], float(reward[0]), self.cohort.finished, False, {}

    def render(self) -> Any:
        return self.render_student(0) if self.render_mode else None


class ProbabilityVectorEnv(BaseTutorEnv, VectorEnv):
    """Vectorized `ProbabilityITS`. All episodes terminate together, and the next `step` resets.

    Args:
        num_envs: Number of students.
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        render_mode: "ansi" for text, or None.
    """

    metadata = ProbabilityITS.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        classroom: ClassroomLike = "default",
        render_mode: str | None = None,
    ) -> None:
        super().__init__(classroom, render_mode)
        self.num_envs = num_envs
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[NDArray, Info]:
        if not np.all((options or {}).get("reset_mask", True)):
            raise ValueError("reset_mask must be all True: the students advance synchronously.")
        super().reset(seed=seed)
        self._cohort = Cohort(self.classroom, self.num_envs, self.np_random)
        return self.cohort.observe(), {}

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray, Info]:
        if self.cohort.finished:
            observations, rewards = self.reset()[0], np.zeros(self.num_envs)
        else:
            rewards = self.cohort.teach(actions)
            observations = self.cohort.observe()
        terminated = np.full(self.num_envs, self.cohort.finished)
        return observations, rewards, terminated, np.zeros_like(terminated), {}

    def render(self) -> Any:
        indices = range(self.num_envs)
        return tuple(map(self.render_student, indices)) if self.render_mode else None
