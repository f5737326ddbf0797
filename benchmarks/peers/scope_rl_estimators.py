"""Time SCOPE-RL's six IS and DR estimators, with intervals, on precomputed arrays: LOG.npz DRAWS.

The estimators are called directly, which excludes SCOPE-RL's input construction and validation.
"""

import json
import statistics
import sys
import time

import numpy as np
from scope_rl.ope import discrete

ESTIMATORS = {
    "is": discrete.TrajectoryWiseImportanceSampling(),
    "wis": discrete.SelfNormalizedTIS(),
    "pdis": discrete.PerDecisionImportanceSampling(),
    "wpdis": discrete.SelfNormalizedPDIS(),
    "dr": discrete.DoublyRobust(),
    "wdr": discrete.SelfNormalizedDR(),
}

log, draw_count = dict(np.load(sys.argv[1])), int(sys.argv[2])
inputs = [
    {
        "step_per_trajectory": int(log["horizon"]),
        "action": log["action_indices"],
        "reward": log["rewards"],
        "pscore": log["propensities"],
        "evaluation_policy_action_dist": target,
        "state_action_value_prediction": q_values,
        "gamma": 1.0,
    }
    for target, q_values in zip(log["targets"], log["q_values"], strict=True)
]

seconds = []
for _ in range(5):
    start = time.process_time()
    for estimator in ESTIMATORS.values():
        for arguments in inputs:
            estimator.estimate_interval(**arguments, n_bootstrap_samples=draw_count, random_state=0)
    seconds.append(time.process_time() - start)

values = {
    name: [float(estimator.estimate_policy_value(**arguments)) for arguments in inputs]
    for name, estimator in ESTIMATORS.items()
}
print(json.dumps({"seconds": statistics.median(seconds), "values": values}))
