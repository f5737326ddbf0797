"""One task of the study: simulate a batch of histories and score each method's selection."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin import EduPlanner, Logs, candidates
from planner_plugin.estimators import estimate
from planner_plugin.subgroups import fit_clusters
from policies import Policy
from simulations.studies.selection.aipw import Experiment, estimate_aipw_gain
from simulations.studies.selection.scenarios import Scenario
from simulations.studies.selection.scoring import Metrics, Scorer

CANDIDATE_STREAM, TEST_STREAM, HISTORY_STREAM = range(3)  # Independent random number streams.

Scores = dict[str, Metrics]  # The metrics of one history, by method.


def score_batch(
    scenario: Scenario,
    histories: Sequence[tuple[int, int]],
    test_student_count: int,
    include_fqe: bool,
    seed: int,
) -> list[Scores]:
    """Score histories that share one set of candidates and one computation of the ground truth.

    Args:
        scenario: The source of the logs.
        histories: The student count and the index of each history.
        test_student_count: The number of new students on whom each selection is scored.
        include_fqe: Whether to score selection by fitted Q evaluation too.
        seed: The study's seed.

    Returns:
        The scores of each history.
    """
    first_index = min(index for _, index in histories)
    policies = scenario.build_candidates(derive_seed(seed, CANDIDATE_STREAM, first_index))
    test_seed = derive_seed(seed, TEST_STREAM, first_index)
    scorer = scenario.build_scorer(policies, test_student_count, test_seed)
    references = {
        "baseline": scorer.score_assignments(scorer.baseline),
        "truly best single": scorer.score_assignments(scorer.best_single),
    }
    results = []
    for student_count, index in histories:
        history_seed = derive_seed(seed, HISTORY_STREAM, index)
        logs, experiment = scenario.simulate_history(policies, student_count, history_seed)
        scores = {"auto": score_default_method(logs, policies, scorer, experiment), **references}
        if include_fqe:
            for method, names in _select_by_fqe(logs, policies, scorer).items():
                scores[method] = scorer.score_assignments(names)
        results.append(scores)
    return results


def score_default_method(
    logs: Logs, policies: Mapping[str, Policy], scorer: Scorer, experiment: Experiment | None = None
) -> Metrics:
    """Fit the default planner and score its plan.

    Args:
        logs: The history.
        policies: The candidates by name.
        scorer: Their ground truth.
        experiment: The same history, if AIPW applies to it.

    Returns:
        The metrics of `Scorer.score_plan`, the fit's CPU `seconds`, and `width_ratio`: the width of
        the plan's interval over AIPW's for the same rule, or NaN if either does not exist.
    """
    start = time.process_time()
    plan = EduPlanner(policies, baseline=scorer.baseline).fit(logs)
    seconds = time.process_time() - start
    metrics = scorer.score_plan(plan) | {"seconds": seconds, "width_ratio": np.nan}
    if experiment is not None and metrics["plan_intervals"]:
        names = np.array([choice.policy for choice in plan.select_all(logs.initial_observations)])
        _, half_width = estimate_aipw_gain(experiment, names, scorer.baseline)
        metrics["width_ratio"] = metrics["half_width"] * scorer.unit / half_width
    return metrics


def derive_seed(seed: int, stream: int, index: int) -> int:
    """Return the seed of item `index` of the random number `stream`."""
    return int(np.random.SeedSequence([seed, stream, index]).generate_state(1)[0])


def _select_by_fqe(
    logs: Logs, policies: Mapping[str, Policy], scorer: Scorer
) -> dict[str, NDArray | str]:
    """Assign the test students the candidate with the highest FQE value, overall and by cluster."""
    bound_candidates = candidates.bind(policies, logs)

    def select_best(subset: Logs) -> str:
        targets = candidates.compute_targets({n: bound_candidates[n] for n in policies}, subset)
        values = estimate(subset, targets, "fqe", draws=0)
        return max(values, key=lambda name: (values[name].value or 0, name == scorer.baseline))

    clusters = fit_clusters(logs)
    labels = clusters.assign_subgroups(logs.initial_observations)
    names = np.array([select_best(logs.subset(labels == label)) for label in range(len(clusters))])
    return {
        "population FQE": select_best(logs),
        "clusters + FQE": names[clusters.assign_subgroups(scorer.truth.initial_observations)],
    }
