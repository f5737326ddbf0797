"""The printed rule and its JSON form, each applied by an independent interpreter."""

import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner_plugin import Plan
from planner_plugin.report.rule_text import describe_paths
from planner_plugin.rules.records import build_rule_record
from planner_plugin.rules.tree import Condition, Split, TreeRule, predict_labels

SCHOOLS = ("East", "North", "South")
POLICIES = ("novice", "adept", "even")
DECIMALS = [str(tenths / 10) for tenths in range(-3, 12)]

RNG = np.random.default_rng(0)
HISTORY = np.column_stack(
    [RNG.integers(-3, 12, (300, 2)) / 10, np.eye(3)[RNG.integers(3, size=300)]]
).astype(np.float32)
HISTORY[::5, 1] = np.nan  # `hints` is optional, and `pretest` is not.

thresholds = st.sampled_from(DECIMALS).map(float)
weights = st.sampled_from([1.0, -1.0, 0.3, -0.7, 2.0])
conditions = st.one_of(
    st.builds(Condition, st.sampled_from([(0,), (1,)]), st.just((1,)), thresholds, st.booleans()),
    st.builds(Condition, st.just((1,)), st.just((1,)), st.none()),
    st.sampled_from([Condition((3,), (1,), 0.5), Condition((2, 4), (1, 1), 0)]),
    st.builds(Condition, st.just((0, 1, 3)), st.tuples(*[weights] * 3), thresholds, st.booleans()),
)
trees = st.recursive(
    st.integers(0, 2), lambda nodes: st.builds(Split, conditions, nodes, nodes), max_leaves=8
)
numbers = st.sampled_from([*DECIMALS, None, None, "6", "7", "-500"])
students = st.fixed_dictionaries(
    {"pretest": numbers, "hints": numbers, "school": st.sampled_from([*SCHOOLS * 2, "New", None])}
)


@pytest.fixture(scope="module")
def make_tree_plan(make_plan):
    template = make_plan(baseline="logged", categories={"school": SCHOOLS})

    def build_tree_plan(tree):
        rule, indices = TreeRule.from_policy_tree(tree, HISTORY)
        policies = [POLICIES[index] for index in indices]
        record = build_rule_record(rule, policies, template.features, template.categories)
        sizes, paths = np.bincount(rule.assign_subgroups(HISTORY)).tolist(), describe_paths(record)
        subgroups = tuple(
            template.findings.subgroups[0].model_copy(
                update={
                    "name": name,
                    "policy": policy,
                    "students": size,
                    "description": paths[name],
                }
            )
            for name, policy, size in zip(sorted(paths), policies, sizes, strict=True)
        )
        changes = {"rule": record, "subgroups": subgroups, "students": len(HISTORY)}
        return replace(template, rule=rule, findings=template.findings.model_copy(update=changes))

    return build_tree_plan


class BaselineApplies(Exception):
    pass


def read_value(student, name):
    value = student[name]
    return None if value in (None, "New") else value if name == "school" else Fraction(value)


def evaluate_printed_condition(text, student, cold_start_text):
    """Evaluate `text` in exact decimal arithmetic."""
    if match := re.fullmatch(r"(\w+) is (not )?missing", text):
        return (read_value(student, match[1]) is None) != bool(match[2])
    values = {name: read_value(student, name) for name in student if name in text}
    for name, value in values.items():
        if value is None and f"{name} is missing" in cold_start_text:
            raise BaselineApplies
        bounds = re.search(rf"{name} is .*outside (\S+) to (\S+)", cold_start_text)
        if bounds and value is not None and not Fraction(bounds[1]) <= value <= Fraction(bounds[2]):
            raise BaselineApplies
    text, _, missing_clause = text.partition(" (")
    if None in values.values():
        assert missing_clause
        return missing_clause.startswith("or")
    if match := re.fullmatch(r"school is (not |none of |one of )?(.*)", text):
        return (values["school"] in match[2].split(", ")) == (match[1] in (None, "one of "))
    text = re.sub(r"\[school is (\w+)\]", r"(school == '\1')", text)
    return eval(re.sub(r"([\d.]+)", r"Fraction('\1')", text), {"Fraction": Fraction}, values)


def apply_printed_rule(text, student):
    rule, _, cold_start_text = text.partition("\n\n")
    depth = 0
    for line in rule.splitlines():
        indent, condition, policy, subgroup = re.fullmatch(
            r"( *)(?:(?:else )?if (.*)|else|everyone):(?: +(\w+) +\((K\d), .*\))?", line
        ).groups()
        try:
            if len(indent) == depth and (
                condition is None or evaluate_printed_condition(condition, student, cold_start_text)
            ):
                if policy:
                    return policy, subgroup
                depth += 4
        except BaselineApplies:
            return cold_start_text.split()[0], None
    raise AssertionError(f"No line applies to {student}:\n{text}")


def apply_json_rule(node, student):
    while "subgroup" not in node:
        total = 0
        for term in node["terms"]:
            value = read_value(student, term["feature"])
            if value is not None and term["category"] is not None:
                value = int(value == term["category"])
            is_valid = term["optional"] if value is None else term["low"] <= value <= term["high"]
            if not is_valid and node["threshold"] is not None:
                return "logged", None
            total = (
                None if None in (total, value) else total + Fraction(str(term["weight"])) * value
            )
        if total is None:
            result = node["if_missing"]
        else:
            result = node["threshold"] is not None and total > Fraction(str(node["threshold"]))
        node = node["if_true" if result else "if_false"]
    return node["policy"], node["subgroup"]


@settings(max_examples=80)
@given(trees, st.lists(students, min_size=12, max_size=12))
def test_printed_rule_json_rule_and_select_agree(make_tree_plan, tree, cohort):
    plan = Plan.from_bytes(make_tree_plan(tree).to_bytes())
    text, record = plan.format_rule(), plan.findings.model_dump(mode="json")["rule"]
    decisions = [plan.select(student) for student in cohort]

    assert plan.select_all(np.array([plan.encode(student) for student in cohort])) == decisions
    for student, decision in zip(cohort, decisions, strict=True):
        assert apply_printed_rule(text, student) == (decision.policy, decision.subgroup)
        assert apply_json_rule(record, student) == (decision.policy, decision.subgroup)
        if decision.subgroup and len(plan.rule) > 1:
            path = decision.reason.partition(": ")[2].removesuffix(".").split(" and ")
            assert all(evaluate_printed_condition(step, student, "") for step in path)


@settings(max_examples=30)
@given(trees)
def test_from_policy_tree_keeps_assignments_and_orders_subgroups_by_size(tree):
    rule, policy_indices = TreeRule.from_policy_tree(tree, HISTORY)
    labels = rule.assign_subgroups(HISTORY)
    sizes = np.bincount(labels, minlength=len(rule)).tolist()

    assert (policy_indices[labels] == predict_labels(tree, HISTORY)).all()
    assert sizes == sorted(sizes, reverse=True) and min(sizes) > 0


def test_format_rule_prints_a_chain_and_its_cold_starts(make_tree_plan):
    inner = Split(Condition((3,), (1,), 0.5), 1, 2)
    plan = make_tree_plan(Split(Condition((0,), (1,), -0.2), inner, 0))

    assert re.sub(r"\d+%", "N%", plan.format_rule()).splitlines() == [
        "if pretest <= -0.2:        novice   (K3, N% of students)",
        "else if school is North:   adept    (K2, N%)",
        "else:                      even     (K1, N%)",
        "",
        "logged applies instead if a test on the student's path finds:",
        "    pretest is missing or outside -5 to 6",
        "    school is missing or a new category",
    ]
    assert plan.select({"pretest": -0.2}).reason == "In subgroup K3: pretest <= -0.2."
    assert "lacks a known school" in plan.select({"pretest": 0, "school": "New"}).reason
