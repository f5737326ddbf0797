"""The assignment rule as exact text: the printed rule, and the path to each subgroup."""

from collections.abc import Iterator, Sequence

import numpy as np

from planner_plugin.findings import Findings, RuleLeaf, RuleNode, RuleSplit, RuleTerm
from planner_plugin.report.formatting import format_percent

INDENT = "    "
MAX_ALIGNED_WIDTH = 60  # A longer condition does not widen the other lines.

Step = tuple[RuleSplit, bool]  # A split, and the result of its test.


def format_rule(findings: Findings) -> str:
    """Format the rule as `if` and `else` lines, followed by the conditions of a cold start."""
    if findings.rule is None:
        rows = [(f"nearest to {s.name} ({s.description}):", s.name) for s in findings.subgroups]
    elif isinstance(findings.rule, RuleLeaf):
        rows = [("everyone:", findings.rule.subgroup)]
    else:
        rows = list(_iterate_rows(findings.rule))
    subgroups = {subgroup.name: subgroup for subgroup in findings.subgroups}
    width = max((len(text) for text, _ in rows if len(text) <= MAX_ALIGNED_WIDTH), default=0)
    policy_width = max(len(subgroup.policy) for subgroup in findings.subgroups)
    lines, unit = [], " of students"
    for text, name in rows:
        if subgroup := subgroups.get(name):
            percent = format_percent(subgroup.students / findings.students)
            text = f"{text:{width}}   {subgroup.policy:{policy_width}}   ({name}, {percent}{unit})"
            unit = ""
        lines.append(text)
    if conditions := list_cold_start_conditions(findings.rule):
        lines += ["", f"{findings.baseline} applies instead if a test on the student's path finds:"]
        lines += [INDENT + condition for condition in conditions]
    return "\n".join(lines)


def format_condition(split: RuleSplit, result: bool = True) -> str:
    """State the condition under which the test of `split` has `result`."""
    terms = split.terms
    if split.threshold is None:
        names = " or ".join(dict.fromkeys(term.feature for term in terms))
        return f"{names} is {'missing' if result else 'not missing'}"
    if _is_membership_test(split):
        values = ", ".join(str(term.category) for term in terms)
        operator = ("is not", "is") if len(terms) == 1 else ("is none of", "is one of")
        text = f"{terms[0].feature} {operator[result]} {values}"
    else:
        text = f"{_format_sum(terms)} {'>' if result else '<='} {_format_exact(split.threshold)}"
    if not any(term.optional for term in terms):
        return text
    if len({term.feature for term in terms}) > 1:
        return f"{text} ({'or any' if split.if_missing == result else 'none'} missing)"
    return f"{text} ({'or' if split.if_missing == result else 'not'} missing)"


def describe_paths(node: RuleNode, path: Sequence[Step] = ()) -> dict[str, str]:
    """Return the conditions that lead to each subgroup below `node`, by the subgroup's name."""
    if isinstance(node, RuleLeaf):
        conditions = (format_condition(*step) for step in path)
        return {node.subgroup: " and ".join(conditions) or "all students"}
    descriptions: dict[str, str] = {}
    for result, child in ((True, node.if_true), (False, node.if_false)):
        steps = [step for step in path if not _is_implied(step, (node, result))]
        descriptions |= describe_paths(child, [*steps, (node, result)])
    return descriptions


def list_cold_start_conditions(rule: RuleNode | None) -> list[str]:
    """For each feature that `rule` compares, state the values that give the baseline."""
    conditions = {}
    for term in _iterate_compared_terms(rule):
        causes = [] if term.optional else ["missing"]
        if term.category is None:
            causes.append(f"outside {_format_exact(term.low)} to {_format_exact(term.high)}")
        elif causes:
            causes.append("a new category")
        if causes:
            conditions[term.feature] = f"{term.feature} is {' or '.join(causes)}"
    return list(conditions.values())


def _iterate_compared_terms(node: RuleNode | None) -> Iterator[RuleTerm]:
    if isinstance(node, RuleSplit):
        yield from () if node.threshold is None else node.terms
        yield from _iterate_compared_terms(node.if_true)
        yield from _iterate_compared_terms(node.if_false)


def _iterate_rows(
    split: RuleSplit, indent: str = "", keyword: str = "if"
) -> Iterator[tuple[str, str]]:
    """Yield each line's text, and its subgroup's name or "". A leaf goes first, to save nesting."""
    result = isinstance(split.if_true, RuleLeaf) or isinstance(split.if_false, RuleSplit)
    first, second = (split.if_true, split.if_false) if result else (split.if_false, split.if_true)
    text = f"{indent}{keyword} {format_condition(split, result)}:"
    if isinstance(first, RuleLeaf):
        yield text, first.subgroup
    else:
        yield text, ""
        yield from _iterate_rows(first, indent + INDENT)
    if isinstance(second, RuleLeaf):
        yield f"{indent}else:", second.subgroup
    else:
        yield from _iterate_rows(second, indent, "else if")


def _is_implied(step: Step, other_step: Step) -> bool:
    """Return whether `other_step` is a tighter bound on the same sum than `step`."""
    (split, result), (other, other_result) = step, other_step
    return (
        (split.terms, result) == (other.terms, other_result)
        and split.threshold is not None
        and other.threshold is not None
        and (other.threshold > split.threshold) == result
        and (split.if_missing == result or other.if_missing != result)
    )


def _is_membership_test(split: RuleSplit) -> bool:
    """Return whether `split` tests that one categorical column has one of several values."""
    return (
        len({term.feature for term in split.terms}) == 1
        and all(term.category is not None and term.weight == 1 for term in split.terms)
        and split.threshold is not None
        and 0 <= split.threshold < 1
    )


def _format_sum(terms: Sequence[RuleTerm]) -> str:
    text = ""
    for term in terms:
        name = term.feature if term.category is None else f"[{term.feature} is {term.category}]"
        factor = "" if abs(term.weight) == 1 else f"{_format_exact(abs(term.weight))} * "
        signs = (" + ", " - ") if text else ("", "-")
        text += f"{signs[term.weight < 0]}{factor}{name}"
    return text


def _format_exact(value: float) -> str:
    """Format `value` with the fewest digits that identify it."""
    return np.format_float_positional(value + 0.0, trim="-")
