"""Clustering of students by initial observation, and text descriptions of subgroups."""

from planner_plugin.subgroups.description import describe_subgroup
from planner_plugin.subgroups.mixture import fit_clusters

__all__ = ["describe_subgroup", "fit_clusters"]
