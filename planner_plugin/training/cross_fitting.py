"""Offline training with cross-fitting, so that each student both trains and evaluates."""

from dataclasses import replace
from functools import partial

import numpy as np

from planner_plugin.data.dataset import Logs
from planner_plugin.parallel import limit_blas_threads, map_tasks
from planner_plugin.stats.cross_fitting import assign_folds
from planner_plugin.training.objectives import OfflineSettings, train_candidates
from planner_plugin.training.training_set import sample_training_set
from policies.network import Fold, Network
from policies.training import ProgressCallback
from policies.training.trainer import MIN_STUDENT_COUNT


@limit_blas_threads()
def train_offline(
    logs: Logs,
    seed: int = 0,
    *,
    share: float = 1.0,
    minimize: bool = False,
    fold_count: int = 4,
    settings: OfflineSettings | None = None,
    callback: ProgressCallback | None = None,
) -> dict[str, Network]:
    """Train dqn-1 to dqn-3, one for each of `OBJECTIVES`.

    If all students train, each network has folds, which replace it in an evaluation on `logs`.
    Otherwise it is evaluated on the students who did not train.

    Args:
        logs: The logged episodes.
        seed: Random seed for the splits and for training.
        share: Fraction of the students to train on.
        minimize: Whether a lower return is better.
        fold_count: Number of folds. 0 skips cross-fitting, for an evaluation on other logs.
        settings: Settings of the training.
        callback: Receives the progress of the networks that are returned.

    Returns:
        The networks by name, each with the fingerprints of its training episodes.
    """
    training_logs, fingerprints = sample_training_set(logs, share, seed)
    if minimize:
        training_logs = replace(training_logs, rewards=-training_logs.rewards)

    train_networks = partial(_train_networks, seed=seed, settings=settings or OfflineSettings())
    networks = train_networks(training_logs, callback=callback)
    held_out_masks = []
    if fold_count and len(training_logs) == len(logs):
        clusters = training_logs.cluster_indices
        fold_indices = assign_folds(clusters.max() + 1, fold_count, seed)[clusters]
        # Episodes that get no fold are excluded from evaluation.
        held_out_masks = [
            fold_indices == index
            for index in np.unique(fold_indices)
            if training_logs.has_outcome[fold_indices != index].sum() >= MIN_STUDENT_COUNT
        ]
    fold_networks = map_tasks(train_networks, (training_logs.subset(~m) for m in held_out_masks))
    return {
        name: replace(
            network,
            features=logs.features,
            actions=logs.actions,
            trained_on=fingerprints,
            folds=tuple(
                Fold(each[name], fingerprints[mask])
                for each, mask in zip(fold_networks, held_out_masks, strict=True)
            ),
        )
        for name, network in networks.items()
    }


def _train_networks(
    logs: Logs, seed: int, settings: OfflineSettings, callback: ProgressCallback | None = None
) -> dict[str, Network]:
    """Train one network for each objective on all of `logs`."""
    for progress_by_name in train_candidates(logs, np.random.default_rng(seed), settings):
        for name, progress in progress_by_name.items():
            if callback:
                callback(name, progress)
    return {name: progress.network for name, progress in progress_by_name.items()}
