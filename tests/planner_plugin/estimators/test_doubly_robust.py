"""MAGIC's blend weights, against a general-purpose solver."""

import numpy as np
from scipy.optimize import minimize

from planner_plugin.estimators.doubly_robust import solve_blend_weights


def test_solve_blend_weights_matches_quadratic_program():
    rng = np.random.default_rng(0)
    student_terms, biases = (
        rng.normal(size=(50, 4)).cumsum(axis=1) / 50,
        np.array([0.5, 0.2, 0.1, 0]),
    )
    loss = 50 * np.cov(student_terms.T) + np.outer(biases, biases)
    simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}}
    expected = minimize(lambda x: x @ loss @ x, np.full(4, 0.25), tol=1e-14, **simplex).x
    np.testing.assert_allclose(solve_blend_weights(student_terms, biases), expected, atol=1e-5)
