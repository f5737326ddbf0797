"""The HTTP service: OFREP flags, actions and outcomes."""
