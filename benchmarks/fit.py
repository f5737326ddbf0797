"""The default fit against fast-ticc and then SCOPE-RL's FQE, with the regret of their choices."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from benchmarks import history
from benchmarks.harness import Comparison, measure_seconds, run_peer
from planner_plugin import EduPlanner, Logs
from planner_plugin.stats.scaling import standardize
from simulations.semester import select_policy_names, simulate
from simulations.truth import true_values

SEED = 0
CLUSTER_COUNT = 4  # The true number, which is passed only to the peer.


def run_benchmark() -> list[Comparison]:
    """Time both pipelines on one history, and report the regret of each."""
    logs = simulate(history.STUDENT_COUNT, seed=SEED)
    planner = EduPlanner(history.train_candidates())
    seconds, plan = measure_seconds(lambda: planner.fit(logs), repeats=3)
    peer_seconds, peer_choices = select_with_peers(logs)

    students = true_values({}, students=history.STUDENT_COUNT, seed=SEED)
    our_regret = compute_regret(
        students.types, select_policy_names(plan, students.initial_observations)
    )
    peer_regret = compute_regret(students.types, peer_choices)
    quality = f"regret {our_regret:.3f} against {peer_regret:.3f}"
    peer = "fast-ticc, then SCOPE-RL's FQE"
    return [Comparison("Default fit with intervals", peer, seconds, peer_seconds, 30, quality)]


def select_with_peers(logs: Logs) -> tuple[float, NDArray]:
    """Cluster with fast-ticc, and select each cluster's policy by SCOPE-RL's FQE.

    One FQE per candidate is shared by all clusters, and the behavior policy needs none.

    Args:
        logs: The training history.

    Returns:
        CPU seconds, and (students,) names of the policy with the highest mean value in the cluster.
    """
    is_varying = np.ptp(logs.initial_observations, axis=0) > 0
    with TemporaryDirectory() as directory:
        standardized = standardize(logs.initial_observations[:, is_varying])
        np.save(path := Path(directory) / "students.npy", standardized[:, None, :].astype(float))
        clusters = run_peer("fast-ticc", "fast_ticc_clusters.py", path, CLUSTER_COUNT)
        history.save_fqe_inputs(logs, path := Path(directory) / "log.npz")
        fqe = run_peer("scope-rl", "scope_rl_fqe.py", path)
    names = np.array([*history.train_candidates(), "logged"])
    values, labels = np.array([*fqe["values"], logs.returns()]), np.array(clusters["labels"])
    best_indices = {
        label: values[:, labels == label].mean(axis=1).argmax() for label in set(labels)
    }
    return clusters["seconds"] + fqe["seconds"], names[[best_indices[label] for label in labels]]


def compute_regret(types: NDArray, choices: NDArray) -> float:
    """Compute the mean regret in NLG, relative to the best candidate for each student type.

    Args:
        types: (students,), true student types.
        choices: (students,), names of the selected policies.

    Returns:
        The regret per student.
    """
    truth = history.compute_true_values()
    means = {name: truth.by_type(values) for name, values in truth.values.items()}
    best_values = {
        student_type: max(type_means[student_type] for type_means in means.values())
        for student_type in set(types)
    }
    return np.mean(
        [
            best_values[student_type] - means[name][student_type]
            for student_type, name in zip(types, choices, strict=True)
        ]
    )
