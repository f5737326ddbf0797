"""Conversion between a decision tree and its JSON form, which names features and policies."""

from collections.abc import Mapping, Sequence

from planner_plugin.findings import RuleLeaf, RuleNode, RuleSplit, RuleTerm, format_subgroup_name
from planner_plugin.rules.tree import Condition, Node, Split, TreeRule


def build_rule_record(
    rule: TreeRule,
    policies: Sequence[str],
    features: Sequence[str],
    categories: Mapping[str, Sequence[str]],
) -> RuleNode:
    """Convert `rule` to its JSON form.

    Args:
        rule: The rule.
        policies: The policy name of each subgroup.
        features: The feature names.
        categories: The values of each categorical column.
    """
    indicators = {
        f"{column}={value}": (column, value)
        for column, values in categories.items()
        for value in values
    }

    def build_term(index: int, weight: float) -> RuleTerm:
        feature, category = indicators.get(features[index], (features[index], None))
        return RuleTerm(
            feature=feature,
            category=category,
            weight=weight,
            low=rule.summary.low[index],
            high=rule.summary.high[index],
            optional=bool(rule.summary.optional[index]),
        )

    def build_node(node: Node) -> RuleNode:
        if not isinstance(node, Split):
            return RuleLeaf(subgroup=format_subgroup_name(node), policy=policies[node])
        condition = node.condition
        return RuleSplit(
            terms=tuple(map(build_term, condition.features, condition.coefficients)),
            threshold=condition.threshold,
            if_missing=bool(condition.if_missing or condition.threshold is None),
            if_true=build_node(node.if_true),
            if_false=build_node(node.if_false),
        )

    return build_node(rule.root)


def parse_rule_record(
    record: RuleNode, features: Sequence[str], subgroup_names: Sequence[str]
) -> Node:
    """Convert the JSON form `record` to a tree. Raises ValueError for an unknown name."""
    if isinstance(record, RuleLeaf):
        return subgroup_names.index(record.subgroup)
    condition = Condition(
        features=tuple(features.index(term.encoded_name) for term in record.terms),
        coefficients=tuple(term.weight for term in record.terms),
        threshold=record.threshold,
        if_missing=record.if_missing,
    )
    if_true = parse_rule_record(record.if_true, features, subgroup_names)
    return Split(condition, if_true, parse_rule_record(record.if_false, features, subgroup_names))
