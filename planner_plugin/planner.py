"""The pipeline from logs to a plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planner_plugin import candidates, effects
from planner_plugin.candidates import LOGGED
from planner_plugin.data.dataset import Logs
from planner_plugin.data.encoding import map_features_to_columns
from planner_plugin.effects.attrition import AttritionModel
from planner_plugin.effects.problem import Problem
from planner_plugin.effects.settings import EffectSettings
from planner_plugin.estimators.task import check_gamma
from planner_plugin.findings import Findings, PolicySummary
from planner_plugin.parallel import limit_blas_threads
from planner_plugin.plan import Plan
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.rules.records import build_rule_record
from planner_plugin.rules.tree import TreeRule
from planner_plugin.stats.disclosure import MIN_CELL_SIZE
from planner_plugin.subgroups import fit_clusters, summaries
from planner_plugin.subgroups.protected import build_audit_groups, resolve_protected_features
from planner_plugin.subgroups.selection import Selection
from policies import Candidate, Policy

METHODS = ("auto", "paper")
SMALL_SAMPLE_NOTE = (
    f"With fewer than {MIN_CELL_SIZE} students the features are not used, since even their "
    "means would give a student's row away."
)


@dataclass(frozen=True)
class EduPlanner:
    """Learns from past logs which policy to assign to each subgroup of students.

    Attributes:
        candidates: The approved policies, by name. `logged` is chosen only as the baseline.
        baseline: The candidate that is kept unless the logs support a change.
        method: `auto`, or `paper` for Algorithm 1 of Gao, Yang and Chi.
        estimator: The off-policy estimator. The default is the doubly robust estimator of
            `effects` under `auto`, and Eq. 3 under `paper`.
        gamma: Discount in (0, 1].
        seed: The seed of every random draw.
        personalise: False gives everyone the same policy.
        clusterer: For `paper`, a scikit-learn clusterer in place of TICC.
        distill: For `paper`, False clusters on all features, not only those that Eq. 4 keeps.
        augment: Whether the VAE adds synthetic episodes. By default only `paper` does.
        minimize: Whether a lower outcome is better. A gain is then a reduction.
        protected: Columns that are adjusted for and audited by, but never decide an assignment.

    Examples:
        >>> from policies import Always, Uniform
        >>> planner = EduPlanner({"hint": Always("hint"), "random": Uniform()})
        >>> planner.baseline
        'logged'
    """

    candidates: Mapping[str, Policy]
    baseline: str = LOGGED
    method: str = "auto"
    estimator: str | None = None
    gamma: float = 1.0
    seed: int = 0
    personalise: bool = True
    clusterer: Any = None
    distill: bool = True
    augment: bool | None = None
    minimize: bool = False
    protected: Collection[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.protected, str):
            raise ValueError(f"protected must be a list of names, such as [{self.protected!r}].")
        if self.method not in METHODS:
            raise ValueError(f"There is no method {self.method!r}. Use {' or '.join(METHODS)}.")
        if self.baseline not in (names := dict.fromkeys([*self.candidates, LOGGED])):
            raise ValueError(
                f"The baseline {self.baseline!r} is not a candidate. Use one of {', '.join(names)}."
            )
        check_gamma(self.gamma)
        if self.method == "auto" and (self.clusterer is not None or not self.distill):
            raise ValueError("clusterer and distill are settings of method='paper'.")
        if self.augment and self._uses_default_method:
            raise ValueError(
                "The default estimator uses no synthetic episodes. Name another estimator."
            )

    @limit_blas_threads()
    def fit(self, logs: Logs) -> Plan:
        """Find subgroups, and select a policy for each.

        Args:
            logs: Past episodes. Those that trained a candidate are excluded.

        Returns:
            The plan, with its estimated gains in `findings`.
        """
        if len(logs) < MIN_CELL_SIZE:
            logs = _drop_categories(logs)
        bound_candidates = candidates.bind(self.candidates, logs)
        logs = candidates.exclude_training_episodes(logs, bound_candidates)
        targets = candidates.compute_targets(bound_candidates, logs)
        if len(logs) < MIN_CELL_SIZE:
            notes = (*logs.notes, SMALL_SAMPLE_NOTE)
            logs = replace(logs, observations=np.zeros_like(logs.observations), notes=notes)
        protected = resolve_protected_features(self.protected, logs)
        audit_groups = build_audit_groups(protected, logs)
        # The selection methods maximize.
        objective = replace(logs, rewards=-logs.rewards) if self.minimize else logs
        if self._uses_default_method:
            selection = effects.select_policies(
                objective,
                targets,
                baseline=self.baseline,
                personalize=self.personalise,
                protected=protected,
                audit_groups=audit_groups,
                gamma=self.gamma,
            )
        else:
            selection = self._select_by_cluster(objective, bound_candidates, targets, protected)
        policies = {
            name: candidates.summarize_candidate(candidate, targets[name], logs)
            for name, candidate in bound_candidates.items()
        }
        return Plan(
            features=logs.features,
            actions=logs.actions,
            categories=logs.categories,
            feature_means=logs.feature_means,
            rule=selection.rule,
            candidates=bound_candidates,
            findings=self._build_findings(logs, selection, policies, protected, audit_groups),
            feature_specification=logs.feature_specification,
        )

    @property
    def _uses_default_method(self) -> bool:
        return (self.estimator or self.method) == "auto"

    def _fit_partition(self, logs: Logs, protected: Collection[str]) -> GaussianRule:
        """Cluster the students on the features that are not `protected`."""
        is_protected = np.array([feature in protected for feature in logs.features], dtype=bool)
        masked_logs = replace(logs, observations=np.where(is_protected, 0, logs.observations))
        if self.method == "auto":
            rule = fit_clusters(masked_logs, self.seed)
        else:
            from planner_plugin import paper

            rule = paper.fit_partition(
                masked_logs, distill=self.distill, clusterer=self.clusterer, seed=self.seed
            )
        rule = replace(rule, axes=rule.axes * ~is_protected[:, None])
        return rule.round_parameters(logs.initial_observations)

    def _select_by_cluster(
        self,
        logs: Logs,
        bound_candidates: Mapping[str, Candidate],
        targets: Mapping[str, NDArray],
        protected: Collection[str],
    ) -> Selection:
        """Select a policy for each cluster of students, as Algorithm 1 does."""
        from planner_plugin import paper

        augment = self.method == "paper" if self.augment is None else self.augment
        # No tutor can run `logged` anew, so it competes only as the baseline.
        eligible_names = dict.fromkeys([*self.candidates, self.baseline])
        if self.baseline != LOGGED:
            eligible_names.pop(LOGGED, None)
        eligible_targets = {name: targets[name] for name in eligible_names}
        return paper.select_policies(
            logs,
            eligible_targets,
            self._fit_partition(logs, protected),
            baseline=self.baseline,
            estimator=self.estimator,
            augment=paper.augmenter(bound_candidates, self.seed) if augment else None,
            attrition=self._fit_attrition(logs, eligible_targets | dict(targets)),
            personalize=self.personalise,
            gamma=self.gamma,
            seed=self.seed,
        )

    def _fit_attrition(self, logs: Logs, targets: Mapping[str, NDArray]) -> AttritionModel | None:
        """Fit the default method's attrition model, or return None if nobody was censored."""
        problem = Problem.from_logs(logs, targets, self.gamma, EffectSettings())
        model = AttritionModel.from_logs(logs, targets, problem)
        return model if model.censoring_estimator else None

    def _build_findings(
        self,
        logs: Logs,
        selection: Selection,
        policies: Mapping[str, PolicySummary],
        protected: tuple[str, ...],
        audit_groups: Mapping[str, NDArray],
    ) -> Findings:
        rule_record = None
        if isinstance(selection.rule, TreeRule):
            names = [choice.policy for choice in selection.choices]
            rule_record = build_rule_record(selection.rule, names, logs.features, logs.categories)
        return Findings(
            plan=summaries.round_gain(selection.plan),
            best_single=summaries.round_gain(selection.best_single),
            over_single=summaries.round_gain(selection.over_single),
            subgroups=summaries.summarize_subgroups(logs, selection, rule_record, self.gamma),
            baseline=self.baseline,
            method=self.method,
            estimator=selection.estimator,
            gamma=self.gamma,
            seed=self.seed,
            students=len(logs),
            decisions=len(logs.taken),
            mean_return=summaries.compute_coarse_mean(logs.returns(self.gamma)[logs.has_outcome]),
            without_outcome=int((~logs.has_outcome).sum()),
            policies={name: summaries.round_policy_summary(s) for name, s in policies.items()},
            notes=(*logs.notes, *selection.notes),
            assumptions=selection.assumptions,
            sources=dict(logs.sources),
            rule=rule_record,
            outcome=logs.outcome_name,
            minimize=self.minimize,
            design=logs.describe_design(),
            extra_dropout=selection.extra_dropout and summaries.round_gain(selection.extra_dropout),
            protected=protected,
            protected_groups=summaries.summarize_protected_groups(logs, selection, audit_groups),
            trial_spread=summaries.compute_trial_spread(logs, self.gamma),
        )


def _drop_categories(logs: Logs) -> Logs:
    """Remove the categorical columns, whose feature names contain the students' values."""
    indicators = map_features_to_columns(list(logs.categories), logs.categories)
    indices = [index for index, name in enumerate(logs.features) if name not in indicators]
    features = tuple(logs.features[index] for index in indices)
    return replace(
        logs, features=features, observations=logs.observations[:, indices], categories={}
    )
