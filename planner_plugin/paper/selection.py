"""Algorithm 1, lines 4 to 8: policy selection by subgroup, with confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from planner_plugin.candidates import compute_targets
from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import Augment
from planner_plugin.estimators.bounds import infer_value_bounds
from planner_plugin.estimators.registry import MODEL_BASED_ESTIMATORS, resolve_estimator
from planner_plugin.findings import NO_CHANGE, Choice, Gain
from planner_plugin.paper.attrition import Attrition, add_attrition_biases
from planner_plugin.paper.gains import SETTINGS, SubgroupGains, build_gain, clip_gain
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.subgroups.selection import Selection
from policies import Candidate

EQ_3 = "Eq. 3"
ASSUMPTIONS = (
    "The tutor's actions depended only on what the log records, with the probabilities it gives.",
    "Future students resemble the past students of their subgroup.",
    "A chosen policy's interval holds for all candidates at once, so picking the winner does not "
    "bias it. Its gain is judged by one half of the students where the other half picks it.",
)
AUGMENTATION_ASSUMPTION = (
    "Synthetic episodes took part in the choice. Gains and intervals rest on real ones."
)


def augmenter(candidates: Mapping[str, Candidate], seed: int = 0) -> Augment:
    """Build the augmentation function of Algorithm 1's line 5 and of AugRRS.

    Args:
        candidates: Bound policies by name, from `planner_plugin.candidates.bind`.
        seed: Seed of the VAE's training and sampling.

    Returns:
        A function that appends one synthetic episode per real one to its logs, and returns the
        result with each candidate's (decisions, actions) probabilities.

    Examples:
        >>> from planner_plugin.candidates import bind
        >>> from planner_plugin.estimators import rrs
        >>> from policies import Uniform
        >>> from simulations.semester import simulate
        >>> candidates = bind({"uniform": Uniform()}, simulate(20))
        >>> estimator = rrs("wis", augment=augmenter(candidates))
    """

    def augment(logs: Logs) -> tuple[Logs, dict[str, NDArray]]:
        # Deferred because the module imports torch.
        from planner_plugin.paper.augmentation import concatenate_logs, synthesize_episodes

        augmented_logs = concatenate_logs([logs, synthesize_episodes(logs, seed)])
        return augmented_logs, compute_targets(candidates, augmented_logs)

    return augment


def select_policies(
    logs: Logs,
    targets: Mapping[str, NDArray],
    rule: GaussianRule,
    *,
    baseline: str,
    estimator: str | None = None,
    augment: Augment | None = None,
    attrition: Attrition | None = None,
    personalize: bool = True,
    gamma: float = 1.0,
    seed: int = 0,
) -> Selection:
    """Select for each subgroup the supported policy with the highest estimated value.

    Args:
        logs: Logged episodes.
        targets: (decisions, actions) by name, each candidate's π(·|s) in the logged states.
        rule: Assigns students to subgroups.
        baseline: The candidate that is kept unless another has a higher estimate.
        estimator: Estimator name. None is Eq. 3.
        augment: From `augmenter`. None is the "without augmentation" ablation.
        attrition: The attrition model, with policies indexed as in `targets`. None if nobody left
            or was truncated.
        personalize: False is the "generalized" ablation, with one policy for all students.
        gamma: Discount factor in (0, 1].
        seed: Seed of the resamples and of a randomized estimator.

    Returns:
        Each subgroup's policy, with gains and confidence intervals.
    """
    gain_table = evaluate_candidates(
        logs,
        targets,
        rule,
        baseline,
        estimator,
        augment=augment,
        attrition=attrition,
        gamma=gamma,
        seed=seed,
    )
    selection = (gain_table if personalize else gain_table.merge_subgroups()).to_selection()
    if attrition is None or attrition.estimator is None:
        return selection
    names = list(targets)
    policy_indices = np.array([names.index(choice.policy) for choice in selection.choices])
    chosen = policy_indices[selection.rule.assign_subgroups(logs.initial_observations)]
    extra_dropout = attrition.estimate_extra_dropout(chosen, names.index(baseline))
    return replace(selection, extra_dropout=extra_dropout)


def evaluate_candidates(
    logs: Logs,
    targets: Mapping[str, NDArray],
    rule: GaussianRule,
    baseline: str,
    estimator: str | None,
    *,
    augment: Augment | None = None,
    attrition: Attrition | None = None,
    gamma: float = 1.0,
    seed: int = 0,
) -> "GainTable":
    """Estimate every candidate's gain in every subgroup.

    Args:
        logs, targets, rule, baseline, estimator, augment, attrition, gamma, seed: As in
            `select_policies`.

    Returns:
        The gains by subgroup and overall.
    """
    baseline_duplicates = [
        name
        for name in targets
        if np.abs(targets[name] - targets[baseline]).max() < SETTINGS.duplicate_tolerance
    ]
    names = (baseline, *(name for name in targets if name not in baseline_duplicates))
    labels = rule.assign_subgroups(logs.initial_observations)
    policy_indices = [list(targets).index(name) for name in names]
    raises_dropout = np.array(
        [
            attrition is not None
            and attrition.estimate_extra_dropout(index, policy_indices[0]).claimed
            for index in policy_indices
        ]
    )

    def evaluate_subgroup(
        member_mask: NDArray, augment: Augment | None, seed: int
    ) -> SubgroupGains:
        subgroup_targets = {
            name: targets[name][member_mask[logs.episode_indices]] for name in names
        }
        resolved_estimator = resolve_estimator(estimator or "is")
        gains = SubgroupGains.from_logs(
            logs.subset(member_mask),
            subgroup_targets,
            resolved_estimator,
            augment=augment,
            gamma=gamma,
            seed=seed,
        ).exclude_policies(raises_dropout)
        if attrition is None:
            return gains
        return add_attrition_biases(gains, attrition, policy_indices, member_mask)

    subgroups = [evaluate_subgroup(labels == k, augment, seed + 1 + k) for k in range(len(rule))]
    fractions = np.bincount(labels, logs.sample_weights, minlength=len(rule))
    fractions = fractions / fractions.sum()
    overall = subgroups[0] if len(rule) == 1 else evaluate_subgroup(labels >= 0, None, seed)
    # The best single policy is ranked by its mean score over subgroups, if none is NaN.
    mean_scores = fractions @ [subgroup.scores for subgroup in subgroups]
    scores = np.where(np.isnan(mean_scores + overall.gains), overall.gains, mean_scores)
    overall = replace(overall, scores=scores).exclude_policies(raises_dropout)
    min_value, max_value = infer_value_bounds(logs.subset(logs.has_outcome), gamma)
    return GainTable(
        rule,
        names,
        tuple(baseline_duplicates),
        subgroups,
        fractions,
        overall,
        estimator or EQ_3,
        bool(augment),
        tuple(compress(names, raises_dropout)),
        max_value - min_value,
    )


@dataclass(frozen=True, eq=False)
class GainTable:
    """Every candidate's estimated gain, in each subgroup and overall.

    Attributes:
        rule: Assigns students to subgroups.
        names: The policy axis of each `SubgroupGains`: the baseline, then the alternatives.
        baseline_duplicates: Candidates that equal the baseline in every logged state.
        subgroups: Gains in each subgroup.
        fractions: (subgroups,), each subgroup's fraction of the students.
        overall: Gains over all students.
        estimator: Estimator name.
        is_augmented: Whether augmentation was enabled.
        excluded_names: Candidates that clearly raise dropout, and are never selected.
        max_gain: The width of the range of possible mean returns, which may be infinite.
    """

    rule: GaussianRule
    names: tuple[str, ...]
    baseline_duplicates: tuple[str, ...]
    subgroups: list[SubgroupGains]
    fractions: NDArray
    overall: SubgroupGains
    estimator: str
    is_augmented: bool
    excluded_names: tuple[str, ...] = ()
    max_gain: float = np.inf

    def merge_subgroups(self) -> "GainTable":
        """Return the table with all students in a single subgroup."""
        rule = replace(self.rule, subgroup_indices=np.zeros_like(self.rule.subgroup_indices))
        return replace(self, rule=rule, subgroups=[self.overall], fractions=np.ones(1))

    def to_selection(self) -> Selection:
        """Return each subgroup's best policy, with gains, notes and assumptions."""
        uses_synthetic = self.is_augmented and any(e.is_identified for e in self.subgroups)
        return Selection(
            rule=self.rule,
            choices=tuple(map(self._build_choice, self.subgroups)),
            gains=tuple(map(self._compute_marginal_gains, self.subgroups)),
            plan=clip_gain(compute_plan_gain(self.subgroups, self.fractions), self.max_gain),
            best_single=self._build_choice(self.overall),
            over_single=clip_gain(self._compute_gain_over_single(), self.max_gain),
            estimator=self.estimator,
            notes=self._build_notes(),
            assumptions=(*ASSUMPTIONS, AUGMENTATION_ASSUMPTION) if uses_synthetic else ASSUMPTIONS,
        )

    def _build_choice(self, subgroup: SubgroupGains) -> Choice:
        stability = (
            np.mean(subgroup.split_best_indices == subgroup.best_index)
            if subgroup.is_identified
            else None
        )
        gain = clip_gain(compute_plan_gain([subgroup], np.ones(1)), self.max_gain)
        return Choice(
            policy=self.names[subgroup.best_index], stability=stability, **gain.model_dump()
        )

    def _compute_marginal_gains(self, subgroup: SubgroupGains) -> dict[str, Gain]:
        gains = {
            name: clip_gain(subgroup.compute_marginal_gain(index), self.max_gain)
            for index, name in enumerate(self.names)
        }
        return gains | dict.fromkeys(self.baseline_duplicates, NO_CHANGE)

    def _compute_gain_over_single(self) -> Gain:
        single_index = self.overall.best_index
        differs = np.array([subgroup.best_index != single_index for subgroup in self.subgroups])
        if not differs.any():
            return NO_CHANGE if self.overall.is_identified else Gain()
        subgroups, fractions = list(compress(self.subgroups, differs)), self.fractions[differs]
        single_gain = fractions @ [subgroup.gains[single_index] for subgroup in subgroups]
        if np.isnan(single_gain):
            return Gain()
        sample_split_gain, in_sample_gain, error_bounds = _aggregate_gains(subgroups, fractions)
        error_bounds += fractions @ [
            subgroup.compute_error_bounds(single_index) for subgroup in subgroups
        ]
        return build_gain(
            sample_split_gain - single_gain, in_sample_gain - single_gain, error_bounds
        )

    def _build_notes(self) -> tuple[str, ...]:
        unsupported_counts = np.isnan([subgroup.gains for subgroup in self.subgroups]).sum(axis=0)
        subgroup_count = len(self.subgroups)
        model_clause = (
            ", or fit its model too poorly," if self.estimator in MODEL_BASED_ESTIMATORS else ""
        )
        notes = [
            f"The logs have too little overlap{model_clause} for {self.estimator} to compare "
            f"{name} with "
            f"{self.names[0]}"
            f"{'' if count == subgroup_count else f' in {count} of {subgroup_count} subgroups'}"
            f", so it is not chosen{'' if count == subgroup_count else ' there'}."
            for name, count in zip(self.names, unsupported_counts, strict=True)
            if count
        ]
        notes += [
            f"Students clearly leave more often under {name} than under {self.names[0]}, so it is "
            "not chosen. To weigh that against its outcomes, score them with --dropout-outcome."
            for name in self.excluded_names
        ]
        if not any(subgroup.is_identified for subgroup in self.subgroups):
            notes.append(
                f"With no overlap to go by, the baseline {self.names[0]} stays. The default "
                "method and estimator need overlap only one decision at a time."
            )
        return tuple(notes)


def _aggregate_gains(
    subgroups: list[SubgroupGains], fractions: NDArray
) -> tuple[float, float, NDArray]:
    """Return the arguments of `build_gain` for assigning each subgroup its best policy."""
    sample_split_gain = fractions @ [subgroup.sample_split_gain for subgroup in subgroups]
    in_sample_gain = fractions @ [subgroup.gains[subgroup.best_index] for subgroup in subgroups]
    return (
        sample_split_gain,
        in_sample_gain,
        fractions @ [subgroup.compute_error_bounds(subgroup.best_index) for subgroup in subgroups],
    )


def compute_plan_gain(subgroups: list[SubgroupGains], fractions: NDArray) -> Gain:
    """Compute the gain of assigning each subgroup its best policy.

    Args:
        subgroups: Gains in each subgroup.
        fractions: (subgroups,), each subgroup's fraction of the students.

    Returns:
        The weighted gain and its interval, or an empty `Gain` if no subgroup has an estimate.
    """
    if not any(subgroup.is_identified for subgroup in subgroups):
        return Gain()
    return build_gain(*_aggregate_gains(subgroups, fractions))
