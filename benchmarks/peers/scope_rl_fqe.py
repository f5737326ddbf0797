"""Run SCOPE-RL's FQE on each candidate, and print each student's initial state value: LOG.npz.

It trains for whole epochs of 10,000 steps, so one epoch is the minimum.
"""

import contextlib
import json
import sys
import tempfile
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy_fqe import SETTINGS, PrecomputedPolicy, build_dataset_arrays, predict_initial_values
from scope_rl.ope import CreateOPEInput
from scope_rl.policy import BaseHead

# A run this long allows a lower learning rate, which reduces the noise in the final iterate.
LONG_RUN_SETTINGS = {**SETTINGS, "learning_rate": 3e-4, "target_update_interval": 100}


class PolicyHead(PrecomputedPolicy, BaseHead):
    """Adapter to SCOPE-RL's policy interface. FQE never calls the probability methods."""

    name = "candidate"
    calc_action_choice_probability = calc_pscore_given_action = None
    sample_action_and_output_pscore = None


def evaluate_candidate(log, target_actions):
    """Fit FQE for the policy with `target_actions`, and return each student's initial value."""
    arrays = build_dataset_arrays(log, target_actions)
    dataset = {
        "behavior_policy": "expert",
        "dataset_id": 0,
        "action_type": "discrete",
        "n_actions": int(log["action_indices"].max()) + 1,
        "action_dim": None,
        "state_dim": arrays["observations"].shape[1],
        "n_trajectories": int(arrays["terminals"].sum()),
        "step_per_trajectory": int(log["horizon"]),
        "state": arrays["observations"],
        "action": arrays["actions"],
        "reward": arrays["rewards"],
        "pscore": np.ones(len(target_actions)),  # FQE does not read it.
        "done": arrays["terminals"],
        "terminal": arrays["terminals"],
    }
    inputs = CreateOPEInput(model_args={"fqe": LONG_RUN_SETTINGS}, gamma=1.0, device="cpu")
    inputs._register_logged_dataset(dataset)
    inputs.build_and_fit_FQE(PolicyHead())
    return predict_initial_values(
        inputs.fqe[PolicyHead.name][0], log, arrays, target_actions
    ).tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    d3rlpy.seed(0)
    log = dict(np.load(sys.argv[1]))
    # d3rlpy writes its logs to the working directory.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        start = time.process_time()
        values = [
            evaluate_candidate(log, target_actions) for target_actions in log["target_actions"]
        ]
    print(json.dumps({"seconds": time.process_time() - start, "values": values}))
