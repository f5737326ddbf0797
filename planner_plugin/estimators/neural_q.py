"""Fitted Q evaluation with a neural network, as in the paper."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from planner_plugin.estimators.linear_q import standardize_states
from planner_plugin.estimators.task import Task


@dataclass(frozen=True)
class NeuralQSettings:
    """Settings of the neural Q-function. Training settings apply to each step of the horizon.

    Attributes:
        hidden_size: Units in each of the two hidden layers.
        batch_size: Maximum rows per minibatch.
        epoch_count: Passes over the rows, subject to the bounds on the update count.
        min_update_count: Minimum number of gradient updates.
        max_update_count: Maximum number of gradient updates.
        learning_rate: Initial learning rate, which decays linearly to 0.
        weight_decay_scale: Weight decay is this divided by the row count, as for a fixed prior.
        max_weight_decay: Upper bound on the weight decay.
    """

    hidden_size: int = 64
    batch_size: int = 256
    epoch_count: int = 8
    min_update_count: int = 36
    max_update_count: int = 400
    learning_rate: float = 0.015
    weight_decay_scale: float = 3000
    max_weight_decay: float = 4


NEURAL_Q_SETTINGS = NeuralQSettings()


class QNetwork(nn.Module):
    """Q = V(s) + A(s, a), with hidden layers shared by all targets and a skip connection to V.

    Args:
        feature_count: Number of inputs, including the constant.
        target_count: Number of target policies.
        action_count: Number of actions.
        rng: Random number generator for weight initialization.
    """

    def __init__(
        self, feature_count: int, target_count: int, action_count: int, rng: np.random.Generator
    ) -> None:
        super().__init__()

        def initialize_weights(input_size: int, output_size: int, gain: float) -> nn.Parameter:
            weights = rng.normal(0, gain / np.sqrt(input_size), (input_size, output_size))
            return nn.Parameter(torch.tensor(weights, dtype=torch.float32))

        hidden_size = NEURAL_Q_SETTINGS.hidden_size
        self.input_weights = initialize_weights(feature_count, hidden_size, 1)
        self.hidden_weights = initialize_weights(hidden_size, hidden_size, 1)
        self.value_weights = initialize_weights(feature_count + hidden_size, target_count, 0)
        self.advantage_weights = initialize_weights(hidden_size + 1, target_count * action_count, 0)

    def forward(self, states: Tensor) -> Tensor:
        """Map (rows, features) `states`, whose last column is 1, to (rows, targets, actions) Q."""
        hidden = ((states @ self.input_weights).relu() @ self.hidden_weights).relu()
        value = torch.hstack([states, hidden]) @ self.value_weights
        advantage = torch.hstack([hidden, states[:, -1:]]) @ self.advantage_weights
        return value[:, :, None] + advantage.reshape(*value.shape, -1)


def make_neural_regressor(task: Task) -> Callable[[NDArray, NDArray], NDArray]:
    """Build the regression for `run_backward_induction`: one network, refitted at each step.

    The outcomes of a step are fixed before it is fitted, so no target network is needed. Each fit
    is warm-started from the next step's, which is similar.

    Args:
        task: The logs and target policies.

    Returns:
        A function from row indices and (rows, targets) outcomes to (rows, targets, actions) Q.
    """
    logs, rng, settings = task.logs, np.random.default_rng(task.seed), NEURAL_Q_SETTINGS
    states = standardize_states(task)
    network = QNetwork(states.shape[1] + 1, task.targets.shape[1], len(logs.actions), rng)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    (parameter_group,) = optimizer.param_groups

    def regress(rows: NDArray, outcomes: NDArray) -> NDArray:
        row_count, weights = len(rows), logs.weights[logs.episode_indices[rows]]
        centered = outcomes - np.average(outcomes, axis=0, weights=weights)
        std = centered.std(axis=0)
        labels = torch.tensor(centered / np.where(std > 0, std, 1), dtype=torch.float32)
        scaled = states[rows] / np.sqrt(max(states.shape[1], 1))
        inputs = torch.tensor(np.column_stack([scaled, np.ones(row_count)]), dtype=torch.float32)
        action_indices = torch.tensor(logs.taken[rows], dtype=torch.int64)

        update_count = settings.epoch_count * row_count // settings.batch_size
        update_count = min(max(update_count, settings.min_update_count), settings.max_update_count)
        batch_size = min(settings.batch_size, row_count)
        batches = rng.choice(row_count, (update_count, batch_size), p=weights / weights.sum())
        weight_decay = settings.weight_decay_scale / row_count
        parameter_group["weight_decay"] = min(weight_decay, settings.max_weight_decay)
        for update, batch in enumerate(torch.from_numpy(batches)):
            parameter_group["lr"] = settings.learning_rate * (1 - update / update_count)
            predicted = network(inputs[batch])[torch.arange(batch_size), :, action_indices[batch]]
            optimizer.zero_grad()
            nn.functional.mse_loss(predicted, labels[batch]).backward()
            optimizer.step()

        q = network(inputs).detach().numpy() * std[:, None]
        fitted = q[np.arange(row_count), :, logs.taken[rows]]
        return q + np.average(outcomes - fitted, axis=0, weights=weights)[:, None]

    return regress
