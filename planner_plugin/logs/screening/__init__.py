"""Feature screening: which columns are valid pre-decision state."""
