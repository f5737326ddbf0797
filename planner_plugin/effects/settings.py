"""The settings of the default method."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BlipSettings:
    """Priors and search limits of the blip model. Effect sizes are in residual standard deviations.

    Attributes:
        term_scales: Prior standard deviation of the effects that all students share, by term.
        wide_scale_factor: How many times wider the prior of an interaction between steps may be.
        wide_scale_odds: Prior odds of the wide prior, for each such term.
        modifier_scales: The scale-mixture prior on one effect: weights by standard deviation.
        family_priors: Prior probability that a single effect comes from each modifier family. The
            remainder is the probability of no effect.
        constant_odds: Prior odds that the actions differ on average.
        component_odds: Prior odds that one of the principal components modifies the effects.
        cluster_odds: Prior odds that a cluster has an effect of its own.
        max_cluster_distance: Distance, in standard deviations of a feature, beyond which a
            cluster's prior scale stops growing.
        modifier_correlation: Prior correlation of a modifier's effects on the proximal and the
            distal response.
        constant_correlation: The same for the mean effect. It is lower, since an action may raise
            everyone's practice scores without teaching them.
        max_effect_count: Maximum number of single effects that are searched for.
        min_inclusion: The search stops at an effect with a lower posterior inclusion probability.
        max_component_count: Maximum number of principal components in the dictionary.
        max_search_size: Maximum number of students on whom modifiers and clusters are searched.
        shortlist_size: Number of modifiers for which a search computes exact Bayes factors.
        threshold_count: Number of quantiles of each feature that are tried as thresholds.
        min_cell_size: Minimum number of students on each side of a binary modifier.
        max_contrast_count: Maximum number of action contrasts in a product with another factor.
        max_modified_count: Maximum number of columns of one term whose effects may be modified.
    """

    term_scales: dict[str, float] = field(
        default_factory=lambda: {
            "action": 0.5,
            "state": 0.25,
            "time": 0.06,
            "sequence": 0.06,
            "dose": 0.04,
            "repetition": 0.08,
        }
    )
    wide_scale_factor: float = 4.0
    wide_scale_odds: float = 0.25
    modifier_scales: dict[float, float] = field(
        default_factory=lambda: {0.3: 0.33, 0.7: 0.33, 1.5: 0.33, 8.0: 0.01}
    )
    family_priors: dict[str, float] = field(
        default_factory=lambda: {
            "component": 0.05,
            "rank": 0.2,
            "threshold": 0.1,
            "quadrant": 0.1,
            "parity": 0.08,
        }
    )
    constant_odds: float = 2.5
    component_odds: float = 3.0
    cluster_odds: float = 19.0
    max_cluster_distance: float = 5.5
    modifier_correlation: float = 0.9
    constant_correlation: float = 0.3
    max_effect_count: int = 8
    min_inclusion: float = 0.35
    max_component_count: int = 8
    max_search_size: int = 25_000
    shortlist_size: int = 24
    threshold_count: int = 15
    min_cell_size: int = 10
    max_contrast_count: int = 3
    max_modified_count: int = 9

    @property
    def null_prior(self) -> float:
        """The prior probability that a searched effect is 0."""
        return 1 - sum(self.family_priors.values())


@dataclass(frozen=True)
class FqeSettings:
    """Settings of boosted fitted Q evaluation, and of the test that selects it.

    Attributes:
        tree_count: Number of boosting rounds.
        leaf_count: Maximum number of leaves of one tree.
        min_leaf_size: Minimum number of decisions in a leaf.
        max_feature_count: Number of inputs, drawn at random, among which a split is searched.
        penalty: Ridge penalty on the leaf values, in decisions.
        max_row_count: Maximum number of decisions on which one tree is grown.
        max_growing_row_count: The trees are grown on episodes with about this many decisions. Their
            leaf values are then solved on all episodes.
        max_count_r2: States record the action history if they predict it with a higher R².
        min_student_count: Minimum number of students.
        min_fit_z: Minimum z-score of the forecast-encompassing test against the blip model.
        max_markov_z: The Markov assumption is rejected above this z-score, if that is also above
            half of the other.
    """

    tree_count: int = 8
    leaf_count: int = 20
    min_leaf_size: int = 12
    max_feature_count: int = 24
    penalty: float = 10.0
    max_row_count: int = 20_000
    max_growing_row_count: int = 50_000
    max_count_r2: float = 0.9
    min_student_count: int = 50
    min_fit_z: float = 3.0
    max_markov_z: float = 4.0


@dataclass(frozen=True)
class TreeSettings:
    """Limits of the policy tree. Costs are per student, in outcome standard deviations.

    Attributes:
        max_leaf_count: Maximum number of leaves.
        max_term_count: Maximum number of features in a weighted sum.
        min_leaf_size: Minimum number of students in a leaf.
        leaf_cost: Utility that each further leaf must add.
        sum_cost: Utility that a tree with weighted sums must add over a tree without.
        feature_count: Number of screened features among which splits are searched.
        threshold_count: Number of quantiles of each feature in the two-level search.
    """

    max_leaf_count: int = 8
    max_term_count: int = 8
    min_leaf_size: int = 8
    leaf_cost: float = 0.004
    sum_cost: float = 0.005
    feature_count: int = 10
    threshold_count: int = 15


@dataclass(frozen=True)
class EffectSettings:
    """Settings of the default method. Outcome differences are in outcome standard deviations.

    Attributes:
        fold_count: Number of cross-fitting folds.
        draw_count: Number of posterior draws behind each choice.
        max_student_count: Maximum number of students on whom the policy tree is grown.
        min_effect_size: Gain that a policy must exceed to replace the baseline.
        loss_aversion: Extra weight of an expected loss against the baseline.
        minority_fraction: A cluster's loss aversion is this fraction divided by its own fraction
            of the students, if that exceeds `loss_aversion`.
        min_harm_probability: Posterior probability of doing worse at which the best single policy
            gives way to the tree.
        false_change_factor: Where no single policy beats the baseline, personalizing in error
            costs this multiple of the largest deduction for a change.
        covered_distance: Squared distance from the logged trajectories that the logs still cover.
        extrapolation_rate: Bound on extrapolation bias per unit of squared distance beyond that.
        max_extrapolation_distance: Squared distance at which that bound stops growing.
        pessimism: Fraction of that bound that is deducted from a policy's gain when choosing.
        max_pessimism: Maximum of that deduction.
        distance_discount: A gain counts 1 / (1 + this × bound²) of itself when choosing.
        unsupported_effect_size: Bound on the effect of always taking actions without overlap.
        unsupported_penalty: Deducted, when choosing, from a change that has no overlap at all.
        max_unsupported_fraction: A gain is not identified if a larger fraction of the difference
            between two policies is on actions without overlap.
        max_comparison_count: Maximum number of comparisons in Bonferroni's correction.
        max_deficit_z: A trial's arm lacks overlap if its weights fall short of 1 by this z-score.
        overfitted_student_count: In a log of this size, half of the variance floor is the
            outcome's own variance.
        min_cluster_count: Minimum number of randomized clusters for any use of covariates.
        min_informative_count: Minimum number of independent units that inform a gain.
        min_supported_count: Effective number of independent units that supports an estimate.
        blip: Settings of the blip model.
        fqe: Settings of fitted Q evaluation.
        tree: Settings of the policy tree.
    """

    fold_count: int = 5
    draw_count: int = 100
    max_student_count: int = 10_000
    min_effect_size: float = 0.02
    loss_aversion: float = 0.5
    minority_fraction: float = 0.06
    min_harm_probability: float = 0.35
    false_change_factor: float = 2.0
    covered_distance: float = 6.0
    extrapolation_rate: float = 0.025
    max_extrapolation_distance: float = 100.0
    pessimism: float = 0.24
    max_pessimism: float = 0.12
    distance_discount: float = 1.5
    unsupported_effect_size: float = 2.0
    unsupported_penalty: float = 0.5
    max_unsupported_fraction: float = 0.25
    max_comparison_count: int = 4
    max_deficit_z: float = 3.5
    overfitted_student_count: int = 12
    min_cluster_count: int = 10
    min_informative_count: int = 3
    min_supported_count: int = 20
    blip: BlipSettings = field(default_factory=BlipSettings)
    fqe: FqeSettings = field(default_factory=FqeSettings)
    tree: TreeSettings = field(default_factory=TreeSettings)
