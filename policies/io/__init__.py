"""File I/O: atomic writes, size-limited archives and pickles that are not executed."""
