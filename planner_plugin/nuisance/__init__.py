"""Nuisance models: the behavior policy and the censoring probability."""
