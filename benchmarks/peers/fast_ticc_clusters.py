"""Time fast-ticc on standardized (students, window, features) rows: FILE.npy CLUSTERS."""

import json
import os
import sys

import fast_ticc
import numpy as np


def get_cpu_seconds():
    """Return the CPU time of this process and of fast-ticc's graphical lasso workers."""
    return sum(os.times()[:4])


def fit_cluster_labels(series, cluster_count):
    """Return one label per series. Each is a single window, so there is no switching cost."""
    result = fast_ticc.ticc_joint_labels(
        list(series),
        window_size=series.shape[1],
        num_clusters=cluster_count,
        label_switching_cost=0,
    )
    return [int(max(labels)) for labels in result.point_labels]  # Other rows have -1.


if __name__ == "__main__":
    series = np.load(sys.argv[1])
    fit_cluster_labels(series[:, :, :3].copy(), 2)  # Untimed: triggers Numba compilation.
    start = get_cpu_seconds()
    labels = fit_cluster_labels(series, int(sys.argv[2]))
    print(json.dumps({"seconds": get_cpu_seconds() - start, "labels": labels}))
