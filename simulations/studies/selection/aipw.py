"""A cross-fitted AIPW interval, the reference for interval width. It shares no planner code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class Experiment:
    """Logs with one randomization per student, to an action or to a whole policy.

    Attributes:
        arm_names: The candidate that each arm runs.
        features: (students, features), observed before the randomization.
        arms: (students,), the index of the assigned arm.
        propensities: (students, arms), the true assignment probabilities.
        outcomes: (students,).
    """

    arm_names: tuple[str, ...]
    features: NDArray
    arms: NDArray
    propensities: NDArray
    outcomes: NDArray

    def compute_arm_probabilities(self, policy_names: NDArray | str) -> NDArray:
        """Return the (students, arms) probabilities of one name or of (students,) names."""
        names = np.asarray(policy_names)[..., None]
        return np.where(names == "logged", self.propensities, names == np.array(self.arm_names))


def estimate_aipw_gain(
    experiment: Experiment, policy_names: NDArray, baseline: str
) -> tuple[float, float]:
    """Estimate the gain of a fixed assignment by augmented inverse propensity weighting.

    The score of arm a is m(x, a) + 1[A = a] (Y - m(x, a)) / e(a | x), where m is cross-fitted
    (Robins, Rotnitzky and Zhao 1994). The interval ignores how the assignment was selected.

    Args:
        experiment: The logs.
        policy_names: (students,), the arm name or `logged` that the rule gives each student.
        baseline: An arm name, or `logged`.

    Returns:
        The estimated gain over `baseline`, and the half-width of its 95% interval.
    """
    predictions = _cross_fit_outcomes(experiment)
    is_assigned = experiment.arms[:, None] == np.arange(len(experiment.arm_names))
    residuals = experiment.outcomes[:, None] - predictions
    scores = predictions + is_assigned * residuals / experiment.propensities
    contrasts = experiment.compute_arm_probabilities(policy_names)
    contrasts = contrasts - experiment.compute_arm_probabilities(baseline)
    gains = (contrasts * scores).sum(axis=1)
    return gains.mean(), norm.ppf(0.975) * gains.std(ddof=1) / np.sqrt(len(gains))


def _cross_fit_outcomes(experiment: Experiment) -> NDArray:
    """Return (students, arms) predictions by ridge, boosting or their mean: the most accurate.

    Ridge is fitted in each arm. Boosting is fitted on all arms, with the ridge prediction as one
    more feature, since trees approximate a sum of features poorly.
    """
    features, arms, outcomes = scale(experiment.features), experiment.arms, experiment.outcomes
    indicators, rows = np.eye(len(experiment.arm_names)), np.arange(len(arms))
    linear, boosted = np.empty((2, len(arms), len(indicators)))
    for train, test in KFold(FOLD_COUNT).split(features):
        inputs = []
        for arm, indicator in enumerate(indicators):
            arm_rows = train[arms[train] == arm]
            ridge = RidgeCV(np.logspace(0, 5, 11)).fit(features[arm_rows], outcomes[arm_rows])
            predictions = ridge.predict(features)
            linear[test, arm] = predictions[test]
            inputs.append(np.c_[features, predictions, np.tile(indicator, (len(arms), 1))])
        booster = HistGradientBoostingRegressor(
            max_iter=50, max_depth=3, max_bins=64, early_stopping=False
        )
        booster.fit(np.array(inputs)[arms[train], train], outcomes[train])
        boosted[test] = np.column_stack([booster.predict(values[test]) for values in inputs])
    return min(
        (linear, boosted, (linear + boosted) / 2),
        key=lambda predictions: np.var(outcomes - predictions[rows, arms]),
    )
