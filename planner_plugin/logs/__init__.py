"""Reading and writing tutor logs."""

from planner_plugin.logs.new_students import read_students
from planner_plugin.logs.reader import read_logs
from planner_plugin.logs.writer import write_logs
from planner_plugin.tables.writer import write_table

__all__ = ["read_logs", "read_students", "write_logs", "write_table"]
