"""Serialization of `Logs` to a table file."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.data.encoding import map_features_to_columns
from planner_plugin.data.schema import AVAILABILITY_PREFIX, PROPENSITY_PREFIX
from planner_plugin.events import SPECIFICATION_COLUMN
from planner_plugin.tables.writer import write_table


def write_logs(logs: Logs, path: str | Path) -> None:
    """Write logs in the format that `read_logs` reads. Estimated probabilities are omitted.

    Args:
        logs: The episodes to write.
        path: Output file. Its suffix selects the format.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from planner_plugin import read_logs
        >>> logs = read_logs({"student": ["a", "b"], "action": ["WE", "PS"], "reward": [1, 3]})
        >>> with TemporaryDirectory() as directory:
        ...     write_logs(logs, Path(directory, "log.csv"))
        ...     read_logs(Path(directory, "log.csv")).mean_return
        2.0
    """
    rewards = logs.rewards.astype(float)
    rewards[logs.ends[~logs.has_outcome]] = np.nan
    columns = {
        "student": logs.students[logs.episode_indices],
        "step": logs.steps,
        "action": np.array(logs.actions, dtype=object)[logs.taken],
    }
    if not logs.has_estimated_propensities:
        columns["propensity"] = logs.propensities
        if np.allclose(logs.gather_logged_actions(logs.behavior), logs.propensities):
            columns |= {
                PROPENSITY_PREFIX + name: logs.behavior[:, i] for i, name in enumerate(logs.actions)
            }
    if logs.available is not None:
        columns |= {
            AVAILABILITY_PREFIX + name: logs.available[:, i].astype(int)
            for i, name in enumerate(logs.actions)
        }
    columns["reward"] = rewards
    if logs.is_truncated is not None:
        columns["truncated"] = np.isin(np.arange(len(rewards)), logs.ends[logs.is_truncated]) * 1
    per_student = {
        "semester": logs.semesters,
        "cluster": None if logs.design.cluster_column == "student" else logs.clusters,
        "sample_weight": logs.sample_weights,
    }
    if not _is_estimated_trial(logs):
        per_student["policy"] = logs.assigned_policies
        per_student["policy_propensity"] = logs.assigned_propensities
    columns |= {
        name: values[logs.episode_indices]
        for name, values in per_student.items()
        if values is not None
    }
    if logs.feature_specification:
        cells = np.array(["", logs.feature_specification], dtype=object)
        columns[SPECIFICATION_COLUMN] = cells[(logs.steps == 0).astype(int)]
    write_table(columns | _decode_observations(logs) | dict(logs.columns), path)


def _is_estimated_trial(logs: Logs) -> bool:
    """Test whether the reader derived the assigned policies from actions that never change."""
    if not logs.has_estimated_propensities or logs.assigned_policies is None:
        return False
    return bool(np.isin(logs.assigned_policies, ["", *logs.actions]).all())


def _decode_observations(logs: Logs) -> dict[str, NDArray]:
    """Return the observations by column, with one-hot features decoded to their labels."""
    column_by_feature = map_features_to_columns(list(logs.categories), logs.categories)
    columns: dict[str, NDArray] = {}
    for feature, values in zip(logs.features, logs.observations.T, strict=True):
        if name := column_by_feature.get(feature):
            labels = columns.setdefault(name, np.full(len(values), "", dtype=object))
            labels[values == 1] = feature.removeprefix(f"{name}=")
        else:
            columns[feature] = values
    return columns
