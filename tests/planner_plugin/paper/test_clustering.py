import numpy as np
import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

from planner_plugin.paper import TICC, fit_partition
from planner_plugin.paper.clustering import select_student_centric_features


@pytest.mark.parametrize("clusterer", [None, TICC(2, window=2), KMeans(2), DBSCAN(0.6)], ids=repr)
def test_fit_partition_accepts_any_clusterer(make_two_type_logs, clusterer):
    logs = make_two_type_logs(step_count=4)
    observations = logs.initial_observations

    labels = fit_partition(logs, clusterer=clusterer).assign_subgroups(observations)

    assert adjusted_rand_score(observations[:, 0] > 0, labels) > 0.9
    assert np.bincount(labels).min() >= 10


def test_select_student_centric_features_excludes_system_static(make_two_type_logs):
    assert select_student_centric_features(make_two_type_logs()).tolist() == [0, 1, 2]


@pytest.mark.parametrize("states", [np.ones((50, 1, 2)), np.r_[np.eye(29), [[1e3] * 29]][:, None]])
def test_fit_partition_returns_one_subgroup_for_constant_data_or_single_outlier(make_logs, states):
    logs = make_logs(states, np.zeros((len(states), 1), int), np.zeros((len(states), 1)))

    assert fit_partition(logs).assign_subgroups(logs.observations).tolist() == [0] * len(states)
