"""Train one of d3rlpy's offline algorithms on each log, and save its policy at every checkpoint.

Usage: d3rlpy_offline.py DIRECTORY ALGORITHM STRENGTH

For each `log-*.npz` in DIRECTORY it writes `policy-*.npz`. STRENGTH is CQL's `alpha`, or BCQ's
`action_flexibility`, or for DoubleDQN a multiplier of the weight decay.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch

STEP_COUNT, CHECKPOINT_INTERVAL = 1200, 300

directory, algorithm, strength = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
torch.set_num_threads(1)
config_class, options = {
    "DoubleDQN": (d3rlpy.algos.DoubleDQNConfig, {}),
    "CQL": (d3rlpy.algos.DiscreteCQLConfig, {"alpha": strength}),
    "BCQ": (d3rlpy.algos.DiscreteBCQConfig, {"action_flexibility": strength}),
}[algorithm]
weight_decay = 0.007 * (strength if algorithm == "DoubleDQN" else 1)
config = config_class(
    # Tuned as for the plain DQN. d3rlpy's default target update, every 8,000 steps, is far slower.
    encoder_factory=d3rlpy.models.VectorEncoderFactory([64]),
    batch_size=256,
    learning_rate=2e-3,
    optim_factory=d3rlpy.optimizers.AdamFactory(weight_decay=weight_decay),
    target_update_interval=20,
    gamma=1.0,
    **options,
)

seconds = []
for log_path in sorted(directory.glob("log-*.npz")):
    d3rlpy.seed(0)
    dataset = d3rlpy.dataset.MDPDataset(**np.load(log_path))
    config.create().build_with_dataset(dataset)  # Untimed: loads lazy imports.
    learner, parameters, start = config.create(), {}, time.process_time()
    epochs = learner.fitter(
        dataset,
        n_steps=STEP_COUNT,
        n_steps_per_epoch=CHECKPOINT_INTERVAL,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    )
    seconds.append([])
    for index, _ in enumerate(epochs):
        seconds[-1].append(time.process_time() - start)
        modules = {"q": learner.impl.q_function}
        if algorithm == "BCQ":
            modules["imitator"] = learner.impl.modules.imitator
        for name, module in modules.items():
            for parameter_index, parameter in enumerate(module.parameters()):
                parameters[f"{index}-{name}-{parameter_index}"] = parameter.detach().numpy().copy()
    np.savez(log_path.with_name(log_path.name.replace("log", "policy")), **parameters)
print(json.dumps({"seconds": seconds}))
