import numpy as np
import pytest
from scipy.special import softmax

from planner_plugin.paper.ticc import marginal_likelihood


def test_full_covariance_scorer_leave_one_out_density_matches_log_evidence(monkeypatch):
    # Single-value grids and a high variance floor make the prior independent of the data.
    prior = marginal_likelihood.PriorSettings(
        strength_grid=(1.0,), scale_grid=(0.5,), min_variance=9.0
    )
    monkeypatch.setattr(marginal_likelihood, "PRIOR", prior)
    score_partition = marginal_likelihood.make_full_covariance_scorer(
        np.random.default_rng(0).normal(size=(20, 3))
    )
    labels = np.arange(20) % 3

    log_evidences = [score_partition(np.r_[k, labels[1:]]).log_evidence for k in range(3)]

    assert softmax(score_partition(labels).log_densities[0]) == pytest.approx(
        softmax(log_evidences)
    )
