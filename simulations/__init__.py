"""Simulated semesters, and studies that evaluate the planner against ground truth."""
