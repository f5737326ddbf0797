"""Simulation studies: the replication of the paper, policy selection and statistical power."""
