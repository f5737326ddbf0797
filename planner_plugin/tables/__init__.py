"""Table I/O: files and data frames as named columns of numbers or text."""
