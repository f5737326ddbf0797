"""The recommendation in plain language, shared by the terminal, the report and notebooks."""

from collections.abc import Sequence
from enum import Enum

from planner_plugin.findings import Findings, Gain, Subgroup
from planner_plugin.report.formatting import GainFormatter, format_number, format_percent
from planner_plugin.report.trial_size import POWER, compute_trial_size

MAX_TRIAL_SIZE = 10**6  # A larger trial is reported as "over" this.


class Verdict(Enum):
    """The conclusion from a gain and its confidence interval. Values are the report's labels."""

    POSITIVE = "clear gain"
    POSITIVE_INCONCLUSIVE = "gain not proven"
    INCONCLUSIVE = "could go either way"
    ZERO = "no difference"
    NEGATIVE = "clear loss"
    NOT_IDENTIFIED = "the logs cannot tell"

    @classmethod
    def from_gain(cls, gain: Gain) -> "Verdict":
        """Classify `gain` by the signs of its point estimate and confidence bounds."""
        if gain.gain is None or gain.low is None or gain.high is None:
            return cls.NOT_IDENTIFIED
        if gain.claimed:
            return cls.POSITIVE
        if gain.high < 0:
            return cls.NEGATIVE
        if gain.low == gain.high == 0:
            return cls.ZERO
        return cls.POSITIVE_INCONCLUSIVE if gain.gain > 0 else cls.INCONCLUSIVE


PLAN_MESSAGES = {
    Verdict.POSITIVE: "The whole interval is above 0, so the logs support a real gain.",
    Verdict.POSITIVE_INCONCLUSIVE: "The interval includes 0, so the gain is not proven: the "
    "plan could also make no difference, or do harm.",
    Verdict.INCONCLUSIVE: "The change ranked first, but a fair estimate of it shows no gain. "
    "The logs give no reason to adopt it.",
    Verdict.ZERO: "It would have made no difference to the past students.",
    Verdict.NEGATIVE: "The whole interval is below 0: expect this plan to do harm.",
    Verdict.NOT_IDENTIFIED: "Only a trial on new students can show whether it helps.",
}
PERSONALIZATION_MESSAGES = {
    Verdict.POSITIVE: "Personalising beats one policy for all.",
    Verdict.POSITIVE_INCONCLUSIVE: "Personalising may beat one policy for all, but that is not "
    "proven.",
    Verdict.INCONCLUSIVE: "Personalising is not expected to beat one policy for all.",
    Verdict.ZERO: "Personalising does the same as one policy for all.",
    Verdict.NEGATIVE: "Personalising does worse than one policy for all.",
    Verdict.NOT_IDENTIFIED: "The logs cannot tell whether personalising beats one policy for all.",
}


def format_recommendation(findings: Findings) -> list[str]:
    """Summarize a plan in plain language.

    Args:
        findings: The plan's findings.

    Returns:
        The headline, then paragraphs on the outcome, the assignments, the expected gain, harms,
        the size of a confirming trial, personalization and the study design.
    """
    if keeps_baseline(findings):
        evidence = format_rejected_candidates(findings)
    else:
        evidence = [
            *format_assignments(findings),
            format_expected_gain(findings),
            *format_harm_warnings(findings),
        ]
    return [
        format_headline(findings),
        format_outcome(findings),
        *evidence,
        *format_dropout(findings),
        *format_confirming_trial(findings),
        format_personalization(findings),
        *([findings.design] if findings.design else []),
    ]


def get_candidate_gains(findings: Findings, subgroup: Subgroup) -> dict[str, Gain]:
    """Return the gain of each alternative to the baseline, with one estimate for the chosen one."""
    gains = subgroup.gains | {subgroup.policy: subgroup}
    return {name: gain for name, gain in gains.items() if name != findings.baseline}


def format_outcome(findings: Findings) -> str:
    """Name the outcome and its direction."""
    if findings.minimize:
        return f"The outcome is “{findings.outcome}”. Lower is better, so a gain is a reduction."
    return f"The outcome is “{findings.outcome}”. Higher is taken as better: a gain is an increase."


def format_dropout(findings: Findings) -> list[str]:
    """State how many students have no outcome, and the plan's effect on dropout."""
    sentences, dropout = [], findings.extra_dropout
    if findings.without_outcome:
        percent = format_percent(findings.without_outcome / findings.students)
        sentences.append(f"Dropout: {percent} of students have no outcome.")
    if dropout and not keeps_baseline(findings):
        if dropout.gain is None or dropout.low is None or dropout.high is None:
            sentences.append("The logs cannot tell whether the plan changes dropout.")
        else:
            estimate, low, high = (
                format_number(100 * rate, 1, signed=True)
                for rate in (dropout.gain, dropout.low, dropout.high)
            )
            prefix = "Take care: the plan clearly raises" if dropout.claimed else "The plan changes"
            sentences.append(
                f"{prefix} dropout by {estimate} percentage points (95% interval {low} to {high})."
            )
    return [" ".join(sentences)] if sentences else []


def format_confirming_trial(findings: Findings) -> list[str]:
    """State the size of a trial of the plan's unproven gain, or else of the best rejected one."""
    if keeps_baseline(findings):
        options = [
            (f"“{name}”" + (f" in {s.name}" if len(findings.subgroups) > 1 else ""), gain)
            for s in findings.subgroups
            for name, gain in get_candidate_gains(findings, s).items()
            if name != "logged"
        ]
        moved_count = findings.students
    else:
        options = [("the plan", findings.plan)]
        moved_count = sum(s.students for s in findings.subgroups if s.policy != findings.baseline)
    unproven = [
        (gain.gain, name)
        for name, gain in options
        if gain.gain and Verdict.from_gain(gain) is Verdict.POSITIVE_INCONCLUSIVE
    ]
    if not unproven or not findings.trial_spread:
        return []
    estimate, name = max(unproven)
    size = compute_trial_size(estimate, findings.trial_spread, moved_count / findings.students)
    count = f"about {size:,}" if size <= MAX_TRIAL_SIZE else f"over {MAX_TRIAL_SIZE:,}"
    return [
        f"A confirming trial needs {count} students, a random half of them under {name} and half "
        f"under the baseline, for an {POWER:.0%} chance of proving a gain of "
        f"{GainFormatter.from_findings(findings).format_signed(estimate)}. "
        "Half that gain would need four times as many."
    ]


def group_subgroups_by_policy(findings: Findings) -> dict[str, list[Subgroup]]:
    """Map each assigned policy's name to the subgroups that receive it."""
    subgroups_by_policy: dict[str, list[Subgroup]] = {}
    for subgroup in findings.subgroups:
        subgroups_by_policy.setdefault(subgroup.policy, []).append(subgroup)
    return subgroups_by_policy


def keeps_baseline(findings: Findings) -> bool:
    """Return whether every subgroup is assigned the baseline policy."""
    return list(group_subgroups_by_policy(findings)) == [findings.baseline]


def format_headline(findings: Findings) -> str:
    """State the recommendation, worded no more strongly than the plan's `Verdict`."""
    if keeps_baseline(findings):
        return f"Keep {format_baseline(findings)} for every student."
    first_policy, *other_policies = group_subgroups_by_policy(findings)
    plan = "this personalised plan" if findings.over_single.claimed else "this plan"
    change = plan if other_policies else f"giving “{first_policy}” to everyone"
    return {
        Verdict.POSITIVE: f"The logs support {change}.",
        Verdict.POSITIVE_INCONCLUSIVE: f"The logs favour {change}, but do not prove a gain.",
        Verdict.INCONCLUSIVE: f"The logs show no gain from {change}.",
        Verdict.ZERO: f"The logs show no difference from {change}.",
        Verdict.NEGATIVE: f"The logs speak against {change}.",
        Verdict.NOT_IDENTIFIED: f"The logs cannot tell whether {change} helps.",
    }[Verdict.from_gain(findings.plan)]


def format_assignments(findings: Findings) -> list[str]:
    """Return one sentence per assigned policy, or none if all subgroups have the same policy."""
    subgroups_by_policy = group_subgroups_by_policy(findings)
    if len(subgroups_by_policy) == 1:
        return []
    lines = []
    for policy, subgroups in subgroups_by_policy.items():
        percentage = format_percent(
            sum(subgroup.students for subgroup in subgroups) / findings.students
        )
        names = [
            subgroup.name
            if findings.rule or len(subgroups) > 2  # The printed tree describes its subgroups.
            else f"{subgroup.name} ({subgroup.description})"
            for subgroup in subgroups
        ]
        predicate = (
            f"keep {format_baseline(findings)}"
            if policy == findings.baseline
            else f"get “{policy}”"
        )
        lines.append(f"{percentage.capitalize()} of students {predicate}: {join_names(names)}.")
    return lines


def format_expected_gain(findings: Findings) -> str:
    """State the plan's gain over the baseline and its interpretation."""
    baseline = format_baseline(findings)
    message = PLAN_MESSAGES[Verdict.from_gain(findings.plan)]
    if findings.plan.gain is None:
        return f"The gain over {baseline} cannot be estimated from these logs. {message}"
    return (
        f"Compared with {baseline}, the average student's expected gain is "
        f"{format_gain(findings.plan, findings)}. {message}"
    )


def format_harm_warnings(findings: Findings) -> list[str]:
    """Return a warning per group with a significant loss, which the mean gain would hide."""
    groups: list[tuple[str, Gain]] = [
        *((s.name, s) for s in findings.subgroups if s.policy != findings.baseline),
        *((f"the group “{group.name}”", group) for group in findings.protected_groups),
    ]
    return [
        f"Take care: {name} is expected to do worse, by {format_gain(gain, findings)}."
        for name, gain in groups
        if Verdict.from_gain(gain) is Verdict.NEGATIVE
    ]


def format_personalization(findings: Findings) -> str:
    """State the plan's gain over the best single policy."""
    if len(group_subgroups_by_policy(findings)) == 1:
        return "The plan does not personalise: it finds no subgroup that should get another policy."
    message = PERSONALIZATION_MESSAGES[Verdict.from_gain(findings.over_single)]
    if findings.over_single.gain is None:
        return message
    return (
        f"{message} Compared with the best single policy, “{findings.best_single.policy}”, "
        f"the plan's expected gain is {format_gain(findings.over_single, findings)}."
    )


def format_rejected_candidates(findings: Findings) -> list[str]:
    """Return one sentence per non-baseline candidate: worse, inconclusive, not identified, etc."""
    lines = []
    for name in get_candidate_gains(findings, findings.subgroups[0]):
        gains = [subgroup.gains.get(name, Gain()) for subgroup in findings.subgroups]
        verdicts = {Verdict.from_gain(gain) for gain in gains}
        suffix = f": {format_gain(gains[0], findings)}" if len(gains) == 1 and gains[0].gain else ""
        if verdicts == {Verdict.NOT_IDENTIFIED}:
            lines.append(f"The logs cannot tell how students would do under “{name}”.")
        elif verdicts == {Verdict.ZERO}:
            lines.append(f"“{name}” would make no difference.")
        elif verdicts == {Verdict.NEGATIVE}:
            lines.append(f"“{name}” would clearly do worse{suffix}.")
        elif verdicts == {Verdict.POSITIVE}:
            lines.append(f"“{name}” looks better when judged alone, but was not chosen{suffix}.")
        else:
            lines.append(f"“{name}” could do better or worse{suffix}.")
    return lines or ["No other policy was offered, so there was nothing to choose from."]


def format_baseline(findings: Findings) -> str:
    """Return the noun phrase for the baseline policy."""
    if findings.baseline == "logged":
        return "the tutor's present teaching (“logged”)"
    return f"the baseline policy “{findings.baseline}”"


def format_gain(gain: Gain, findings: Findings) -> str:
    """Format a gain that has an estimate, such as "+0.12 (95% interval +0.05 to +0.19)"."""
    assert gain.gain is not None
    formatter = GainFormatter.from_findings(findings)
    return f"{formatter.format_signed(gain.gain)} (95% interval {formatter.format_interval(gain)})"


def join_names(names: Sequence[str]) -> str:
    """Join one or more `names` as "a, b and c"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
