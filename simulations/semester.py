"""Simulation of a semester and of the logs that the tutor would record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from its_env import ACTIONS, FEATURE_NAMES, PROBLEMS, ClassroomLike, Cohort, load_classroom
from planner_plugin.data.dataset import Logs
from planner_plugin.plan import Decision, Plan
from planner_plugin.plan.exploration import Randomizer
from policies import Candidate, Logged, Policy, Uniform

MAX_STUDENT_COUNT = 500_000  # Their logs take 3.4 GB.
STUDENT_STREAM, ACTION_STREAM, POLICY_STREAM = range(3)  # Independent random number streams.


class StepBatch(NamedTuple):
    """One decision of every student.

    Attributes:
        observations: (students, features), before the decision.
        action_probabilities: (students, actions), under the behavior policy.
        action_indices: (students,), the sampled actions.
        rewards: (students,).
    """

    observations: NDArray
    action_probabilities: NDArray
    action_indices: NDArray
    rewards: NDArray


def simulate(
    students: int,
    *,
    classroom: ClassroomLike = "default",
    policies: Policy | Mapping[str, Policy] | None = None,
    plan: Plan | None = None,
    explore: float = 0.0,
    holdback: float = 0.0,
    seed: int = 0,
) -> Logs:
    """Simulate a semester.

    Args:
        students: Number of students.
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        policies: One policy for all students, or several by name, of which each student is
            assigned one uniformly at random. Without `policies` or `plan`, the expert is used.
        plan: Selects each student's policy from the initial observation.
        explore: With `plan`, the probability of a uniformly random candidate, as in `Tutor`.
        holdback: With `plan`, the probability of being held back on its baseline, as in `Tutor`.
        seed: One seed gives the same students and common random numbers under every policy.

    Returns:
        Logs with one episode per student. They contain no latent state.

    Raises:
        ValueError: If `students` is out of range, both `policies` and `plan` are passed, or
            `explore` or `holdback` is passed without `plan`.

    Examples:
        >>> logs = simulate(10, seed=0)
        >>> len(logs), logs.observations.shape
        (10, (120, 142))
    """
    if policies is not None and plan is not None:
        raise ValueError("policies and plan are mutually exclusive. Pass only one.")
    if plan is None and (explore or holdback):
        raise ValueError("--explore and --holdback randomize a plan's assignments. Pass --plan.")
    cohort = enroll_cohort(students, classroom, seed)
    rng = _make_rng(seed, POLICY_STREAM)
    policies_by_name: Mapping[str, Policy]
    if plan is not None:
        randomizer = Randomizer(plan, explore, holdback)
        draws = [
            randomizer.draw_policy(decision, lambda _: rng.random())
            for decision in _select_decisions(plan, cohort.observe())
        ]
        assigned = np.array([draw.policy for draw in draws])
        assigned_propensities = np.array([draw.propensity for draw in draws])
        policies_by_name = {name: plan.candidates[name] for name in np.unique(assigned).tolist()}
    else:
        policies_by_name = _name_policies(policies)
        assigned = rng.choice(list(policies_by_name), students)
        assigned_propensities = np.full(students, 1 / len(policies_by_name))

    steps = roll_out_cohort(cohort, _combine_policies(policies_by_name, assigned), seed)
    observations, behavior, action_indices, rewards = map(_flatten_steps, zip(*steps, strict=True))
    has_assignments = plan is not None or len(policies_by_name) > 1
    return Logs(
        features=FEATURE_NAMES,
        actions=ACTIONS,
        students=np.array([f"s{seed}-{index:06}" for index in range(students)], dtype=object),
        lengths=np.full(students, len(PROBLEMS)),
        observations=observations,
        taken=action_indices,
        rewards=rewards,
        propensities=behavior[np.arange(len(action_indices)), action_indices],
        behavior=behavior,
        weights=np.ones(students),
        outcome_name="normalized learning gain",
        assigned_policies=assigned.astype(object) if has_assignments else None,
        assigned_propensities=assigned_propensities if has_assignments else None,
    )


def enroll_cohort(student_count: int, classroom: ClassroomLike, seed: int) -> Cohort:
    """Sample the cohort that `simulate` uses for `classroom` and `seed`.

    Args:
        student_count: Number of students, at most `MAX_STUDENT_COUNT`.
        classroom: A built-in classroom's name, a TOML file or a `Classroom`.
        seed: Seed of the students and of their responses.

    Returns:
        The cohort just after its pre-test.
    """
    if student_count > MAX_STUDENT_COUNT:
        raise ValueError(f"students must be at most {MAX_STUDENT_COUNT:,}, got {student_count:,}.")
    return Cohort(load_classroom(classroom), student_count, _make_rng(seed, STUDENT_STREAM))


def roll_out_cohort(
    cohort: Cohort, policy: Callable[[NDArray], NDArray], seed: int
) -> Iterator[StepBatch]:
    """Advance a cohort to the end of the course under a policy.

    Args:
        cohort: Modified in place.
        policy: Maps (students, features) observations to (students, actions) probabilities.
        seed: Seed of the action sampling.

    Yields:
        One batch of decisions per problem.
    """
    rng = _make_rng(seed, ACTION_STREAM)
    while not cohort.finished:
        observations = cohort.observe()
        probabilities = policy(observations)
        cumulative = probabilities.cumsum(axis=1)
        uniform_samples = rng.random((cohort.size, 1))
        action_indices = (uniform_samples * cumulative[:, -1:] < cumulative).argmax(axis=1)
        yield StepBatch(observations, probabilities, action_indices, cohort.teach(action_indices))


def bind_to_simulator(name: str, policy: Policy) -> Candidate:
    """Bind a policy to the simulator's features and actions.

    Args:
        name: Name of the policy.
        policy: `Logged` resolves to the simulator's behavior policy, the uniform expert.

    Returns:
        A candidate that accepts the simulator's observations.
    """
    candidate = Candidate.bind(name, policy, FEATURE_NAMES, ACTIONS)
    return bind_to_simulator(name, Uniform()) if isinstance(candidate.policy, Logged) else candidate


def select_policy_names(plan: Plan, initial_observations: NDArray) -> NDArray:
    """Select a policy for each simulated student.

    Args:
        plan: A plan whose features are all in `FEATURE_NAMES`.
        initial_observations: (students, features), in the order of `FEATURE_NAMES`.

    Returns:
        (students,) policy names.
    """
    return np.array([decision.policy for decision in _select_decisions(plan, initial_observations)])


def _select_decisions(plan: Plan, initial_observations: NDArray) -> Sequence[Decision]:
    """Apply `plan` to (students, features) observations in the order of `FEATURE_NAMES`."""
    if missing_features := [name for name in plan.features if name not in FEATURE_NAMES]:
        raise ValueError(
            f"plan requires the feature {missing_features[0]!r}, which the simulator lacks. "
            "Pass a plan that was fitted on simulated logs."
        )
    columns = [FEATURE_NAMES.index(name) for name in plan.features]
    return plan.select_all(initial_observations[:, columns])


def _name_policies(policies: Policy | Mapping[str, Policy] | None) -> Mapping[str, Policy]:
    """Normalize the `policies` argument of `simulate` to a mapping by name."""
    if not policies:
        return {"expert": Uniform()}
    return policies if isinstance(policies, Mapping) else {"policy": policies}


def _combine_policies(
    policies: Mapping[str, Policy], assigned: NDArray
) -> Callable[[NDArray], NDArray]:
    """Return a cohort-level policy that dispatches each student to the `assigned` policy."""
    groups = [
        (bind_to_simulator(name, policy), assigned == name) for name, policy in policies.items()
    ]

    def compute_probabilities(observations: NDArray) -> NDArray:
        probabilities = np.zeros((len(observations), len(ACTIONS)))
        for candidate, mask in groups:
            if mask.any():
                probabilities[mask] = candidate(observations[mask])
        return probabilities

    return compute_probabilities


def _flatten_steps(steps: tuple[NDArray, ...]) -> NDArray:
    """Stack one (students, ...) array per step into (decisions, ...), ordered by student."""
    return np.stack(steps, axis=1).reshape(-1, *steps[0].shape[1:])


def _make_rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[stream]))
