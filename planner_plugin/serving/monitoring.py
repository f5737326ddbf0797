"""The running results of a semester: enrollment, dropout, and each plan against its baseline."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.plan import Plan
from planner_plugin.serving.pauses import Pauses
from planner_plugin.serving.sequential import SequentialInterval, estimate_difference
from planner_plugin.serving.storage.queries import select_episode_summaries
from planner_plugin.serving.storage.records import Control, format_timestamp
from planner_plugin.serving.storage.store import Store

FAMILYWISE_ERROR_RATE = 0.05  # Over all of a plan's intervals and all looks.
DEFAULT_DROPOUT_DAYS = 14.0
MAX_DROPOUT_DAYS = 3650


@dataclass(frozen=True)
class Comparison:
    """The plan against the baseline, among students whom the plan moves off the baseline.

    Attributes:
        subgroups: The names of the subgroups that it covers.
        policies: The policies that the plan selects for them.
        gain: The improvement of the return: a reduction if the plan minimizes.
        extra_dropout: The increase of the dropout rate.
    """

    subgroups: tuple[str, ...]
    policies: tuple[str, ...]
    gain: SequentialInterval
    extra_dropout: SequentialInterval


@dataclass(frozen=True)
class Trial:
    """The episodes of one plan in one term.

    Attributes:
        plan: The plan.
        subgroups: (students,) subgroup names, None for a cold start.
        policies: (students,) assigned policies.
        propensities: (students,) probabilities of `policies`.
        clusters: (students,) cluster indices. A student without a cluster has a unique one.
        start_times: (students,) timestamps of the assignments.
        returns: (students,) undiscounted returns, NaN without an outcome.
        dropouts: (students,) 1 for a dropout, otherwise 0, or NaN if enrolled too recently.
    """

    plan: Plan
    subgroups: NDArray
    policies: NDArray
    propensities: NDArray
    clusters: NDArray
    start_times: NDArray
    returns: NDArray
    dropouts: NDArray

    @classmethod
    def from_rows(cls, plan: Plan, rows: list) -> Self:
        """Build the trial of `plan` from its `rows` of `select_episode_summaries`."""
        _, subgroups, policies, propensities, clusters, times, returns, dropouts = zip(
            *rows, strict=True
        )
        first_index_by_cluster: dict[str, int] = {}
        cluster_indices = [
            index if cluster is None else first_index_by_cluster.setdefault(cluster, index)
            for index, cluster in enumerate(clusters)
        ]
        return cls(
            plan,
            np.array(subgroups, object),
            np.array(policies, object),
            np.array(propensities),
            np.array(cluster_indices),
            np.array(times, object),
            np.array(returns, float),
            np.array(dropouts, float),
        )

    @property
    def policy_by_subgroup(self) -> dict[str, str]:
        """The planned policy of each subgroup that the plan moves off the baseline."""
        subgroups = self.plan.findings.subgroups
        return {s.name: s.policy for s in subgroups if s.policy != self.plan.baseline}

    def compare_arms(self, subgroups: Collection[str], pauses: Pauses) -> Comparison:
        """Compare the randomized arms by intention to treat.

        Args:
            subgroups: Keys of `policy_by_subgroup`.
            pauses: A resume discards the students who enrolled before it. Otherwise their evidence
                would pause the policy again at once.

        Returns:
            Intervals that hold simultaneously with the plan's others, by Bonferroni's correction.
        """
        policy_by_subgroup = self.policy_by_subgroup
        arm_weights = np.zeros((2, len(self.policies)))
        for subgroup in subgroups:
            policy = policy_by_subgroup[subgroup]
            is_included = (self.subgroups == subgroup) & (self.propensities < 1)
            is_included &= self.start_times > pauses.get_resume_time(policy)
            is_in_arm = np.array([self.policies == policy, self.policies == self.plan.baseline])
            arm_weights += is_in_arm * is_included / self.propensities
        # With one subgroup, the overall comparison is the same as the subgroup's.
        comparison_count = len(policy_by_subgroup) + (len(policy_by_subgroup) != 1)
        alpha = FAMILYWISE_ERROR_RATE / (2 * comparison_count)
        utilities = -self.returns if self.plan.findings.minimize else self.returns
        return Comparison(
            subgroups=tuple(subgroups),
            policies=tuple(dict.fromkeys(policy_by_subgroup[name] for name in subgroups)),
            gain=estimate_difference(utilities, arm_weights, self.clusters, alpha),
            extra_dropout=estimate_difference(self.dropouts, arm_weights, self.clusters, alpha),
        )


@dataclass(frozen=True)
class PlanStatus:
    """The students of one plan. A student counts once per course.

    Attributes:
        plan: The plan's SHA-256.
        baseline: The name of its baseline.
        students: Enrolled students.
        cold_starts: Students with an incomplete or out-of-distribution initial observation.
        randomized: Students whose policy had a probability below 1.
        finished: Students with an outcome.
        dropouts: Students with no outcome, and no record within the dropout timeout.
        policies: The number of students assigned to each policy.
        overall: The comparison over all subgroups that the plan moves off the baseline.
        subgroups: The comparison within each of them.
    """

    plan: str
    baseline: str
    students: int
    cold_starts: int
    randomized: int
    finished: int
    dropouts: int
    policies: dict[str, int]
    overall: Comparison
    subgroups: list[Comparison]


@dataclass(frozen=True)
class Status:
    """The state of the latest semester, and the keys of `status --json`.

    Attributes:
        semester: Its name, or None if it was not named.
        plans: One entry for each plan that has enrolled a student in it.
        pauses: The pauses in force.
    """

    semester: str | None
    plans: list[PlanStatus]
    pauses: list[Control]


def check_dropout_days(dropout_days: float) -> None:
    """Raise ValueError unless `dropout_days` is in (0, MAX_DROPOUT_DAYS]."""
    if not 0 < dropout_days <= MAX_DROPOUT_DAYS:
        raise ValueError(
            f"--dropout-days is {dropout_days}. Give a number above 0, up to {MAX_DROPOUT_DAYS}."
        )


def read_trials(
    store: Store, term: str, dropout_days: float, load_plan: Callable[[str], Plan]
) -> list[Trial]:
    """Read the episodes of `term`, as one trial for each plan.

    Args:
        store: The store.
        term: The term.
        dropout_days: Days without a record after which an unfinished episode is a dropout.
        load_plan: Maps a SHA-256 to its plan.
    """
    cutoff = format_timestamp(datetime.now(UTC) - timedelta(days=dropout_days))
    rows_by_plan: dict[str, list] = {}
    with store.database.read() as connection:
        for row in connection.execute(select_episode_summaries(term, cutoff)).all():
            rows_by_plan.setdefault(row[0], []).append(row)
    return [Trial.from_rows(load_plan(sha256), rows) for sha256, rows in rows_by_plan.items()]


def read_status(store: Store, dropout_days: float = DEFAULT_DROPOUT_DAYS) -> Status:
    """Summarize the latest semester of `store`. See `read_trials` for `dropout_days`."""
    check_dropout_days(dropout_days)
    term, pauses = store.get_latest_term(), Pauses(store.list_controls())
    trials = read_trials(store, term, dropout_days, lambda h: Plan.from_bytes(store.get_plan(h)))
    plans = [
        PlanStatus(
            plan=trial.plan.sha256,
            baseline=trial.plan.baseline,
            students=len(trial.policies),
            cold_starts=trial.subgroups.tolist().count(None),
            randomized=int((trial.propensities < 1).sum()),
            finished=int(np.isfinite(trial.returns).sum()),
            dropouts=int(np.nansum(trial.dropouts)),
            policies=dict(sorted(Counter(trial.policies).items())),
            overall=trial.compare_arms(trial.policy_by_subgroup, pauses),
            subgroups=[trial.compare_arms([name], pauses) for name in trial.policy_by_subgroup],
        )
        for trial in sorted(trials, key=lambda trial: trial.start_times.min())
    ]
    return Status(term or None, plans, pauses.active)
