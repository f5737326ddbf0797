"""The estimators by their public names."""

from planner_plugin.estimators import doubly_robust, dualdice, fqe, importance
from planner_plugin.estimators.task import Estimator

ESTIMATORS: dict[str, Estimator] = {
    "is": importance.estimate_is,
    "wis": importance.estimate_wis,
    "pdis": importance.estimate_pdis,
    "wpdis": importance.estimate_wpdis,
    "dr": doubly_robust.estimate_dr,
    "wdr": doubly_robust.estimate_wdr,
    "magic": doubly_robust.estimate_magic,
    "fqe": fqe.estimate_fqe,
    "fqe-neural": fqe.estimate_neural_fqe,
    "dualdice": dualdice.estimate_dualdice,
}
MODEL_BASED_ESTIMATORS = ("fqe", "fqe-neural", "dualdice")


def resolve_estimator(estimator: str | Estimator) -> Estimator:
    """Look up `estimator` in `ESTIMATORS` if it is a name; return a function unchanged."""
    if not isinstance(estimator, str):
        return estimator
    if estimator not in ESTIMATORS:
        raise ValueError(
            f"No estimator is named {estimator!r}. Use one of: {', '.join(ESTIMATORS)}."
        )
    return ESTIMATORS[estimator]
