"""Off-policy evaluation of each candidate over the whole student population."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from planner_plugin import effects
from planner_plugin.candidates import bind, compute_targets, exclude_training_episodes
from planner_plugin.data.dataset import Logs
from planner_plugin.estimators import ESTIMATORS, Estimate, Estimator, estimate_all
from planner_plugin.estimators.task import check_gamma
from planner_plugin.parallel import limit_blas_threads
from policies import Policy

AUTO = "auto"


@dataclass(frozen=True)
class Evaluation:
    """Estimated expected returns, in the unit of the reward.

    Attributes:
        estimates: By estimator label, then by policy name.
        students: Number of students in the evaluation set.
        notes: Data quality problems and how they were handled.
    """

    estimates: dict[str, dict[str, Estimate]]
    students: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(
            f"{policy} by {estimator}: {estimate}"
            for estimator, policy_estimates in self.estimates.items()
            for policy, estimate in policy_estimates.items()
        )

    def rows(self) -> list[dict[str, str | float | bool | None]]:
        """Return one record per estimator and policy, for JSON or a data frame."""
        fields = ("value", "low", "high", "supported", "diagnostic")
        return [
            {"policy": policy, "estimator": estimator}
            | {name: getattr(estimate, name) for name in fields}
            for estimator, policy_estimates in self.estimates.items()
            for policy, estimate in policy_estimates.items()
        ]


@limit_blas_threads()
def evaluate(
    logs: Logs,
    candidates: Mapping[str, Policy],
    estimators: str | Iterable[str] | Mapping[str, str | Estimator] = (AUTO,),
    *,
    gamma: float = 1.0,
    seed: int = 0,
) -> Evaluation:
    """Estimate the value of each candidate and of `logged`, excluding their training episodes.

    Args:
        logs: The logged episodes.
        candidates: Policies by name.
        estimators: `auto` or names in `ESTIMATORS`. A mapping assigns labels, and may also hold
            estimator functions, such as `rrs` returns.
        gamma: Discount factor in (0, 1].
        seed: Random seed.

    Returns:
        The estimates of every policy by every estimator.

    Examples:
        >>> from planner_plugin import read_logs
        >>> from policies import Always
        >>> rows = {"action": ["PS", "WE"] * 20, "reward": [1, 0] * 20, "propensity": [0.5] * 40}
        >>> logs = read_logs({"student": list(range(40)), **rows})
        >>> result = evaluate(logs, {"solve": Always("PS")}, "wis")
        >>> round(result.estimates["wis"]["solve"].value, 3)
        1.0
    """
    check_gamma(gamma)
    requested = resolve_estimators(estimators)
    bound_candidates = bind(candidates, logs)
    logs = exclude_training_episodes(logs, bound_candidates)
    targets = compute_targets(bound_candidates, logs)
    classical = {label: estimator for label, estimator in requested.items() if estimator != AUTO}
    estimates = estimate_all(logs, targets, classical, gamma=gamma, seed=seed) if classical else {}
    for label in requested.keys() - classical:
        estimates[label] = effects.estimate_values(logs, targets, gamma=gamma)
    return Evaluation({label: estimates[label] for label in requested}, len(logs), logs.notes)


def resolve_estimators(
    estimators: str | Iterable[str] | Mapping[str, str | Estimator],
) -> Mapping[str, str | Estimator]:
    """Validate the estimator names, so that an unknown name fails before any computation.

    Args:
        estimators: One name, several names, or a mapping from labels to names or functions.

    Returns:
        The estimators by label. A name without a label is its own label.
    """
    if not isinstance(estimators, Mapping):
        names = [estimators] if isinstance(estimators, str) else estimators
        return resolve_estimators({name: name for name in names})
    valid_names = (AUTO, *ESTIMATORS)
    for estimator in estimators.values():
        if isinstance(estimator, str) and estimator not in valid_names:
            raise ValueError(
                f"No estimator is named {estimator!r}. Use one of: {', '.join(valid_names)}."
            )
    return estimators
