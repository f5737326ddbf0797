"""Shared statistics. Imports no submodule, so that loading a plan does not import SciPy."""
