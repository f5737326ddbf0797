"""Plain-language summary of a review."""

from planner_plugin.findings import Gain
from planner_plugin.review.results import Balance, Drift, Review
from planner_plugin.review.settings import SETTINGS


def format_interval(gain: Gain) -> str:
    """Format a gain and its 95% interval as "+0.120 (+0.050 to +0.190)", or "-" if unknown."""
    if gain.gain is None:
        return "-"
    bounds = "" if gain.low is None else f" ({gain.low:+.3f} to {gain.high:+.3f})"
    return f"{gain.gain:+.3f}{bounds}"


def format_conclusion(review: Review) -> str:
    """Say whether the plan did better than the baseline, and whether it raised dropout."""
    observed, baseline = review.observed, review.baseline
    if observed.low is None or observed.high is None:
        conclusion = f"These logs cannot show whether the plan worked. {observed.reason}"
    elif observed.claimed:
        conclusion = f"The plan did better than {baseline}."
    elif observed.high < 0:
        conclusion = f"The plan did worse than {baseline}."
    elif observed.low + observed.attrition_bias > 0:
        conclusion = f"Unequal dropout could explain the plan's apparent gain over {baseline}."
    else:
        conclusion = f"This semester does not tell the plan from {baseline}."
    if review.extra_dropout.claimed:
        return f"{conclusion} More students left under the plan."
    return conclusion


def format_outcome(review: Review) -> str:
    """Name the outcome and its direction."""
    direction = (
        "lower is better, so a gain is a reduction" if review.minimize else "higher is better"
    )
    return f"Outcome: {review.outcome}; {direction}."


def format_sample(review: Review) -> str:
    """State the sample size, and how many students the tutor did not teach as assigned."""
    clusters = "" if review.clusters is None else f" in {review.clusters:,} clusters"
    text = f"Of {review.students:,} students{clusters}, {review.randomised:,} were randomised."
    if not_applied_count := sum(policy.not_applied for policy in review.policies):
        return f"{text} {not_applied_count:,} ended on another policy, and count as assigned."
    return text


def format_verdict(review: Review) -> list[str]:
    """Return lines with the conclusion, the outcome, the gains, dropout and the sample size."""
    return [
        format_conclusion(review),
        format_outcome(review),
        f"Predicted gain (95% interval): {format_interval(review.predicted)}",
        f"Observed gain (95% interval):  {format_interval(review.observed)}",
        format_dropout(review),
        format_sample(review),
    ]


def format_checks(review: Review) -> list[str]:
    """Return lines on the balance and drift checks."""
    return [format_balance(review.balance), *format_drift(review.drift)]


def format_dropout(review: Review) -> str:
    """Describe the dropout rate, the plan's effect on it, and its allowance in the interval."""
    effect, left_count = review.extra_dropout, sum(policy.left for policy in review.policies)
    if not left_count:
        return "Dropout: every student has an outcome."
    text = f"Dropout: {left_count / review.students:.1%} left."
    if effect.gain is None or effect.low is None or effect.high is None:
        return f"{text} No difference between the arms can be estimated."
    text += (
        f" The plan changed that by {100 * effect.gain:+.1f} percentage points "
        f"({100 * effect.low:+.1f} to {100 * effect.high:+.1f})."
    )
    if review.observed.attrition_bias:
        return f"{text} The observed gain's interval is widened for that difference."
    return text


def format_balance(balance: Balance) -> str:
    """Describe the result of the covariate balance test."""
    if balance.p_value is None or balance.largest is None:
        return f"Balance: not tested. {balance.reason}"
    if balance.p_value >= SETTINGS.significance_level:
        return f"Balance: the arms differed no more than by chance (p = {balance.p_value:.2f})."
    return (
        f"Balance: the arms differed at the start (p = {balance.p_value:.3f}), most in "
        f"{balance.largest.feature} ({balance.largest.deviations:+.2f} standard deviations). "
        "Check how policies were drawn and recorded."
    )


def format_drift(drift: Drift) -> list[str]:
    """Return lines on shifted features, subgroup frequencies and cold starts."""
    shifts = ", ".join(f"{shift.feature} {shift.deviations:+.2f}" for shift in drift.features[:5])
    lines = [
        f"Drift: {len(drift.features)} of the features moved, in standard deviations: {shifts}."
        if shifts
        else "Drift: no feature's mean moved clearly from the history."
    ]
    if drift.subgroup_p_value is not None and drift.subgroup_p_value < SETTINGS.significance_level:
        lines.append(f"The subgroups' shares changed (p = {drift.subgroup_p_value:.2g}).")
    if drift.cold_starts:
        lines.append(
            f"First observations that were incomplete or unfamiliar: {drift.cold_starts:,}."
        )
    return lines
