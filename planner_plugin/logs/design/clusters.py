"""The independent units of a log: declared clusters, randomized groups and returning students."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.dataset import Logs
from planner_plugin.logs.design.treatments import compute_student_residuals
from planner_plugin.nuisance.strata import Grouping, compute_group_indices, sum_by_group


@dataclass(frozen=True)
class ClusterSettings:
    """Thresholds of the detection of cluster randomization.

    Attributes:
        min_correlation: Intraclass correlation of the treatment from which it counts as constant
            within groups. It is below 1 because a few students change class.
        min_logged_correlation: The same for the residual from logged propensities, which has no
            correlation at all if students are randomized independently.
        min_z_score: Standard errors by which that correlation must exceed 0.
        min_group_count: Effective number of groups of a column whose name is not that of a unit.
            With fewer, it is more likely to be a consequence of the action.
        min_number_switches: Changes of treatment along the sorted values of a number or time.
            With fewer, the treatment follows a threshold rule.
        min_merged_fraction: Clusters linked by returning students are merged if this fraction of
            them remains. Otherwise the ids are taken to be reused for other students.
    """

    min_correlation: float = 0.9
    min_logged_correlation: float = 0.3
    min_z_score: float = 6
    min_group_count: int = 5
    min_number_switches: int = 4
    min_merged_fraction: float = 0.25


SETTINGS = ClusterSettings()


def add_clusters(logs: Logs, groupings: Sequence[Grouping]) -> Logs:
    """Determine the independent units, and whether they received the treatment as a whole.

    Args:
        logs: Episodes whose `clusters` are the declared ones, "" for a student in none.
        groupings: The columns that may be the unit of randomization.

    Returns:
        The logs with complete `clusters`, and with `design.level` and `design.cluster_column`.
    """
    design, partitions = logs.design, []
    if logs.clusters is not None:
        design = replace(design, cluster_column="cluster")
        partitions.append(_encode_groups(logs.clusters, logs.clusters == ""))
    if detected := find_randomized_groups(logs, groupings):
        design = replace(design, level="cluster", cluster_column=detected[0])
        partitions.append(detected[1])
    students = compute_group_indices(logs.students)
    if not partitions and students.max() + 1 == len(logs):
        return logs
    if not partitions:
        return replace(logs, clusters=students, design=replace(design, cluster_column="student"))
    clusters = _merge_partitions(partitions[0], partitions[-1])
    merged = _merge_partitions(clusters, students)
    if merged.max() + 1 >= SETTINGS.min_merged_fraction * (clusters.max() + 1):
        clusters = merged
    return replace(logs, clusters=clusters, design=design)


def find_randomized_groups(logs: Logs, groupings: Sequence[Grouping]) -> tuple[str, NDArray] | None:
    """Find the coarsest grouping within which the treatment is constant far beyond chance.

    Args:
        logs: Episodes with NaN for unknown `propensities` and `behavior`.
        groupings: The candidate columns. Each is also tried within semesters.

    Returns:
        The column's name and the (students,) group indices, or None.
    """
    treatments, residuals, is_logged = compute_student_residuals(logs)
    semesters = (
        np.zeros(len(logs), int)
        if logs.semesters is None
        else compute_group_indices(logs.semesters)
    )
    min_correlation = SETTINGS.min_logged_correlation if is_logged else SETTINGS.min_correlation
    ranked = []
    for grouping in groupings:
        groups = compute_group_indices(grouping.values[logs.starts])
        if not _can_be_unit(grouping, groups, treatments):
            continue
        crossed = [compute_group_indices(semesters * len(logs) + groups)] if semesters.any() else []
        for partition in [groups, *crossed]:
            correlation, z_score = compute_intraclass_correlation(residuals, partition)
            is_dependent = correlation > min_correlation and z_score > SETTINGS.min_z_score
            if is_dependent and (grouping.kind in ("unit", "time") or _is_constant(logs, grouping)):
                shortfall = max(SETTINGS.min_correlation - correlation, 0)
                rank = shortfall, partition.max(), grouping.kind != "unit"
                ranked.append((rank, (grouping.name, groups)))
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def compute_intraclass_correlation(residuals: NDArray, groups: NDArray) -> tuple[float, float]:
    """Measure how alike the treatments of two students of one group are.

    The sum of e_i · e_j over such pairs has mean 0 under independent draws, and reaches the sum
    of |e_i| |e_j| if each group has one treatment.

    Args:
        residuals: (students, treatments), e: the one-hot treatment minus its probabilities.
        groups: (students,) group indices.

    Returns:
        The ratio of the two sums, and the z-score of the first.
    """

    def sum_pair_products(values: NDArray) -> float:
        return float(np.square(sum_by_group(values, groups)).sum() - np.square(values).sum())

    norms = np.linalg.norm(residuals, axis=1, keepdims=True)
    total, maximum = sum_pair_products(residuals), sum_pair_products(norms)
    variance = 2 * sum_pair_products(norms**2)
    return (total / maximum, total / np.sqrt(variance)) if variance > 1e-6 else (0.0, 0.0)


def _can_be_unit(grouping: Grouping, groups: NDArray, treatments: NDArray) -> bool:
    """Rule out a column that is better explained as the tutor's rule or as a leak of its action."""
    if grouping.kind == "unit":
        return True
    sizes = np.bincount(groups)
    if sizes.sum() ** 2 / (sizes @ sizes) < max(SETTINGS.min_group_count, treatments.max() + 2):
        return False
    group_treatments = treatments[np.unique(groups, return_index=True)[1]]
    switch_count = np.count_nonzero(np.diff(group_treatments))
    return grouping.kind == "category" or bool(switch_count >= SETTINGS.min_number_switches)


def _is_constant(logs: Logs, grouping: Grouping) -> bool:
    """Test whether nearly all rows are in the group of their student's first row."""
    groups = compute_group_indices(grouping.values)
    return bool((groups == groups[logs.starts][logs.episode_indices]).mean() > 0.95)


def _encode_groups(labels: NDArray, is_alone: NDArray) -> NDArray:
    """Return (students,) indices of `labels`, with a separate index wherever `is_alone`."""
    return compute_group_indices(
        np.where(is_alone, -1 - np.arange(len(labels)), compute_group_indices(labels))
    )


def _merge_partitions(first: NDArray, second: NDArray) -> NDArray:
    """Return the finest (students,) partition that splits no group of `first` or of `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = len(first)
    edges = coo_array((np.ones(size), (first, size + second)), shape=(2 * size, 2 * size))
    return compute_group_indices(connected_components(edges, directed=False)[1][first])
