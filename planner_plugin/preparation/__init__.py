"""Conversion of files of raw events to a log: the implementation of `eduplanner prepare`."""

from planner_plugin.preparation.pipeline import PreparedLog, prepare_log

__all__ = ["PreparedLog", "prepare_log"]
