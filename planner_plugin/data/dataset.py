"""The dataset of logged episodes that every estimator and method reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planner_plugin.data.design import StudyDesign
from planner_plugin.data.fingerprints import combine_digests, hash_contents, hash_ids, match_digests
from planner_plugin.stats.disclosure import MIN_CELL_SIZE, compute_coarse_moments
from planner_plugin.stats.scaling import compute_moments
from planner_plugin.text.names import format_count, format_names

BATCH_CELL_COUNT = 2**19


@dataclass(frozen=True, eq=False, repr=False)
class Logs:
    """Concatenated variable-length episodes: one row per decision, ordered within each student.

    Attributes:
        features: Names of the observations' columns. A text column has one 0/1 feature for each
            of its values, named `column=value`.
        actions: Names of the actions.
        students: (students,), ids as text. An id may recur in another semester.
        lengths: (students,), decisions in each episode.
        observations: (decisions, features), float32, the state before each decision.
            NaN is a missing value.
        taken: (decisions,), index of the action taken.
        rewards: (decisions,), 0 where none was given.
        propensities: (decisions,), β(a|s) of the action taken.
        behavior: (decisions, actions), β(·|s). Where it is estimated it depends on the state
            alone, never on the action taken, so it may disagree with `propensities`.
        weights: (students,), sample weights times inverse probability of censoring weights; 0
            without an outcome.
        semesters: (students,), the cohort's name, if the log has cohorts.
        assigned_policies: (students,), the policy randomly assigned to each student, or "".
        assigned_propensities: (students,), the probability of that assignment; 1 if none.
        plans: (students,), in an export, the hash of the plan that served each student.
        subgroups: (students,), in an export, the subgroup under that plan; "" for a cold start.
        applied_policies: (students,), in an export, the policy that the tutor ran, or "".
        clusters: (students,), the independent unit of each student, if students are dependent.
        sample_weights: (students,), the sampling weights, if the log has them.
        has_left: (students,), whether the student dropped out before the outcome.
        is_truncated: (students,), whether the log ends before the episode did.
        available: (decisions, actions), whether the tutor could take the action.
        design: How treatments were assigned.
        outcome_name: What the return measures, for reports.
        categories: The values of each text column among the features.
        columns: (decisions,) each, the columns that `columns:` policies may read, and the strata
            that are not features.
        has_estimated_propensities: Whether `propensities` were estimated, because the log had none.
        has_action_order: Whether the order of `actions` is known: specified, or numeric.
        feature_specification: For a prepared log, the JSON that defines features from raw events.
        notes: Caveats about the data, for the user. They never contain a student id.
        sources: SHA-256 of each file read, by its name.
    """

    features: tuple[str, ...]
    actions: tuple[str, ...]
    students: NDArray
    lengths: NDArray
    observations: NDArray
    taken: NDArray
    rewards: NDArray
    propensities: NDArray
    behavior: NDArray
    weights: NDArray
    semesters: NDArray | None = None
    assigned_policies: NDArray | None = None
    assigned_propensities: NDArray | None = None
    plans: NDArray | None = None
    subgroups: NDArray | None = None
    applied_policies: NDArray | None = None
    clusters: NDArray | None = None
    sample_weights: NDArray | None = None
    has_left: NDArray | None = None
    is_truncated: NDArray | None = None
    available: NDArray | None = None
    design: StudyDesign = field(default_factory=StudyDesign)
    outcome_name: str = "reward"
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    columns: Mapping[str, NDArray] = field(default_factory=dict)
    has_estimated_propensities: bool = False
    has_action_order: bool = True
    feature_specification: str | None = None
    notes: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.students)

    def __repr__(self) -> str:
        return (
            f"Logs({len(self)} students, {len(self.taken)} decisions, "
            f"{len(self.features)} features, actions {', '.join(self.actions)})"
        )

    @cached_property
    def starts(self) -> NDArray:
        """(students,), the row of each student's first decision."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def episode_indices(self) -> NDArray:
        """(decisions,), the index of each row's student."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def steps(self) -> NDArray:
        """(decisions,), each row's zero-based index within its episode."""
        return np.arange(len(self.taken)) - self.starts[self.episode_indices]

    @cached_property
    def cohort_indices(self) -> NDArray:
        """(decisions,), the index of each row's (semester, assigned policy) pair."""
        codes = np.zeros(len(self), dtype=int)
        for labels in (self.semesters, self.assigned_policies):
            if labels is not None:
                codes = codes * len(self) + np.unique(labels, return_inverse=True)[1]
        return np.unique(codes, return_inverse=True)[1][self.episode_indices]

    @cached_property
    def cluster_indices(self) -> NDArray:
        """(students,), the index of each student's independent unit, without gaps from 0."""
        if self.clusters is None:
            return np.arange(len(self))
        return np.unique(self.clusters, return_inverse=True)[1]

    @cached_property
    def feature_means(self) -> NDArray:
        """(features,), the imputed values: means over students, too coarse to reveal one."""
        student_means = np.empty((len(self), len(self.features)), order="F")
        for students, rows in self.list_batches(len(self.features)):
            values, starts = self.observations[rows], self.starts[students] - rows.start
            counts = self.lengths[students, None]
            if (is_missing := np.isnan(values)).any():
                values, counts = np.nan_to_num(values), np.add.reduceat(~is_missing, starts)
            totals = np.add.reduceat(values, starts)
            student_means[students] = totals / np.where(counts > 0, counts, np.nan)
        if len(self) < MIN_CELL_SIZE:  # A plan reads no feature of so few students.
            return compute_moments(student_means)[0].astype(np.float32)
        return compute_coarse_moments(student_means)[0].astype(np.float32)

    @cached_property
    def filled(self) -> NDArray:
        """(decisions, features), the mean-imputed observations."""
        if not np.isnan(self.observations.min(initial=0)):
            return self.observations
        return np.where(np.isnan(self.observations), self.feature_means, self.observations)

    @cached_property
    def fingerprints(self) -> NDArray:
        """(students,), a uint64 digest that recognizes each episode in another log.

        It covers the observations and actions, so it cannot be recomputed from an id, and
        `match_fingerprints` finds it after a change of ids.
        """
        return combine_digests(*self._hash_episodes(self.features))

    @cached_property
    def id_fingerprints(self) -> NDArray:
        """(students,), a uint64 digest of the id and actions, as version 1 policy files store."""
        return hash_ids(self.students, self._list_episode_actions())

    def match_fingerprints(self, fingerprints: ArrayLike, features: Sequence[str] = ()) -> NDArray:
        """Find the episodes that are among `fingerprints`.

        Args:
            fingerprints: `fingerprints` or `id_fingerprints` of other logs.
            features: The features of those logs, if they may be fewer than these logs have.

        Returns:
            (students,) mask.
        """
        stored = np.asarray(fingerprints, np.uint64)
        is_match = np.isin(self.id_fingerprints, stored)
        is_match |= match_digests(*self._hash_episodes(self.features), stored)
        if features and set(features) < set(self.features):
            is_match |= match_digests(*self._hash_episodes(features), stored)
        return is_match

    def _hash_episodes(self, features: Sequence[str]) -> tuple[NDArray, NDArray]:
        """Return (students,) digests of `features` and the actions, without and with the id."""
        key = tuple(sorted(features, key=str.casefold))
        if key not in self._digests:
            indices = [self.features.index(feature) for feature in key]
            episodes = (rows[:, indices] for rows in np.split(self.observations, self.starts[1:]))
            contents = hash_contents(episodes, self._list_episode_actions())
            self._digests[key] = contents, hash_ids(self.students, contents.astype(str)[:, None])
        return self._digests[key]

    @cached_property
    def _digests(self) -> dict[tuple[str, ...], tuple[NDArray, NDArray]]:
        return {}

    def _list_episode_actions(self) -> list[NDArray]:
        names = np.array([action.casefold() for action in self.actions], dtype=object)
        return np.split(names[self.taken], self.starts[1:])

    def describe_design(self) -> str:
        """Return the study design in plain language, without any student's id."""
        design, cluster_count = self.design, self.cluster_indices.max() + 1
        is_drawn = self.assigned_propensities is not None and (self.assigned_propensities < 1).any()
        if design.level == "cluster":
            unit = f"to {cluster_count:,} whole groups ({design.cluster_column})"
        else:
            unit = "once for each student" if is_drawn else "separately at each decision"
        if self.has_estimated_propensities:
            method = "with probabilities that had to be estimated"
        else:
            method = "at random" if is_drawn or (self.propensities < 1).any() else "not at random"
        clauses = [f"Teaching was assigned {unit}, {method}"]
        if adjusted_columns := design.strata + design.time_columns:
            clauses.append(f"comparisons are made within {format_names(adjusted_columns)}")
        if self.clusters is not None and design.level != "cluster":
            column = design.cluster_column or "cluster"
            clauses.append(f"{cluster_count:,} groups ({column}) are the independent units")
        if self.sample_weights is not None:
            clauses.append("students count by their sampling weights")
        if self.has_left is not None and self.has_left.any():
            clauses.append(f"{format_count(self.has_left.sum(), 'student')} left early")
        if design.dropout_outcome is not None:
            clauses.append(f"students who left score {design.dropout_outcome:g}")
        if self.is_truncated is not None and self.is_truncated.any():
            clauses.append(f"the log cuts {format_count(self.is_truncated.sum(), 'episode')} short")
        return "; ".join(clauses) + "."

    def list_batches(self, column_count: int) -> list[tuple[slice, slice]]:
        """Split the episodes into batches, in which `column_count` columns fit the CPU cache.

        Returns:
            The students and the rows of each batch.
        """
        batch_indices = self.starts * column_count // BATCH_CELL_COUNT
        bounds = [*np.flatnonzero(np.diff(batch_indices, prepend=-1)), len(self)]
        row_bounds = np.append(self.starts, len(self.taken))
        return [(slice(a, b), slice(row_bounds[a], row_bounds[b])) for a, b in pairwise(bounds)]

    def sum_by_episode(self, values: NDArray) -> NDArray:
        """Sum (decisions, ...) within each student, to (students, ...)."""
        return np.add.reduceat(values, self.starts, axis=0)

    def compute_lag_and_cumsum(self, values: NDArray) -> tuple[NDArray, NDArray]:
        """Return the previous row and the sum of all earlier rows, within each episode.

        Args:
            values: (decisions, ...).

        Returns:
            Two arrays of the shape of `values`, both 0 at the first step.
        """
        previous = np.roll(values, 1, axis=0)
        previous[self.starts] = 0
        sums = previous.cumsum(axis=0)
        return previous, sums - sums[self.starts].repeat(self.lengths, axis=0)

    def compute_step_means(self, values: NDArray) -> NDArray:
        """Replace each row of (decisions, ...) `values` by the mean of the rows at its step."""
        return self.average_by_step(values).take(self.steps, axis=0)

    def average_by_step(self, values: NDArray) -> NDArray:
        """Average (decisions, ...) over the students, to (maximum episode length, ...)."""
        means = np.empty((self.lengths.max(), *values.shape[1:]), values.dtype)
        for step in range(len(means)):
            means[step] = values.take(self.starts[self.lengths > step] + step, axis=0).mean(axis=0)
        return means

    def gather_logged_actions(self, values: NDArray) -> NDArray:
        """Index the last axis of (decisions, ..., actions) `values` by the logged action."""
        return values[np.arange(len(values)), ..., self.taken]

    @cached_property
    def initial_observations(self) -> NDArray:
        """(students, features), the observation before each student's first decision."""
        return self.observations[self.starts]

    @property
    def ends(self) -> NDArray:
        """(students,), the row of each student's last decision."""
        return self.starts + self.lengths - 1

    @property
    def has_outcome(self) -> NDArray:
        """(students,), whether the outcome was observed."""
        return self.weights > 0

    def returns(self, gamma: float = 1.0) -> NDArray:
        """Compute each episode's discounted return.

        Args:
            gamma: The discount factor.

        Returns:
            (students,), undefined where `has_outcome` is False.
        """
        return self.sum_by_episode(self.rewards * gamma**self.steps)

    @property
    def mean_return(self) -> float:
        """The unweighted mean return of the students who have an outcome."""
        return float(self.returns()[self.has_outcome].mean())

    def pad_episodes(self, values: NDArray, fill_value: float = 0.0) -> NDArray:
        """Pad episodes to equal length.

        Args:
            values: (decisions, ...).
            fill_value: The value after the end of an episode.

        Returns:
            (students, maximum episode length, ...).
        """
        padded = np.full(
            (len(self), self.lengths.max(), *values.shape[1:]), fill_value, values.dtype
        )
        padded[self.episode_indices, self.steps] = values
        return padded

    def get_rows(self, students: ArrayLike) -> NDArray:
        """Return the row indices of `students`, a mask or indices that may repeat."""
        selected = np.arange(len(self))[np.asarray(students)]
        lengths = self.lengths[selected]
        offsets = self.starts[selected] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(offsets, lengths)

    def subset(self, students: ArrayLike) -> Self:
        """Select episodes.

        Args:
            students: A (students,) mask, or indices that may repeat.

        Returns:
            The selected episodes, in the order of `students`.
        """
        selected, rows = np.asarray(students), self.get_rows(students)
        changes = {
            name: values[indices]
            for names, indices in ((PER_DECISION_FIELDS, rows), (PER_STUDENT_FIELDS, selected))
            for name in names
            if (values := getattr(self, name)) is not None
        }
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, **changes)


PER_DECISION_FIELDS = ("observations", "taken", "rewards", "propensities", "behavior", "available")
PER_STUDENT_FIELDS = (
    "students",
    "lengths",
    "weights",
    "semesters",
    "assigned_policies",
    "assigned_propensities",
    "plans",
    "subgroups",
    "applied_policies",
    "clusters",
    "sample_weights",
    "has_left",
    "is_truncated",
)
