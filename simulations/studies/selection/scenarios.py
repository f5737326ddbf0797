"""Scenarios: a source of logs, its candidate policies and their ground truth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from its_env import ACTIONS, FEATURE_NAMES, Classroom
from planner_plugin import Logs
from policies import Always, Policy, Uniform
from simulations.semester import simulate
from simulations.studies.selection.aipw import Experiment
from simulations.studies.selection.designs import Design
from simulations.studies.selection.scoring import Scorer
from simulations.truth import Truth, true_values

PAPER_STUDENT_COUNT = 1148
FIXED_ACTIONS, OFFLINE_DQNS, ONLINE_DQNS = "fixed actions", "offline DQNs", "online DQNs"


class Scenario(Protocol):
    """A policy selection problem with a known answer."""

    @property
    def student_count(self) -> int:
        """The number of students in a full-size history."""

    def build_candidates(self, seed: int) -> Mapping[str, Policy]:
        """Return the candidates by name. Those that are trained use other students."""

    def build_scorer(self, policies: Mapping[str, Policy], student_count: int, seed: int) -> Scorer:
        """Compute the ground truth of `policies` on `student_count` test students."""

    def simulate_history(
        self, policies: Mapping[str, Policy], student_count: int, seed: int
    ) -> tuple[Logs, Experiment | None]:
        """Return logs, and the same data as an `Experiment` if each student is randomized once."""


@dataclass(frozen=True)
class ClassroomScenario:
    """The simulated tutor under the expert, which randomizes every step and is the baseline.

    Attributes:
        classroom: The student model.
        candidate_set: `FIXED_ACTIONS`, `OFFLINE_DQNS` or `ONLINE_DQNS`.
        has_sequence_candidate: Whether `alternate_example_and_practice` is a candidate too.
        student_count: The number of students in a full-size history.
    """

    classroom: Classroom
    candidate_set: str = FIXED_ACTIONS
    has_sequence_candidate: bool = False
    student_count: int = PAPER_STUDENT_COUNT

    def build_candidates(self, seed: int) -> Mapping[str, Policy]:
        policies: dict[str, Policy] = {"expert": Uniform()}
        if self.has_sequence_candidate:
            policies["WE-PS"] = alternate_example_and_practice
        if self.candidate_set == FIXED_ACTIONS:
            return {**policies, **{action: Always(action) for action in ACTIONS}}
        from planner_plugin.training import train_offline
        from simulations.training import train_online  # Imports torch.

        if self.candidate_set == ONLINE_DQNS:
            return {**policies, **train_online(self.classroom, seed)}
        logs = simulate(PAPER_STUDENT_COUNT, classroom=self.classroom, seed=seed)
        return {**policies, **train_offline(logs, seed, fold_count=0)}

    def build_scorer(self, policies: Mapping[str, Policy], student_count: int, seed: int) -> Scorer:
        truth = true_values(policies, classroom=self.classroom, students=student_count, seed=seed)
        values = truth.values | {"logged": truth.values["expert"]}
        return Scorer(replace(truth, values=values), ("expert", "logged"))

    def simulate_history(
        self, policies: Mapping[str, Policy], student_count: int, seed: int
    ) -> tuple[Logs, None]:
        return simulate(student_count, classroom=self.classroom, seed=seed), None


@dataclass(frozen=True)
class TrialScenario:
    """A whole-policy trial: each student keeps one uniformly drawn candidate for the course.

    Attributes:
        classroom: The student model.
        baseline: `expert`, which is then an arm beside the fixed actions, or `logged`, the
            mixture of the arms.
        student_count: The number of students in a full-size history.
    """

    classroom: Classroom
    baseline: str
    student_count: int = PAPER_STUDENT_COUNT

    def build_candidates(self, seed: int) -> Mapping[str, Policy]:
        policies: dict[str, Policy] = {action: Always(action) for action in ACTIONS}
        return {"expert": Uniform(), **policies} if self.baseline == "expert" else policies

    def build_scorer(self, policies: Mapping[str, Policy], student_count: int, seed: int) -> Scorer:
        truth = true_values(policies, classroom=self.classroom, students=student_count, seed=seed)
        values = truth.values | {"logged": np.mean(list(truth.values.values()), axis=0)}
        return Scorer(replace(truth, values=values), (self.baseline,))

    def simulate_history(
        self, policies: Mapping[str, Policy], student_count: int, seed: int
    ) -> tuple[Logs, Experiment]:
        logs = simulate(student_count, classroom=self.classroom, policies=policies, seed=seed)
        names, arms = np.unique(np.asarray(logs.assigned_policies, str), return_inverse=True)
        propensities = np.full((student_count, len(names)), 1 / len(policies))
        features = logs.initial_observations.astype(float)
        return logs, Experiment(tuple(names), features, arms, propensities, logs.returns())


@dataclass(frozen=True)
class OneStepScenario:
    """One decision per student, with true propensities. The baseline is `logged`.

    A student's type is the best action, and the unit is 1% of the outcome's standard deviation.

    Attributes:
        design: The data-generating process.
        student_count: The number of students in a full-size history.
    """

    design: Design
    student_count: int = 1000

    @property
    def actions(self) -> tuple[str, ...]:
        """The action names, which are also those of the candidates."""
        action_count = self.design(1, np.random.default_rng(0)).means.shape[1]
        return tuple(f"a{index}" for index in range(action_count))

    def build_candidates(self, seed: int) -> Mapping[str, Policy]:
        return {action: Always(action) for action in self.actions}

    def build_scorer(self, policies: Mapping[str, Policy], student_count: int, seed: int) -> Scorer:
        population = self.design(student_count, np.random.default_rng(seed))
        values = dict(zip(self.actions, population.means.T, strict=True))
        values["logged"] = population.logged_values
        truth = Truth(population.features, population.means.argmax(axis=1), values)
        return Scorer(truth, ("logged",), unit=population.outcome_std / 100)

    def simulate_history(
        self, policies: Mapping[str, Policy], student_count: int, seed: int
    ) -> tuple[Logs, Experiment]:
        rng = np.random.default_rng(seed)
        population = self.design(student_count, rng)
        features, propensities = population.features, population.propensities
        rows, arms = np.arange(student_count), rng.multinomial(1, propensities).argmax(axis=1)
        outcomes = rng.normal(population.means[rows, arms], population.noise_std)
        logs = Logs(
            features=tuple(f"x{index + 1}" for index in range(features.shape[1])),
            actions=self.actions,
            students=rows.astype(str).astype(object),
            lengths=np.ones(student_count, int),
            observations=features.astype(np.float32, order="C"),
            taken=arms,
            rewards=outcomes,
            propensities=propensities[rows, arms],
            behavior=propensities,
            weights=np.ones(student_count),
        )
        return logs, Experiment(self.actions, features, arms, propensities, outcomes)


def alternate_example_and_practice(observations: NDArray) -> NDArray:
    """Return the (rows, actions) probabilities of `PS` after a `WE`, and of `WE` otherwise."""
    follows_example = observations[:, FEATURE_NAMES.index("last_was_WE")] > 0.5
    indices = np.where(follows_example, ACTIONS.index("PS"), ACTIONS.index("WE"))
    return np.eye(len(ACTIONS))[indices]
