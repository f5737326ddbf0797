import numpy as np
import pytest
from sklearn.linear_model import Ridge

from planner_plugin.stats import ridge


def test_cross_fit_ridge_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(ridge, "PENALTY_GRID", np.array([0.1]))
    rng = np.random.default_rng(0)
    inputs, folds = rng.normal(size=(100, 5)), np.arange(100) % 5
    response = inputs[:, :1] + rng.normal(size=(100, 1))
    inputs, response = inputs - inputs.mean(axis=0), response - response.mean()

    predictions, _ = ridge.cross_fit_ridge(inputs, response, folds)

    peer = Ridge(10, fit_intercept=False).fit(inputs[folds != 2], response[folds != 2, 0])
    assert predictions[folds == 2, 0] == pytest.approx(peer.predict(inputs[folds == 2]), abs=1e-5)
