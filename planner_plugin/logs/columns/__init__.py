"""Parsing of the log columns: episodes, actions, propensities, outcomes and features."""
