"""Normalization, parsing and formatting of names and numbers."""
