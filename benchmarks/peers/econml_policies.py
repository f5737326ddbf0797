"""Learn policies with EconML and boosted meta-learners, on one thread: DIRECTORY...

Each learner gets the true propensities. Only fitting is timed.
"""

import json
import sys
import time
from functools import partial

import numpy as np
from econml.dml import CausalForestDML
from econml.policy import DRPolicyForest, DRPolicyTree
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

FOLD_COUNT = 5
build_booster = partial(HistGradientBoostingRegressor, max_depth=3, learning_rate=0.05)


class KnownPropensity(ClassifierMixin, BaseEstimator):
    """Returns the true propensities: EconML passes the controls `W` as the last columns."""

    def fit(self, inputs, arms):
        self.classes_ = np.unique(arms)
        return self

    def predict_proba(self, inputs):
        return inputs[:, -len(self.classes_) :]

    def predict(self, inputs):
        return self.predict_proba(inputs).argmax(axis=1)


def fit_causal_forest(features, arms, propensities, outcomes, tree_count=400):
    """Return the policy that takes the arm with the highest effect over arm 0."""
    forest = CausalForestDML(
        model_y=build_booster(),
        model_t=KnownPropensity(),
        discrete_treatment=True,
        cv=FOLD_COUNT,
        n_estimators=tree_count,
        n_jobs=1,
        random_state=0,
    ).fit(outcomes, arms, X=features, W=propensities)
    return lambda rows: np.c_[np.zeros(len(rows)), forest.const_marginal_effect(rows)].argmax(1)


def fit_dr_policy(learner_class, features, arms, propensities, outcomes):
    """Return the policy of one of EconML's doubly robust policy learners."""
    learner = learner_class(
        model_regression=build_booster(),
        model_propensity=KnownPropensity(),
        cv=FOLD_COUNT,
        random_state=0,
    )
    return learner.fit(outcomes, arms, X=features, W=propensities).predict


def fit_t_learner(features, arms, propensities, outcomes):
    """Return the policy that maximizes one boosted outcome model per arm."""
    return partial(select_best_arms, fit_arm_models(features, arms, outcomes))


def fit_dr_learner(features, arms, propensities, outcomes):
    """Return the policy that maximizes boosted regressions of centered, cross-fitted DR scores."""
    scores = np.empty_like(propensities)
    for train, test in KFold(FOLD_COUNT).split(features):
        models = fit_arm_models(features[train], arms[train], outcomes[train])
        scores[test] = np.column_stack([model.predict(features[test]) for model in models])
    rows = np.arange(len(arms))
    scores[rows, arms] += (outcomes - scores[rows, arms]) / propensities[rows, arms]
    advantages = scores - scores.mean(axis=1, keepdims=True)
    models = [build_booster(max_iter=50).fit(features, column) for column in advantages.T]
    return partial(select_best_arms, models)


def fit_arm_models(features, arms, outcomes):
    """Return one boosted outcome model per arm."""
    masks = [arms == arm for arm in np.unique(arms)]
    return [build_booster().fit(features[mask], outcomes[mask]) for mask in masks]


def select_best_arms(models, features):
    """Return the index of the model with the highest prediction, for each row of `features`."""
    return np.argmax([model.predict(features) for model in models], axis=0)


LEARNERS = {
    "CausalForestDML": fit_causal_forest,
    "DRPolicyForest": partial(fit_dr_policy, partial(DRPolicyForest, n_jobs=1)),
    # Depth 3 allows eight leaves, as a plan's rule does.
    "DRPolicyTree": partial(fit_dr_policy, partial(DRPolicyTree, max_depth=3)),
    "T-learner": fit_t_learner,
    "DR-learner": fit_dr_learner,
}

if __name__ == "__main__":
    threadpool_limits(1)
    results = {name: [] for name in LEARNERS}
    for directory in sys.argv[1:]:
        features, arms, propensities, outcomes, test_features = (
            np.loadtxt(f"{directory}/{name}.csv", delimiter=",")
            for name in ("features", "arms", "propensities", "outcomes", "test_features")
        )
        for name, fit_policy in LEARNERS.items():
            start = time.process_time()
            policy = fit_policy(features, arms.astype(int), propensities, outcomes)
            seconds = time.process_time() - start
            results[name].append({"seconds": seconds, "arms": policy(test_features).tolist()})
    print(json.dumps(results))
