"""Results of a review, for terminal output and `--json`. Field names are the JSON keys."""

from planner_plugin.findings import Gain, Record


class Observed(Gain):
    """An estimated effect: the plan arm minus the baseline arm.

    Attributes:
        with_plan: Number of students in the plan arm.
        with_baseline: Number of students in the baseline arm.
        attrition_bias: How far `low` was lowered to allow for differential attrition.
        reason: Why there is no estimate, if `gain` is None.
    """

    with_plan: int = 0
    with_baseline: int = 0
    attrition_bias: float = 0.0
    reason: str | None = None


class SubgroupReview(Record):
    """Predicted and observed gain in one subgroup.

    Attributes:
        name: Subgroup name.
        policy: The policy that the plan selects for the subgroup.
        students: Number of new students in the subgroup.
        share: Their fraction of the new students who were assigned to any subgroup.
        history_share: The subgroup's fraction of the training data.
        predicted: The gain estimated when the plan was fitted.
        observed: The gain estimated from the randomized students.
    """

    name: str
    policy: str
    students: int
    share: float
    history_share: float
    predicted: Gain
    observed: Observed


class PolicyReview(Record):
    """Compliance and attrition among the students assigned one policy.

    Attributes:
        policy: Policy name.
        students: Number of students assigned the policy.
        randomised: Number of them whose policy was assigned at random.
        not_applied: Number of them for whom the tutor last applied another policy.
        left: Number of them who dropped out or have no outcome.
        dropout: `left` / `students`.
        low: Lower bound of the 95% Wilson interval of `dropout`.
        high: Upper bound of that interval.
    """

    policy: str
    students: int
    randomised: int
    not_applied: int
    left: int
    dropout: float
    low: float
    high: float


class Shift(Record):
    """A difference in the mean of one feature of the initial observations.

    Attributes:
        feature: Feature name.
        deviations: The difference, in standard deviations.
    """

    feature: str
    deviations: float


class Balance(Record):
    """A test of covariate balance between the arms.

    Attributes:
        p_value: Bootstrap p-value. A small value indicates imbalance.
        largest: The largest difference between the arms.
        reason: Why no test was run, if `p_value` is None.
    """

    p_value: float | None = None
    largest: Shift | None = None
    reason: str | None = None


class Drift(Record):
    """Distribution shift of the new students relative to the training data.

    Attributes:
        cold_starts: Number of incomplete or out-of-distribution initial observations.
        subgroup_p_value: Chi-squared p-value for unchanged subgroup frequencies, if testable.
        features: Significant shifts of feature means, the largest first.
    """

    cold_starts: int
    subgroup_p_value: float | None
    features: tuple[Shift, ...]


class Review(Record):
    """Predicted and observed gain over the baseline, with diagnostics.

    Attributes:
        students: Number of students analyzed.
        randomised: Number of them whose policy was assigned at random.
        clusters: Number of clusters, or None if students are independent.
        baseline: Name of the baseline policy.
        outcome: Name of the outcome.
        minimize: Whether a lower outcome is better, so that a gain is a reduction.
        predicted: The gain estimated when the plan was fitted.
        observed: The gain estimated from the randomized students.
        subgroups: The same comparison for each subgroup.
        policies: Compliance and attrition for each assigned policy.
        extra_dropout: The plan's effect on the attrition rate.
        balance: Covariate balance between the arms.
        drift: Distribution shift relative to the training data.
        notes: Diagnostics on the logs.
    """

    students: int
    randomised: int
    clusters: int | None
    baseline: str
    outcome: str
    minimize: bool
    predicted: Gain
    observed: Observed
    subgroups: tuple[SubgroupReview, ...]
    policies: tuple[PolicyReview, ...]
    extra_dropout: Observed
    balance: Balance
    drift: Drift
    notes: tuple[str, ...]
