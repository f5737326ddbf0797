"""The durable store of assignments, steps and outcomes."""
