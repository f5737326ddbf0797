"""Log reading, subgroup discovery, off-policy evaluation, planning and policy selection.

Exports are imported lazily, so that a tutor that only loads a plan starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planner_plugin.data.dataset import Logs
    from planner_plugin.evaluation import evaluate
    from planner_plugin.logs import read_logs
    from planner_plugin.plan import Decision, Plan
    from planner_plugin.planner import EduPlanner
    from planner_plugin.serving.storage.records import Conflict
    from planner_plugin.serving.tutor import Tutor
    from planner_plugin.serving.wrapper import PlannerWrapper

__all__ = [
    "Conflict",
    "Decision",
    "EduPlanner",
    "Logs",
    "Plan",
    "PlannerWrapper",
    "Tutor",
    "evaluate",
    "read_logs",
]

_MODULE_BY_EXPORT = {
    "Conflict": "serving.storage.records",
    "Decision": "plan",
    "EduPlanner": "planner",
    "Logs": "data.dataset",
    "Plan": "plan",
    "PlannerWrapper": "serving.wrapper",
    "Tutor": "serving.tutor",
    "evaluate": "evaluation",
    "read_logs": "logs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
