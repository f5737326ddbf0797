"""Toeplitz inverse covariance-based clustering (TICC; Hallac et al. 2017)."""
