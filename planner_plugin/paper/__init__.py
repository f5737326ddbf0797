"""Algorithm 1 of Gao, Yang and Chi, "Get a Head Start". docs/paper.md maps it to this code."""

from planner_plugin.paper.clustering import fit_partition
from planner_plugin.paper.selection import augmenter, evaluate_candidates, select_policies
from planner_plugin.paper.ticc.estimator import TICC

__all__ = ["TICC", "augmenter", "evaluate_candidates", "fit_partition", "select_policies"]
