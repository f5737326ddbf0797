"""The plan: its model, its file format, and exploration."""

from planner_plugin.plan.model import Decision, Plan

__all__ = ["Decision", "Plan"]
