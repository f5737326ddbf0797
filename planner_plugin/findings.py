"""The result of a fit: the single source for the terminal, `--json`, the report and the plan file.

Each alias is the key in `plan.json` and `--json`. A field may be renamed; its alias may not.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """Immutable, validated data in which every number is finite."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Gain(Record):
    """A difference in expected return, with its 95% interval. None: not identified."""

    gain: Annotated[float | None, Field(alias="gain")] = None
    low: Annotated[float | None, Field(alias="low")] = None
    high: Annotated[float | None, Field(alias="high")] = None

    @property
    def claimed(self) -> bool:
        """Whether the whole interval is above 0."""
        return self.low is not None and self.low > 0


NO_CHANGE = Gain(gain=0, low=0, high=0)


class Choice(Gain):
    """A policy, and its gain over the baseline, corrected for selection bias."""

    policy: Annotated[str, Field(alias="policy")]
    # The fraction of posterior draws or resamples in which the same policy is chosen.
    stability: Annotated[float | None, Field(alias="stability")] = None


class Trait(Record):
    """A feature of the initial observation that distinguishes a subgroup."""

    feature: Annotated[str, Field(alias="feature")]
    mean: Annotated[float, Field(alias="mean")]
    # The mean over all students.
    overall: Annotated[float, Field(alias="overall")]
    # Their difference, in standard deviations over all students.
    deviations: Annotated[float, Field(alias="deviations")]


class Subgroup(Choice):
    """Students who get the same policy."""

    name: Annotated[str, Field(alias="name")]
    description: Annotated[str, Field(alias="description")]
    students: Annotated[int, Field(alias="students")]
    mean_return: Annotated[float | None, Field(alias="mean_return")]
    traits: Annotated[tuple[Trait, ...], Field(alias="traits")]
    # The gain of each candidate, evaluated separately.
    gains: Annotated[dict[str, Gain], Field(alias="gains")]


def format_subgroup_name(index: int) -> str:
    """Return the name of the subgroup at the zero-based `index`."""
    return f"K{index + 1}"


class ProtectedGroup(Gain):
    """Students who share the value of a protected feature, and the plan's gain among them."""

    name: Annotated[str, Field(alias="name")]
    students: Annotated[int, Field(alias="students")]
    # The approximate fraction of the group that gets each policy.
    assignments: Annotated[dict[str, float], Field(alias="assignments")]


class RuleTerm(Record):
    """One term of a split's sum: `weight` times a feature, or times [feature is `category`]."""

    feature: Annotated[str, Field(alias="feature")]
    category: Annotated[str | None, Field(alias="category")]
    weight: Annotated[float, Field(alias="weight")]
    # A value outside [low, high] is a cold start, as is a missing one unless `optional`.
    low: Annotated[float, Field(alias="low")]
    high: Annotated[float, Field(alias="high")]
    optional: Annotated[bool, Field(alias="optional")]

    @property
    def encoded_name(self) -> str:
        """The name in `Plan.features`."""
        return self.feature if self.category is None else f"{self.feature}={self.category}"


class RuleLeaf(Record):
    """A leaf of the rule: one subgroup."""

    subgroup: Annotated[str, Field(alias="subgroup")]
    policy: Annotated[str, Field(alias="policy")]


class RuleSplit(Record):
    """An inner node of the rule, which tests whether the sum of `terms` exceeds `threshold`."""

    terms: Annotated[tuple[RuleTerm, ...], Field(alias="terms", min_length=1)]
    # None tests only whether a value is missing.
    threshold: Annotated[float | None, Field(alias="threshold")]
    # The result of the test if a value is missing.
    if_missing: Annotated[bool, Field(alias="if_missing")]
    if_true: Annotated["RuleNode", Field(alias="if_true")]
    if_false: Annotated["RuleNode", Field(alias="if_false")]


RuleNode = RuleSplit | RuleLeaf


class PolicySummary(Record):
    """What a candidate is, and what it would have done in the logged states."""

    kind: Annotated[str, Field(alias="kind")]
    sha256: Annotated[str, Field(alias="sha256")]
    action_mix: Annotated[dict[str, float], Field(alias="action_mix")]
    # The fraction of its action probability that the behavior policy supports.
    coverage: Annotated[float, Field(alias="coverage")]
    # Effective sample size of its one-step importance weights.
    effective_decisions: Annotated[float, Field(alias="effective_decisions")]


class Findings(Record):
    """The recommendation and its evidence. Gains are over the baseline, in the reward's unit.

    A positive gain is an improvement: under `minimize`, a reduction. The fields with a default are
    absent from plans of format version 1.
    """

    plan: Annotated[Gain, Field(alias="plan")]
    best_single: Annotated[Choice, Field(alias="best_single")]
    # The gain of the plan over the best single policy.
    over_single: Annotated[Gain, Field(alias="over_single")]
    subgroups: Annotated[tuple[Subgroup, ...], Field(alias="subgroups")]
    baseline: Annotated[str, Field(alias="baseline")]
    method: Annotated[str, Field(alias="method")]
    estimator: Annotated[str, Field(alias="estimator")]
    gamma: Annotated[float, Field(alias="gamma")]
    seed: Annotated[int, Field(alias="seed")]
    students: Annotated[int, Field(alias="students")]
    decisions: Annotated[int, Field(alias="decisions")]
    mean_return: Annotated[float | None, Field(alias="mean_return")]
    without_outcome: Annotated[int, Field(alias="without_outcome")]
    policies: Annotated[dict[str, PolicySummary], Field(alias="policies")]
    # Problems in the data, and what was done about them.
    notes: Annotated[tuple[str, ...], Field(alias="notes")]
    assumptions: Annotated[tuple[str, ...], Field(alias="assumptions")]
    # SHA-256 of each log file, by its name.
    sources: Annotated[dict[str, str], Field(alias="sources")]
    # The decision tree. None: the rule assigns by Gaussian clusters.
    rule: Annotated[RuleNode | None, Field(alias="rule")] = None
    # The outcome's name, and whether lower values are better.
    outcome: Annotated[str, Field(alias="outcome")] = "reward"
    minimize: Annotated[bool, Field(alias="minimize")] = False
    # The study design, in words.
    design: Annotated[str | None, Field(alias="design")] = None
    # The plan's dropout rate minus the baseline's. None: not estimated.
    extra_dropout: Annotated[Gain | None, Field(alias="extra_dropout")] = None
    # The features that the rule may not read, and the groups that they define.
    protected: Annotated[tuple[str, ...], Field(alias="protected")] = ()
    protected_groups: Annotated[tuple[ProtectedGroup, ...], Field(alias="protected_groups")] = ()
    # The outcome's standard deviation, inflated for clustering and dropout. It sizes a trial.
    trial_spread: Annotated[float | None, Field(alias="trial_spread")] = None
