"""Train d3rlpy's DQN on a log, and save its weights and CPU time at every checkpoint.

Usage: d3rlpy_dqn.py LOG.npz CHECKPOINTS.npz SEED
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

STEP_COUNT, CHECKPOINT_INTERVAL = 960, 40

log_path, checkpoint_path, seed = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))
log = dict(np.load(log_path))
config = d3rlpy.algos.DQNConfig(
    # EduPlanner's settings. d3rlpy's default target update, every 8,000 steps, is far slower.
    encoder_factory=d3rlpy.models.VectorEncoderFactory([64]),
    batch_size=256,
    learning_rate=2e-3,  # The mean of EduPlanner's decaying rate.
    optim_factory=d3rlpy.optimizers.AdamFactory(weight_decay=8 / log["terminals"].sum()),
    target_update_interval=20,
    gamma=1.0,
)
config.create().build_with_dataset(d3rlpy.dataset.MDPDataset(**log))  # Untimed: loads lazy imports.

seconds, checkpoints = [], {}
start = time.process_time()
dqn = config.create()
epochs = dqn.fitter(
    d3rlpy.dataset.MDPDataset(**log),
    n_steps=STEP_COUNT,
    n_steps_per_epoch=CHECKPOINT_INTERVAL,
    show_progress=False,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
)
for index, _ in enumerate(epochs):
    seconds.append(time.process_time() - start)
    for parameter_index, parameter in enumerate(dqn.impl.q_function.parameters()):
        checkpoints[f"{index}-{parameter_index}"] = parameter.detach().numpy().copy()
np.savez(checkpoint_path, **checkpoints)
print(json.dumps({"seconds": seconds}))
