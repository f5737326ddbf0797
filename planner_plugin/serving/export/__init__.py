"""Export of the store's records as a log that `fit` and `review` read."""

from planner_plugin.serving.export.exporter import ExportSummary, export_logs

__all__ = ["ExportSummary", "export_logs"]
