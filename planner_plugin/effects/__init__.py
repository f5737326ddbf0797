"""The default method: heterogeneous treatment effects, a policy tree, and confidence intervals.

The stages, in order, each of which can be tested and replaced separately:

    problem, randomization   the logs and candidates, and what was randomized
    blips/, boosted_fqe      two value models behind the interface in `value_model`
    model_selection          which of the two the logs support
    assignment, policy_tree  from a value model's posterior to a decision tree
    inference, attrition     doubly robust confidence intervals
    selection, evaluation    the entry points

docs/method.md describes the method and its assumptions.
"""

from planner_plugin.effects.evaluation import estimate_values
from planner_plugin.effects.selection import select_policies

__all__ = ["estimate_values", "select_policies"]
