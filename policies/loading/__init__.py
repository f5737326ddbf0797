"""Loading policies from specs, policy cards, model files and Python modules."""
