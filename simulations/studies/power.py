"""Power analysis: the sample size at which `review` detects a given gain."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from planner_plugin.data.schema import MAX_MAGNITUDE
from planner_plugin.findings import Record
from planner_plugin.plan import Plan
from planner_plugin.plan.exploration import (
    check_exploration_rate,
    check_holdback_rate,
    compute_assignment_probability,
    list_approved_policies,
)
from planner_plugin.review.attrition import compute_trimmed_fraction, estimate_bounded_gain
from planner_plugin.review.contrast import MIN_ARM_SIZE, Arms
from planner_plugin.stats.intervals import UPPER_QUANTILE, compute_welch_degrees_of_freedom

MAX_STUDENT_COUNT = 10**9
MAX_SIMULATED_STUDENT_COUNT = 100_000  # Per semester. Larger designs are not simulated.
QUADRATURE_POINT_COUNT = 25


@dataclass(frozen=True)
class Trial:
    """Assumptions of the power analysis.

    Attributes:
        gain: Mean gain per student to detect, in the unit of the reward.
        spread: Standard deviation of the outcome under one policy.
        candidates: Number of approved policies that are explored, including the baseline.
        moved: Fraction of students whose planned policy is not the baseline.
        dropout: Fraction of students whose outcome is missing.
        cluster_size: Students who share one random draw, such as a class.
        icc: Intraclass correlation of the outcome.
    """

    gain: float
    spread: float
    candidates: int = 4
    moved: float = 1.0
    dropout: float = 0.0
    cluster_size: int = 1
    icc: float = 0.0

    def __post_init__(self) -> None:
        for option, value in (("--gain", self.gain), ("--spread", self.spread)):
            if not 0 < value < MAX_MAGNITUDE:
                raise ValueError(f"{option} must be in (0, {MAX_MAGNITUDE:g}), got {value}.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"--dropout must be in [0, 1), got {self.dropout}.")
        if not 1 <= self.cluster_size < MAX_STUDENT_COUNT:
            raise ValueError(
                f"--cluster-size must be in [1, {MAX_STUDENT_COUNT:,}), got {self.cluster_size}."
            )
        if not 0 <= self.icc < 1:
            raise ValueError(f"--icc must be in [0, 1), got {self.icc}.")
        if self.candidates < 2 or not 0 < self.moved <= 1:
            raise ValueError("The plan assigns every student the baseline: no gain to detect.")

    def with_plan(self, plan: Plan) -> Self:
        """Return a copy with `candidates` and `moved` taken from `plan` and its fitted logs."""
        reassigned_count = sum(
            subgroup.students
            for subgroup in plan.findings.subgroups
            if subgroup.policy != plan.baseline
        )
        return replace(
            self,
            candidates=len(list_approved_policies(plan)),
            moved=reassigned_count / plan.findings.students,
        )

    def compute_arm_probabilities(
        self, exploration_rate: float, holdback_rate: float = 0.0
    ) -> NDArray:
        """Compute the assignment probabilities of a student whose policy is not the baseline.

        Args:
            exploration_rate: In [0, 1].
            holdback_rate: In [0, 1). At least one of the two rates must be positive.

        Returns:
            (2,), the probabilities of the planned policy and of the baseline.
        """
        check_exploration_rate(exploration_rate)
        check_holdback_rate(holdback_rate)
        if holdback_rate == 1 or exploration_rate == holdback_rate == 0:
            raise ValueError(
                f"No sample size detects a gain with --explore {exploration_rate:g} and --holdback "
                f"{holdback_rate:g}: one arm is empty. Pass a rate between 0 and 1."
            )
        return np.array(
            [
                compute_assignment_probability(
                    is_planned,
                    exploration_rate,
                    self.candidates,
                    holdback_rate,
                    is_baseline=not is_planned,
                )
                for is_planned in (True, False)
            ]
        )


class Design(Record):
    """An assignment design and its required sample size.

    Attributes:
        design: Name of the design.
        students: Required number of students.
        clusters: Required number of clusters, or None if students are independent.
        on_baseline: Probability that a student with another planned policy gets the baseline.
        simulated_power: Fraction of simulated semesters with a statistically significant gain,
            or None above `MAX_SIMULATED_STUDENT_COUNT` students.
        standard_error: Monte Carlo standard error of `simulated_power`.
    """

    design: str
    students: int
    clusters: int | None
    on_baseline: float
    simulated_power: float | None
    standard_error: float | None


def compute_power(trial: Trial, arm_probabilities: NDArray, student_count: int) -> float:
    """Compute the power of `review` from the noncentral t distribution.

    Args:
        trial: Assumptions of the analysis.
        arm_probabilities: (2,), assignment probabilities of the planned policy and the baseline.
        student_count: Number of students in the semester.

    Returns:
        The probability that the lower bound of the 95% confidence interval is above 0.
    """
    retention_rate = 1 - trial.dropout
    analyzed_fraction = trial.moved * retention_rate
    arm_sizes = student_count * analyzed_fraction * arm_probabilities
    cluster_count = student_count // trial.cluster_size
    # The probability that a cluster has an analyzed student in each arm.
    unit_probabilities = (1 - (1 - analyzed_fraction) ** trial.cluster_size) * arm_probabilities
    unit_counts = cluster_count * unit_probabilities
    if unit_counts.min() < MIN_ARM_SIZE:
        return 0.0
    design_effect = 1 + (trial.cluster_size - 1) * analyzed_fraction * trial.icc
    variances = design_effect * (trial.moved * trial.spread) ** 2 / arm_sizes
    fraction_variance = trial.gain**2 * (1 - trial.moved) / trial.moved / student_count
    # Kish's effective count of clusters, whose numbers of analyzed students are binomial.
    effective_counts = arm_sizes / (1 + (trial.cluster_size - 1) * analyzed_fraction)
    degrees_of_freedom = compute_welch_degrees_of_freedom(variances, effective_counts)
    if trial.cluster_size > 1:  # Few draws fill an arm, so E[1 / count] exceeds 1 / E[count].
        variances *= 1 + (1 - unit_probabilities) / unit_counts
    critical_value = stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom) * math.sqrt(
        1 + fraction_variance / variances.sum()
    )
    # Probability that both arms reach MIN_ARM_SIZE.
    size_probability = stats.binom.sf(MIN_ARM_SIZE - 1, cluster_count, unit_probabilities).prod()
    shifts = trial.moved * trial.spread * compute_trimming_shifts(retention_rate, arm_sizes)
    noncentralities = (trial.gain - shifts) / math.sqrt(variances.sum())
    powers = stats.nct.sf(critical_value, degrees_of_freedom, noncentralities)
    return float(size_probability * powers.mean())


def compute_trimming_shifts(retention_rate: float, arm_sizes: NDArray) -> NDArray:
    """Compute how far chance differences in dropout lower the bound of `review`.

    Args:
        retention_rate: Probability of an outcome, equal in both arms.
        arm_sizes: (2,), expected numbers of students with an outcome.

    Returns:
        Equally likely shifts, in standard deviations of a normal outcome.
    """
    standard_error = retention_rate * math.sqrt((1 - retention_rate) * (1 / arm_sizes).sum())
    quantiles = (np.arange(QUADRATURE_POINT_COUNT) + 0.5) / QUADRATURE_POINT_COUNT
    differences = standard_error * stats.halfnorm.ppf(quantiles)
    fractions = compute_trimmed_fraction(differences, standard_error, retention_rate)
    return stats.norm.pdf(stats.norm.ppf(fractions)) / (1 - fractions)


def compute_sample_size(trial: Trial, arm_probabilities: NDArray, target_power: float) -> int:
    """Find the required sample size by bisection.

    Args:
        trial: Assumptions of the analysis.
        arm_probabilities: (2,), assignment probabilities of the planned policy and the baseline.
        target_power: In [0.05, 1).

    Returns:
        The smallest number of students, in whole clusters, whose power reaches `target_power`.
    """
    if not 0.05 <= target_power < 1:
        raise ValueError(f"--power must be in [0.05, 1), such as 0.8, got {target_power}.")
    student_counts = range(0, MAX_STUDENT_COUNT, trial.cluster_size)
    index = bisect_left(
        student_counts,
        target_power,
        key=lambda count: compute_power(trial, arm_probabilities, count),
    )
    if index == len(student_counts):
        raise ValueError(f"--gain {trial.gain} requires at least {MAX_STUDENT_COUNT:,} students.")
    return student_counts[index]


def simulate_power(
    trial: Trial,
    arm_probabilities: NDArray,
    student_count: int,
    outcomes: NDArray,
    *,
    semester_count: int,
    rng: np.random.Generator,
) -> float:
    """Estimate the power of `review` by adding the gain to resampled outcomes.

    Args:
        trial: Assumptions of the analysis.
        arm_probabilities: (2,), assignment probabilities of the planned policy and the baseline.
        student_count: Number of students per semester.
        outcomes: Sample of the noise distribution, rescaled to standard deviation `trial.spread`.
        semester_count: Number of simulated semesters.
        rng: Random number generator.

    Returns:
        The fraction of semesters with a statistically significant gain.
    """
    noise = stats.zscore(outcomes) * trial.spread * math.sqrt(1 - trial.icc)
    clusters = np.arange(student_count) // trial.cluster_size
    cluster_count, significant_count = clusters[-1] + 1, 0
    for _ in range(semester_count):
        is_reassigned = rng.random(student_count) < trial.moved
        arm = np.searchsorted(np.cumsum(arm_probabilities), rng.random(cluster_count))[clusters]
        arm_masks = np.array([arm == 0, arm == 1])
        propensities = arm_probabilities[np.minimum(arm, 1)]
        arms = Arms.from_masks(is_reassigned, arm_masks, propensities, clusters)
        cluster_effects = rng.normal(0, trial.spread * math.sqrt(trial.icc), cluster_count)
        returns = rng.choice(noise, student_count) + cluster_effects[clusters]
        returns += (is_reassigned & (arm == 0)) * trial.gain / trial.moved
        has_outcome = rng.random(student_count) >= trial.dropout
        significant_count += estimate_bounded_gain(arms, returns, has_outcome).claimed
    return significant_count / semester_count


def format_design_name(exploration_rate: float, holdback_rate: float) -> str:
    """Return the options of `serve` that give these rates."""
    rates = {"--explore": exploration_rate, "--holdback": holdback_rate}
    return " ".join(f"{option} {rate:g}" for option, rate in rates.items() if rate)


def run_power_study(
    trial: Trial,
    rates: list[tuple[float, float]],
    outcomes: NDArray,
    *,
    target_power: float = 0.8,
    semester_count: int = 1000,
    seed: int = 0,
) -> list[Design]:
    """Compute the sample size for each pair of rates and for a balanced two-arm trial.

    Args:
        trial: Assumptions of the analysis.
        rates: Pairs of an exploration rate and a holdback rate.
        outcomes: Sample of the noise distribution, for `simulate_power`.
        target_power: Target power.
        semester_count: Number of simulated semesters per design.
        seed: Seed of the simulation.

    Returns:
        One design per pair, followed by the balanced trial.
    """
    probabilities_by_design = {
        format_design_name(*pair): trial.compute_arm_probabilities(*pair) for pair in rates
    }
    probabilities_by_design["half plan, half baseline"] = np.array([0.5, 0.5])
    rng, designs = np.random.default_rng(seed), []
    for name, arm_probabilities in probabilities_by_design.items():
        student_count = compute_sample_size(trial, arm_probabilities, target_power)
        power = standard_error = None
        if student_count <= MAX_SIMULATED_STUDENT_COUNT:
            power = simulate_power(
                trial,
                arm_probabilities,
                student_count,
                outcomes,
                semester_count=semester_count,
                rng=rng,
            )
            standard_error = math.sqrt(power * (1 - power) / semester_count)
        designs.append(
            Design(
                design=name,
                students=student_count,
                clusters=student_count // trial.cluster_size if trial.cluster_size > 1 else None,
                on_baseline=arm_probabilities[1],
                simulated_power=power,
                standard_error=standard_error,
            )
        )
    return designs
