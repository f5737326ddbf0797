"""Reports of a plan for its approvers: plain text, an HTML page and a notebook fragment."""

from planner_plugin.report.rendering import render_notebook_html, write_report

__all__ = ["render_notebook_html", "write_report"]
