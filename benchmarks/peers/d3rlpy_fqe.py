"""Run d3rlpy's FQE on each candidate, with its values and CPU time at every checkpoint: LOG.npz."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

STEP_COUNT, CHECKPOINT_INTERVAL = 800, 50

# Of the settings tried on other histories, these converged to the true values fastest.
SETTINGS = {
    "encoder_factory": d3rlpy.models.VectorEncoderFactory([64]),
    "learning_rate": 3e-3,
    "optim_factory": d3rlpy.optimizers.AdamFactory(weight_decay=1e-3),
    "target_update_interval": 10,
}


class PrecomputedPolicy:
    """The policy interface of FQE. It reads the action from the last column, at no cost."""

    @property
    def impl(self):
        return self

    def predict_best_action(self, states):
        return (states[:, -1] * 100).round().long()


def build_dataset_arrays(log, target_actions):
    """Return the arguments of `MDPDataset`, with `target_actions` as the last feature."""
    return {
        "observations": np.column_stack([log["states"], target_actions / 100]).astype(np.float32),
        "actions": log["action_indices"],
        "rewards": log["rewards"],
        "terminals": (np.arange(len(target_actions)) + 1) % log["horizon"] == 0,
    }


def predict_initial_values(fqe, log, arrays, target_actions):
    """Return (students,) Q-values of the initial target actions, in the original reward unit."""
    initial_rows = slice(None, None, int(log["horizon"]))
    return (
        fqe.predict_value(arrays["observations"][initial_rows], target_actions[initial_rows])
        * log["reward_scale"]
    )


def iterate_checkpoints(log, target_actions):
    """Train FQE, and yield the CPU seconds and the value estimate at each checkpoint."""
    arrays = build_dataset_arrays(log, target_actions)
    start = time.process_time()
    fqe = d3rlpy.ope.DiscreteFQE(PrecomputedPolicy(), d3rlpy.ope.FQEConfig(gamma=1.0, **SETTINGS))
    for _ in fqe.fitter(
        d3rlpy.dataset.MDPDataset(**arrays),
        n_steps=STEP_COUNT,
        n_steps_per_epoch=CHECKPOINT_INTERVAL,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    ):
        yield (
            time.process_time() - start,
            float(predict_initial_values(fqe, log, arrays, target_actions).mean()),
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    d3rlpy.seed(0)
    log = dict(np.load(sys.argv[1]))
    next(iterate_checkpoints(log, log["target_actions"][0]))  # Untimed: loads lazy imports.
    results = np.array(
        [list(iterate_checkpoints(log, target_actions)) for target_actions in log["target_actions"]]
    )
    seconds, values = results[:, :, 0].sum(axis=0), results[:, :, 1].T
    print(json.dumps({"seconds": seconds.tolist(), "values": values.tolist()}))
