"""DualDICE (Nachum, Chow, Dai and Li 2019) for a finite horizon, with linear ν and ζ."""

from dataclasses import dataclass

from planner_plugin.estimators.fqe import LinearQ, build_linearized_fit
from planner_plugin.estimators.task import Fit, Task


@dataclass(frozen=True)
class DualDiceSettings:
    """Settings of the DualDICE estimator.

    Attributes:
        penalty: Ridge penalty. It is fixed because ζ must not depend on the rewards.
    """

    penalty: float = 3.0


DUALDICE_SETTINGS = DualDiceSettings()


def estimate_dualdice(task: Task) -> Fit:
    """Estimate the mean of Σ_t γ^t ζ(s_t, a_t) r_t, learning ζ = d^π / d^β without β or rewards.

    ζ is the saddle point of min_ν max_ζ E[(ν(s, a) - γ ν(s', π)) ζ - ζ² / 2] - E[ν(s_0, π)]. With
    the step as part of the state, and both functions linear in x(s, a), that point solves
    E[ζ_t x(s_t, a_t)] = E[ζ_{t-1} x(s_t, π)] at each step in turn, so it needs no gradient descent.

    Args:
        task: The logs and target policies.

    Returns:
        A fit whose resamples use the influence function of the Q that solves the same equations,
        transposed.
    """
    model = task.get_or_compute(_fit_model)
    returns = task.logs.sum_by_episode(model.density_ratios * task.discounted_rewards)
    return build_linearized_fit(task, task.sample_weights @ returns, model.q, _fit_model)


def _fit_model(task: Task) -> LinearQ:
    """Fit the linear model to all students with the fixed penalty."""
    return LinearQ.fit(task, task.logs.weights, DUALDICE_SETTINGS.penalty)
