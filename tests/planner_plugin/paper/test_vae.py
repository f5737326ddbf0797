import pytest
import torch

from planner_plugin.paper.vae import DiagonalGaussian


def test_compute_kl_divergence_matches_torch():
    mean, log_std = torch.randn(2, 2, 5, generator=torch.Generator().manual_seed(0))
    torch_distributions = map(torch.distributions.Normal, mean, log_std.exp())
    first, second = map(DiagonalGaussian, mean, log_std)

    expected = torch.distributions.kl_divergence(*torch_distributions).sum()
    assert float(first.compute_kl_divergence(second)) == pytest.approx(float(expected), rel=1e-5)
