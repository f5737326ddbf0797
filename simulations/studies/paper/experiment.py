"""One run of the paper's experiment: a history, four candidates, and a randomized semester."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab
from sklearn.metrics import adjusted_rand_score

from its_env import Classroom
from planner_plugin.data.dataset import Logs
from planner_plugin.data.taxonomy import classify_features
from planner_plugin.estimators import Estimate
from planner_plugin.paper import TICC, fit_partition
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.training import train_plain_dqns
from policies import Policy, Uniform
from simulations.semester import enroll_cohort, simulate
from simulations.studies.paper.methods import (
    BASELINE,
    HistoryAnalysis,
    SelectionResult,
    select_fixed_policy,
    select_highest_estimate,
)
from simulations.studies.paper.planted import compute_cluster_recovery
from simulations.truth import Truth, true_values

SEMESTER_STUDENT_COUNT = 140
TRUTH_STUDENT_COUNT = 4000
BEST_SINGLE, BEST_BY_TYPE = "Truly best single policy", "Truly best policy for each type"


def run_experiment(
    classroom: Classroom, student_count: int, problem_counts: tuple[int, ...], seed: tuple[int, int]
) -> dict[str, Any]:
    """Run every method on one simulated history, and score it against the ground truth.

    Args:
        classroom: Simulator parameters.
        student_count: Number of students in the history.
        problem_counts: Figure 4's x values. Empty skips the sweep.
        seed: The study's seed and the history's index.

    Returns:
        Metrics under the keys `taxonomy`, `ticc`, `methods`, `sweep` and `vae`.
    """
    history_seed, semester_seed, truth_seed = (
        np.random.SeedSequence(seed).generate_state(3).tolist()
    )
    logs = simulate(student_count, classroom=classroom, seed=history_seed)
    policies: dict[str, Policy] = {BASELINE: Uniform(), **train_plain_dqns(logs, history_seed)}
    history = HistoryAnalysis(logs, policies, history_seed)

    semester = simulate(
        SEMESTER_STUDENT_COUNT, classroom=classroom, policies=policies, seed=semester_seed
    )
    types = enroll_cohort(SEMESTER_STUDENT_COUNT, classroom, semester_seed).students.types
    truth = true_values(
        policies, classroom=classroom, students=TRUTH_STUDENT_COUNT, seed=truth_seed
    )
    held_out_logs = simulate(TRUTH_STUDENT_COUNT, classroom=classroom, seed=truth_seed)

    results = dict(history.iterate_results()) | {
        BEST_SINGLE: select_fixed_policy(truth.best_single)
    }
    scores = {
        name: score_result(result, semester, types, truth) for name, result in results.items()
    }
    type_means_by_policy = [truth.by_type(values) for values in truth.values.values()]
    best_value_by_type = {
        name: max(means[name] for means in type_means_by_policy) for name in type_means_by_policy[0]
    }
    oracle_value = np.mean([best_value_by_type[name] for name in truth.types])
    scores[BEST_BY_TYPE] = {"true": oracle_value, "true_by_type": best_value_by_type}

    fixed_count_rule = fit_partition(
        history.logs, clusterer=TICC(len(best_value_by_type)), seed=history_seed
    )
    augmented_logs, _ = history.augment(history.logs)
    synthetic = augmented_logs.subset(np.arange(len(history.logs), len(augmented_logs)))
    return {
        "taxonomy": Counter(classify_features(logs).values()),
        "ticc": {
            "Number by silhouette": compute_subgroup_metrics(history.rule, semester, truth),
            "Told the number of types": compute_subgroup_metrics(fixed_count_rule, semester, truth),
        },
        "methods": scores,
        "sweep": {
            problem_count: {
                name: compute_sweep_metrics(e, truth)
                for name, e in history.estimate_sweep_point(problem_count).items()
            }
            for problem_count in problem_counts
        },
        "vae": {
            "Held-out real": compute_fidelity_metrics(held_out_logs, held_out_logs),
            "Training real": compute_fidelity_metrics(history.logs, held_out_logs),
            "Synthetic": compute_fidelity_metrics(synthetic, held_out_logs),
        },
    }


def compute_subgroup_metrics(rule: GaussianRule, semester: Logs, truth: Truth) -> dict[str, Any]:
    """Compare a rule's subgroups with the latent student types.

    Args:
        rule: Assigns students to subgroups.
        semester: Logs with randomized policy assignment.
        truth: Ground truth on new students.

    Returns:
        The cluster count, adjusted Rand index, recall and precision by type, and the p-value of
        the paper's chi-squared test of balance between subgroups and assigned policies.
    """
    clusters = rule.assign_subgroups(truth.initial_observations)
    semester_clusters = rule.assign_subgroups(semester.initial_observations)
    return {
        "clusters": len(rule),
        "rand_index": adjusted_rand_score(truth.types, clusters),
        "recovery": compute_cluster_recovery(truth.types, clusters),
        "balance": chi2_contingency(
            crosstab(semester_clusters, semester.assigned_policies).count
        ).pvalue,
    }


def score_result(
    result: SelectionResult, semester: Logs, types: NDArray, truth: Truth
) -> dict[str, Any]:
    """Score a selection against the ground truth, and on matching students as the paper does.

    Args:
        result: One method's selection.
        semester: Logs with randomized assignment. A student matches if assigned the selection.
        types: (students,), the latent types of `semester`.
        truth: Ground truth on new students.

    Returns:
        True and observed NLG, overall and by type, and the estimate's absolute error from each.
    """
    is_matching = result.select(semester.initial_observations) == semester.assigned_policies
    outcomes = semester.returns()
    values = truth.get_assigned_values(result.select(truth.initial_observations))
    observed = outcomes[is_matching].mean() if is_matching.any() else None
    return {
        "true": values.mean(),
        "true_by_type": truth.by_type(values),
        "observed": observed,
        "observed_by_type": {
            name: outcomes[is_matching & (types == name)].mean() for name in set(types[is_matching])
        },
        "true_error": compute_absolute_error(result.estimate, values.mean()),
        "observed_error": compute_absolute_error(result.estimate, observed),
    }


def compute_absolute_error(estimate: float | None, value: float | None) -> float | None:
    """Return |estimate - value|, or None if either is None."""
    return None if estimate is None or value is None else abs(estimate - value)


def compute_sweep_metrics(estimates: dict[str, Estimate], truth: Truth) -> dict[str, float | None]:
    """Score one estimator at one point of the sweep.

    Args:
        estimates: Off-policy estimates by policy name.
        truth: Ground truth on new students.

    Returns:
        `error`, the mean absolute error over candidates (None if any lacks a value), and `true`,
        the true NLG of the selected policy.
    """
    errors = [
        compute_absolute_error(e.value, truth.values[name].mean()) for name, e in estimates.items()
    ]
    policy_names = select_highest_estimate(estimates).select(truth.initial_observations)
    return {
        "error": None if None in errors else np.mean(np.array(errors)),
        "true": truth.get_assigned_values(policy_names).mean(),
    }


def compute_fidelity_metrics(logs: Logs, reference_logs: Logs) -> dict[str, float]:
    """Compare episodes with real ones on features, returns and action effects.

    Args:
        logs: The episodes to assess.
        reference_logs: Held-out real episodes.

    Returns:
        Metric values by table label.
    """
    states, reference_states = (
        sample.pad_episodes(sample.filled).astype(float) for sample in (logs, reference_logs)
    )
    reference_std = reference_states.std(axis=0)
    is_varying = reference_std > 1e-6
    mean_errors = (
        np.abs(states.mean(axis=0) - reference_states.mean(axis=0))[is_varying]
        / reference_std[is_varying]
    )

    is_comparable = is_varying[-1] & (states[:, -1].std(axis=0) > 1e-6)
    pairs = np.triu_indices(is_comparable.sum(), 1)
    correlations = [
        np.corrcoef(sample[:, -1, is_comparable].T)[pairs] for sample in (states, reference_states)
    ]

    # Actions are randomized, so regressing the return on their fractions estimates their effects.
    action_fractions = (
        logs.sum_by_episode(np.eye(len(logs.actions))[logs.taken]) / logs.lengths[:, None]
    )
    action_values = np.linalg.lstsq(action_fractions, logs.returns())[0]
    return {
        "Features: error of the mean, in standard deviations": mean_errors.mean(),
        "Features: median ratio of spreads": np.median(
            states.std(axis=0)[is_varying] / reference_std[is_varying]
        ),
        "Features: error of correlations in the last state": np.abs(
            correlations[0] - correlations[1]
        ).mean(),
        "Return: mean": logs.returns().mean(),
        "Return: standard deviation": logs.returns().std(),
        **{
            f"Effect on the return of {action} in place of {logs.actions[0]}": value
            - action_values[0]
            for action, value in zip(logs.actions[1:], action_values[1:], strict=True)
        },
    }
