"""Cross-fitted classifiers of the logged action."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.stats.sampling import subsample_rows


@dataclass(frozen=True)
class ClassifierSettings:
    """Settings of the classifiers.

    Attributes:
        max_row_count: Rows used for training each classifier.
        logistic_inverse_penalty: `C` of the logistic regression.
        logistic_max_iterations: Its iteration limit.
        logistic_tolerance: Its tolerance on the mean gradient.
        tree_leaf_counts: Numbers of leaves at which the decision tree is evaluated, ascending.
        tree_min_leaf_size: Minimum number of rows in a leaf.
        boosting_max_action_count: Boosting fits a tree for each action, so it is limited to these.
        boosting_iterations: Rounds of gradient boosting.
        boosting_learning_rate: Its shrinkage.
        boosting_leaf_count: Maximum number of leaves of each boosted tree.
        boosting_l2_penalty: Penalty on the leaf values.
    """

    max_row_count: int = 20_000
    logistic_inverse_penalty: float = 0.3
    logistic_max_iterations: int = 50
    logistic_tolerance: float = 1e-3
    tree_leaf_counts: tuple[int, ...] = (2, 4, 16)
    tree_min_leaf_size: int = 20
    boosting_max_action_count: int = 10
    boosting_iterations: int = 25
    boosting_learning_rate: float = 0.3
    boosting_leaf_count: int = 8
    boosting_l2_penalty: float = 5


SETTINGS = ClassifierSettings()

# Maps training inputs, training labels and test inputs to (models, test rows, classes).
Learner = Callable[[NDArray, NDArray, NDArray], NDArray]


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    """The prediction of each row's action from the other folds.

    Attributes:
        inputs: (rows, inputs), standardized, without missing values.
        taken: (rows,) logged actions.
        folds: (rows,) fold indices.
        training_mask: (rows,) whether a row may be used for fitting.
        marginals: (rows, actions) fallback where the training rows have fewer than two actions.
    """

    inputs: NDArray
    taken: NDArray
    folds: NDArray
    training_mask: NDArray
    marginals: NDArray

    def iterate_predictions(self) -> Iterator[NDArray]:
        """Yield (models, rows, actions) probabilities of each learner, the least flexible first."""
        yield self._cross_fit(predict_with_logistic_regression, 1)
        yield self._cross_fit(predict_with_trees, len(SETTINGS.tree_leaf_counts))
        if len(np.unique(self.taken)) <= SETTINGS.boosting_max_action_count:
            yield self._cross_fit(predict_with_boosting, 1)

    def _cross_fit(self, learner: Learner, model_count: int) -> NDArray:
        predicted = np.tile(self.marginals, (model_count, 1, 1))
        for fold in np.unique(self.folds):
            held_out = np.flatnonzero(self.folds == fold)
            training = np.flatnonzero(self.training_mask & (self.folds != fold))
            training = subsample_rows(training, SETTINGS.max_row_count)
            classes, labels = np.unique(self.taken[training], return_inverse=True)
            if len(classes) > 1:
                predicted[:, held_out] = 0
                predicted[:, held_out[:, None], classes] = learner(
                    self.inputs[training], labels, self.inputs[held_out]
                )
        return predicted


def predict_with_logistic_regression(inputs: NDArray, labels: NDArray, test: NDArray) -> NDArray:
    """A `Learner`: multinomial ridge logistic regression."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(
        C=SETTINGS.logistic_inverse_penalty,
        max_iter=SETTINGS.logistic_max_iterations,
        tol=SETTINGS.logistic_tolerance,
    )
    # The held-out likelihood judges the fit, whether or not it has converged.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(inputs, labels).predict_proba(test)[None]


def predict_with_trees(inputs: NDArray, labels: NDArray, test: NDArray) -> NDArray:
    """A `Learner`: one decision tree, cut back to each of `tree_leaf_counts`.

    The tree grows best first and numbers its nodes as it adds them, so its first 2k - 1 nodes are
    the tree with k leaves.
    """
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(
        max_leaf_nodes=SETTINGS.tree_leaf_counts[-1],
        min_samples_leaf=SETTINGS.tree_min_leaf_size,
        random_state=0,
    ).fit(inputs, labels)
    paths = model.decision_path(test).toarray() * np.arange(model.tree_.node_count)
    leaves = [paths[:, : 2 * count - 1].max(axis=1) for count in SETTINGS.tree_leaf_counts]
    return model.tree_.value[leaves, 0]


def predict_with_boosting(inputs: NDArray, labels: NDArray, test: NDArray) -> NDArray:
    """A `Learner`: gradient-boosted trees."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(
        max_iter=SETTINGS.boosting_iterations,
        learning_rate=SETTINGS.boosting_learning_rate,
        max_leaf_nodes=SETTINGS.boosting_leaf_count,
        l2_regularization=SETTINGS.boosting_l2_penalty,
        early_stopping=False,
        random_state=0,
    )
    return model.fit(inputs, labels).predict_proba(test)[None]
