"""Features from a tutor's raw events, computed by the same code offline and live."""

from planner_plugin.events.live import MAX_EVENT_COUNT, compute_observation
from planner_plugin.events.specification import SPECIFICATION_COLUMN, FeatureSpecification

__all__ = ["MAX_EVENT_COUNT", "SPECIFICATION_COLUMN", "FeatureSpecification", "compute_observation"]
