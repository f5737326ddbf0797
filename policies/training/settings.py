"""Hyperparameters of DQN training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DQNSettings:
    """Hyperparameters of online and offline DQN training.

    Attributes:
        round_count: Training rounds. The target network is synchronized before each.
        hidden_sizes: Units in each hidden layer.
        batch_size: Transitions per gradient step.
        learning_rate: Learning rate of the first round. It decays linearly toward 0.
        prior_precision: Precision of a Gaussian prior on the weights. The weight decay is this
            over the episode count. Without it the network overfits the noise in each return.
        max_weight_decay: Upper bound on the weight decay.
        max_z_score: Bound on standardized features, so that no outlier dominates the input.
        backups_per_reward: Target updates needed to propagate a reward back to the previous
            nonzero reward. It determines n of the n-step returns.
        final_exploration_rate: Online: ε in the last round. It decays linearly from 1.
        epoch_count: Offline: passes over the log, within the two bounds below.
        min_gradient_steps: Offline: lower bound on the total gradient steps.
        max_gradient_steps: Offline: upper bound on the total gradient steps.
    """

    round_count: int = 16
    hidden_sizes: tuple[int, ...] = (64,)
    batch_size: int = 256
    learning_rate: float = 4e-3
    prior_precision: float = 8.0
    max_weight_decay: float = 0.02
    max_z_score: float = 5.0
    backups_per_reward: int = 4
    final_exploration_rate: float = 0.2
    epoch_count: int = 6
    min_gradient_steps: int = 320
    max_gradient_steps: int = 8000


@dataclass(frozen=True)
class DiversitySettings:
    """Hyperparameters of policy diversification.

    Attributes:
        min_disagreement: Fraction of observations on which each pair of policies should differ.
            Three policies can reach 1/3 even with two actions.
        quantile_count: Bias shifts evaluated for each action.
        max_observation_count: Size limit of the sample on which policies are compared.
    """

    min_disagreement: float = 1 / 3
    quantile_count: int = 41
    max_observation_count: int = 10_000


@dataclass(frozen=True)
class RegressionSettings:
    """Hyperparameters of regression on action values.

    Attributes:
        hidden_size: Units in the hidden layer.
        steps_per_round: Gradient steps in each round.
        learning_rate: Learning rate of the first round. It decays linearly toward 0.
        initial_scale: Standard deviation of a hidden unit's initial input and bias.
        group_lasso_penalty: Multiplies the sum over features of the norm of their weights.
    """

    hidden_size: int = 64
    steps_per_round: int = 30
    learning_rate: float = 0.02
    initial_scale: float = 0.5
    group_lasso_penalty: float = 0.003


DQN_SETTINGS = DQNSettings()
DIVERSITY_SETTINGS = DiversitySettings()
ROUND_COUNT = DQN_SETTINGS.round_count
