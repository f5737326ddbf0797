"""Evaluation of a deployed plan on the logs of the semester in which it was served."""

from planner_plugin.review.analysis import review
from planner_plugin.review.results import Review

__all__ = ["Review", "review"]
