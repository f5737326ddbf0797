"""Supervised training of a Q-network on given action values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.adam import adam

from policies.network import Network, Scaling
from policies.training.dqn import thread_controller
from policies.training.settings import DQN_SETTINGS, RegressionSettings


@dataclass(frozen=True, eq=False)
class ActionTargets:
    """Values to regress on. Only differences between the available actions of a row matter.

    Attributes:
        observations: (decisions, features).
        values: (decisions, heads, actions), on a scale of about 1.
        is_available: (decisions, actions). Other actions do not enter the loss.
        weights: (decisions,), in proportion to which rows are sampled.
    """

    observations: NDArray
    values: NDArray
    is_available: NDArray
    weights: NDArray


class Adam:
    """torch's functional Adam with its defaults. `torch.optim.Adam` imports dynamo, which is slow.

    Args:
        parameters: The tensors to update in place.
    """

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self._parameters = parameters
        self._means = [torch.zeros_like(each) for each in parameters]
        self._mean_squares = [torch.zeros_like(each) for each in parameters]
        self._step_counts = [torch.tensor(0.0) for _ in parameters]

    def minimize_loss(self, loss: torch.Tensor, learning_rate: float) -> None:
        """Take one step against the gradient of `loss`."""
        gradients = list(torch.autograd.grad(loss, self._parameters))
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                exp_avgs=self._means,
                exp_avg_sqs=self._mean_squares,
                max_exp_avg_sqs=[],
                state_steps=self._step_counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )


def regress_network(
    targets: ActionTargets, scaling: Scaling, rng: np.random.Generator, settings: RegressionSettings
) -> Iterator[tuple[Network, NDArray]]:
    """Minimize the squared error plus a group lasso penalty on each feature's weights.

    The penalty removes the features on which the targets do not depend. The policy then
    generalizes to new students, and to the states that only its own actions reach.

    Args:
        targets: The training data.
        scaling: From observations to the network's inputs.
        rng: Generator for the initial weights and the batches.
        settings: Hyperparameters.

    Yields:
        After each round, a network with heads * actions outputs, and (heads,) mean squared errors.
    """
    inputs = torch.from_numpy(scaling(targets.observations))
    values = torch.from_numpy(targets.values.astype(np.float32))
    masks = torch.from_numpy(targets.is_available[:, None].astype(np.float32))
    fractions = masks / masks.sum(dim=2, keepdim=True)
    feature_count, width = inputs.shape[1], settings.hidden_size
    initial_values = (
        rng.normal(0, settings.initial_scale / np.sqrt(feature_count), (feature_count, width)),
        rng.normal(0, settings.initial_scale, width),
        np.zeros((width, values[0].numel())),  # All actions start with equal values.
        np.zeros(values[0].numel()),
    )
    parameters = [
        torch.tensor(each, dtype=torch.float32).requires_grad_() for each in initial_values
    ]
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    optimizer = Adam(parameters)
    probabilities = targets.weights / targets.weights.sum()
    for round_index in range(DQN_SETTINGS.round_count):
        remaining_fraction = 1 - round_index / DQN_SETTINGS.round_count
        shape = settings.steps_per_round, DQN_SETTINGS.batch_size
        losses = []
        with thread_controller.limit(limits=1):
            for rows in torch.from_numpy(rng.choice(len(inputs), shape, p=probabilities)):
                hidden = torch.addmm(
                    hidden_bias, inputs.index_select(0, rows), hidden_weight
                ).relu()
                outputs = torch.addmm(output_bias, hidden, output_weight)
                errors = outputs.view(-1, *values.shape[1:]) - values[rows]
                errors = errors - (errors * fractions[rows]).sum(dim=2, keepdim=True)
                head_losses = (errors.square() * masks[rows]).mean(dim=(0, 2))
                norms = hidden_weight.norm(dim=1).sum() + output_weight.norm()
                loss = head_losses.sum() + settings.group_lasso_penalty * norms
                optimizer.minimize_loss(loss, settings.learning_rate * remaining_fraction)
                losses.append(head_losses.detach().numpy())
        arrays = [parameter.detach().numpy().copy() for parameter in parameters]
        yield Network(tuple(arrays[::2]), tuple(arrays[1::2]), scaling), np.mean(losses, axis=0)
