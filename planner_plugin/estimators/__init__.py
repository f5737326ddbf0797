"""Off-policy evaluation: estimate a target policy's return from a behavior policy's logs."""

from planner_plugin.estimators.bootstrap import Estimate, estimate, estimate_all
from planner_plugin.estimators.registry import ESTIMATORS
from planner_plugin.estimators.rrs import Augment, rrs
from planner_plugin.estimators.task import Estimator, Fit, Support, Task

__all__ = [
    "ESTIMATORS",
    "Augment",
    "Estimate",
    "Estimator",
    "Fit",
    "Support",
    "Task",
    "estimate",
    "estimate_all",
    "rrs",
]
