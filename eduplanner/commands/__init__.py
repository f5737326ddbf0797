"""One module per command. Each defers its slow imports until the command runs.

The docstring of a `run_*` function is the command's `--help` text, and its parameter names are the
option names.
"""
