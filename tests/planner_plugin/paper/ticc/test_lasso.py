import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.covariance import graphical_lasso

from planner_plugin.paper import TICC
from planner_plugin.paper.ticc.lasso import ADMMSettings, solve_toeplitz_lasso
from planner_plugin.stats.scaling import standardize
from simulations.studies.paper.planted import make_clusters


def test_solve_toeplitz_lasso_matches_graphical_lasso_at_window_1():
    rows = standardize(make_clusters(strength=0.9, features=40, sizes=(300,))[0])
    covariance = np.cov(rows.T, bias=True)
    expected = graphical_lasso(covariance, 0.1, tol=1e-8, enet_tol=1e-10)[1]

    actual = solve_toeplitz_lasso(covariance, 0.1, settings=ADMMSettings(tolerance=1e-9))

    assert actual == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(actual == 0, expected == 0)
    assert TICC(1, sparsity=0.1).fit(rows).precisions_[0] == pytest.approx(expected, abs=0.02)


def test_solve_toeplitz_lasso_matches_powell_at_window_2():
    rows, _ = make_clusters(strength=0.8, features=2, window=2, sizes=(60,), seed=3)
    covariance = np.cov((rows * [1, 2]).reshape(-1, 4).T)

    def build_precision(parameters):
        diagonal_block, lag_block = (
            np.array([parameters[:2], parameters[1:3]]),
            parameters[3:].reshape(2, 2),
        )
        return np.block([[diagonal_block, lag_block], [lag_block.T, diagonal_block]])

    def compute_loss(precision):
        values = np.linalg.eigvalsh(precision)
        off_diagonal_norm = np.abs(precision).sum() - np.abs(np.diag(precision)).sum()
        negative_log_likelihood = -np.log(values.clip(min=1e-12)).sum() + np.sum(
            covariance * precision
        )
        return negative_log_likelihood + 0.05 * off_diagonal_norm

    initial_parameters = np.array([1.0, 0, 1, 0, 0, 0, 0])
    options = {"xtol": 1e-8, "ftol": 1e-12}
    reference = minimize(
        lambda parameters: compute_loss(build_precision(parameters)),
        initial_parameters,
        method="Powell",
        options=options,
    )

    actual = solve_toeplitz_lasso(covariance, 0.05, window=2, settings=ADMMSettings(tolerance=1e-9))

    assert actual == pytest.approx(build_precision(reference.x), abs=1e-3)
    assert np.array_equal(actual[:2, :2], actual[2:, 2:])
