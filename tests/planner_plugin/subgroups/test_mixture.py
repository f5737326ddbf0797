import numpy as np
import pytest
from scipy.stats import multivariate_normal

from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.stats.scaling import standardize
from planner_plugin.subgroups import fit_clusters

LABELS = np.repeat(range(4), [345, 678, 101, 24])


def compute_min_precision_recall(predicted_labels, member_mask):
    """Return min(precision, recall) of the predicted cluster with the most of `member_mask`."""
    match = predicted_labels == np.bincount(predicted_labels[member_mask]).argmax()
    return (match & member_mask).sum() / max(match.sum(), member_mask.sum())


@pytest.mark.parametrize("seed", range(3))
def test_fit_clusters_recovers_count_and_members_from_mean_differences(make_toy_logs, seed):
    rng = np.random.default_rng(seed)
    correlated_noise = rng.normal(size=(1148, 3)) @ rng.normal(0, 0.5, (3, 60))
    initial_observations = (
        rng.normal(size=(4, 60))[LABELS] + correlated_noise + rng.normal(size=(1148, 60))
    )

    rule = fit_clusters(make_toy_logs(initial_observations, [0, 0], 1))

    assert len(rule) == 4
    assert (
        min(
            compute_min_precision_recall(
                rule.assign_subgroups(initial_observations), label == LABELS
            )
            for label in range(4)
        )
        > 0.8
    )


def test_fit_clusters_recovers_covariance_differences(make_toy_logs):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    initial_observations = (
        rng.normal(size=(1000, 6)) * np.array([[4, 4, 4, 1, 1, 1], [1, 1, 1, 4, 4, 4]])[labels]
    )

    assert (
        compute_min_precision_recall(
            fit_clusters(make_toy_logs(initial_observations, [0, 0], 1)).assign_subgroups(
                initial_observations
            ),
            labels == 0,
        )
        > 0.9
    )


def test_fit_clusters_does_not_split_single_gaussian(make_toy_logs):
    rng = np.random.default_rng(0)
    assert len(fit_clusters(make_toy_logs(rng.normal(size=(1000, 30)), [0, 0], 1))) == 1


def test_gaussian_rule_assigns_maximum_posterior_cluster():
    rng = np.random.default_rng(0)
    initial_observations = rng.normal(5, 3, (300, 4))
    means, roots = rng.normal(size=(3, 2)), rng.normal(size=(3, 2, 5))
    covariances, log_priors = roots @ roots.mT, np.log([0.6, 0.3, 0.1])

    rule = GaussianRule.from_gaussians(
        initial_observations, [1, 3], means, np.linalg.inv(covariances), log_priors
    )

    densities = [
        multivariate_normal(mean, covariance).logpdf(standardize(initial_observations)[:, [1, 3]])
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    assert (
        rule.assign_subgroups(initial_observations)
        == (np.transpose(densities) + log_priors).argmax(axis=1)
    ).all()
