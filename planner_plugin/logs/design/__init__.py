"""Inference of the study design from a log."""
