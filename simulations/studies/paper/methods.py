"""The policy selection methods that the paper compares, and `auto`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from planner_plugin import EduPlanner, candidates, paper
from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import Augment, Estimate, Estimator, estimate_all, rrs
from planner_plugin.paper.augmentation import concatenate_logs, synthesize_episodes
from planner_plugin.paper.clustering import find_varying_columns, select_student_centric_features
from planner_plugin.paper.selection import EQ_3, GainTable
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.stats.scaling import standardize
from policies import Policy
from simulations.semester import select_policy_names

BASELINE = "expert"
SWEEP_ESTIMATORS = {"WIS": "wis", "PDIS": "pdis", "FQE": "fqe", "WDR": "wdr", "MAGIC": "magic"}
OPE_ESTIMATORS = {**SWEEP_ESTIMATORS, "Neural FQE": "fqe-neural", "DualDICE": "dualdice"}


@dataclass(frozen=True)
class SelectionResult:
    """The result of one selection method on one history.

    Attributes:
        select: Maps (students, features) initial observations to (students,) policy names.
        estimate: The estimated NLG, or None if the method could not compare the candidates.
    """

    select: Callable[[NDArray], NDArray]
    estimate: float | None


def select_fixed_policy(policy: str, estimate: float | None = None) -> SelectionResult:
    """Return the result that assigns `policy`, valued at `estimate`, to every student."""
    return SelectionResult(lambda observations: np.full(len(observations), policy), estimate)


def select_highest_estimate(estimates: Mapping[str, Estimate]) -> SelectionResult:
    """Select the highest estimate, supported or not, as the paper's baselines do.

    Args:
        estimates: Off-policy estimates by policy name.

    Returns:
        One policy for all students: the baseline if no other policy has a value.
    """
    values = {
        name: estimate.value for name, estimate in estimates.items() if estimate.value is not None
    }
    if values.keys() <= {BASELINE}:
        return select_fixed_policy(BASELINE)
    return select_fixed_policy(*max(values.items(), key=lambda item: item[1]))


class HistoryAnalysis:
    """Logged episodes that trained no candidate, and the methods fitted to them.

    Args:
        logs: Logged episodes. Those that trained a candidate are excluded.
        policies: Candidate policies by name.
        seed: Seed of every method.
    """

    def __init__(self, logs: Logs, policies: Mapping[str, Policy], seed: int) -> None:
        bound_candidates = candidates.bind(policies, logs)
        self.policies, self.seed = policies, seed
        self.candidates = {name: bound_candidates[name] for name in policies}
        self.logs = candidates.exclude_training_episodes(logs, bound_candidates)
        self.targets = candidates.compute_targets(self.candidates, self.logs)
        self._augmentation_cache: dict[bytes, tuple[Logs, Mapping[str, NDArray]]] = {}

    def augment(self, logs: Logs) -> tuple[Logs, Mapping[str, NDArray]]:
        """Apply the paper's augmentation, cached so that the same episodes train one VAE."""
        if (key := logs.fingerprints.tobytes()) not in self._augmentation_cache:
            self._augmentation_cache[key] = paper.augmenter(self.candidates, self.seed)(logs)
        return self._augmentation_cache[key]

    @cached_property
    def rule(self) -> GaussianRule:
        """TICC's subgroups on the distilled features."""
        return paper.fit_partition(self.logs, seed=self.seed)

    def iterate_results(self) -> Iterator[tuple[str, SelectionResult]]:
        """Yield the label and result of each method in Figure 3."""
        yield "Expert", select_fixed_policy(BASELINE, self.logs.mean_return)

        estimators: dict[str, str | Estimator] = {}
        for label, name in OPE_ESTIMATORS.items():
            estimators[label], estimators[f"{label} RRS"] = name, rrs(name)
            estimators[f"{label} AugRRS"] = rrs(name, augment=self.augment)
        for label, estimates in self._estimate_values(estimators).items():
            yield label, select_highest_estimate(estimates)

        all_features_rule = paper.fit_partition(self.logs, distill=False, seed=self.seed)
        for label, estimator in {EQ_3: None, "FQE": "fqe"}.items():
            full_table = self._evaluate_candidates(self.rule, estimator, self.augment)
            for variant, gain_table in {
                "": full_table,
                ", all features": self._evaluate_candidates(
                    all_features_rule, estimator, self.augment
                ),
                ", no augmentation": self._evaluate_candidates(self.rule, estimator, None),
                ", one for all": full_table.merge_subgroups(),
            }.items():
                yield f"Algorithm 1 with {label}{variant}", self._select_by_subgroup(gain_table)

        plan = EduPlanner(self.policies, baseline=BASELINE, seed=self.seed).fit(self.logs)
        gain = plan.findings.plan.gain
        estimated_value = None if gain is None else self.logs.mean_return + gain
        yield (
            "auto",
            SelectionResult(
                lambda observations: select_policy_names(plan, observations), estimated_value
            ),
        )

    def estimate_sweep_point(self, problem_count: int) -> dict[str, dict[str, Estimate]]:
        """Compute one point of Figure 4: AugRRS with one VAE per cluster.

        Args:
            problem_count: Students are clustered on their mean features over this many problems.

        Returns:
            Estimates by estimator label, then by policy name.
        """
        logs = self.logs
        means = standardize(logs.pad_episodes(logs.filled)[:, :problem_count].mean(axis=1))
        ticc = paper.TICC(random_state=self.seed)
        labels = ticc.fit_predict(
            means[:, find_varying_columns(means, select_student_centric_features(logs))]
        )

        def augment(real_logs: Logs) -> tuple[Logs, Mapping[str, NDArray]]:
            groups = [real_logs.subset(labels == label) for label in np.unique(labels)]
            augmented_logs = concatenate_logs(
                [real_logs, *(synthesize_episodes(group, self.seed) for group in groups)]
            )
            return augmented_logs, candidates.compute_targets(self.candidates, augmented_logs)

        return self._estimate_values(
            {label: rrs(name, augment=augment) for label, name in SWEEP_ESTIMATORS.items()}
        )

    def _estimate_values(
        self, estimators: Mapping[str, str | Estimator]
    ) -> dict[str, dict[str, Estimate]]:
        return estimate_all(self.logs, self.targets, estimators, seed=self.seed, draws=0)

    def _evaluate_candidates(
        self, rule: GaussianRule, estimator: str | None, augment: Augment | None
    ) -> GainTable:
        return paper.evaluate_candidates(
            self.logs, self.targets, rule, BASELINE, estimator, augment=augment, seed=self.seed
        )

    def _select_by_subgroup(self, gain_table: GainTable) -> SelectionResult:
        """Select by subgroup. As in the paper, the estimate ignores the winner's curse."""
        subgroups = gain_table.subgroups
        names = np.array([gain_table.names[subgroup.best_index] for subgroup in subgroups])
        gain = gain_table.fractions @ [
            subgroup.scores[subgroup.best_index] for subgroup in subgroups
        ]
        is_identified = any(subgroup.is_identified for subgroup in subgroups)
        estimated_value = self.logs.mean_return + gain if is_identified else None
        return SelectionResult(
            lambda observations: names[gain_table.rule.assign_subgroups(observations)],
            estimated_value,
        )
