"""The sequential variational autoencoder of Eq. 5, on standardized states and rewards."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot


@dataclass(frozen=True)
class VAESettings:
    """Architecture and optimizer settings.

    Attributes:
        latent_size: Dimension of z.
        hidden_size: Width of each decoder's hidden layer.
        batch_size: Episodes per minibatch.
        learning_rate: Adam's initial rate. It decays linearly in the second half of training.
        adam_betas: Adam's moment decay rates.
        max_gradient_norm: Gradient clipping threshold.
        min_log_std: Lower bound on the state and reward decoders' log standard deviations.
        latent_bound: Clips the recurrent terms, so that hundreds of steps cannot diverge.
    """

    latent_size: int = 32
    hidden_size: int = 64
    batch_size: int = 64
    learning_rate: float = 1e-2
    adam_betas: tuple[float, float] = (0.9, 0.95)
    max_gradient_norm: float = 1.0
    min_log_std: float = -3.0
    latent_bound: float = 10.0


SETTINGS = VAESettings()


@dataclass(frozen=True)
class DiagonalGaussian:
    """A Gaussian with independent components along the last axis.

    Attributes:
        mean: (..., components).
        log_std: Log standard deviation, broadcastable to `mean`.
    """

    mean: Tensor
    log_std: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw a reparameterized sample with the shape of `mean`."""
        return self.mean + self.log_std.exp() * torch.randn(self.mean.shape, generator=generator)

    def compute_log_density(self, values: Tensor) -> Tensor:
        """Return the elementwise log density of `values`, up to a constant."""
        return -self.log_std - ((values - self.mean) * (-self.log_std).exp()).square() / 2

    def compute_kl_divergence(self, other: "DiagonalGaussian") -> Tensor:
        """Return KL(self ‖ other), summed over the last axis."""
        log_ratio = self.log_std - other.log_std
        variance_term = ((2 * log_ratio).exp() - 1) / 2 - self.log_std
        return (variance_term - other.compute_log_density(self.mean)).sum(-1)


@dataclass(frozen=True)
class EpisodeBatch:
    """Padded episodes in time-major layout.

    Attributes:
        states: (steps, students, features).
        actions: (steps, students), action indices.
        rewards: (steps, students), the reward after each action.
        step_mask: (steps, students), False at padding.
        state_mask: Shaped as `states`, nonzero at the non-constant values, which are modeled.
        reward_mask: The same for `rewards`.
    """

    states: Tensor
    actions: Tensor
    rewards: Tensor
    step_mask: Tensor
    state_mask: Tensor
    reward_mask: Tensor

    def select_episodes(self, episode_indices: Tensor) -> "EpisodeBatch":
        """Return the episodes at `episode_indices`, padded to the longest of them."""
        step_count = int(self.step_mask[:, episode_indices].any(1).sum())
        return EpisodeBatch(
            *(values[:step_count, episode_indices] for values in vars(self).values())
        )


class ResidualMLP(nn.Module):
    """A linear map plus a correction with one hidden layer."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_size, output_size)
        self.correction = nn.Sequential(
            nn.Linear(input_size, SETTINGS.hidden_size),
            nn.SiLU(),
            nn.Linear(SETTINGS.hidden_size, output_size),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (..., input_size) to (..., output_size)."""
        return self.linear(inputs) + self.correction(inputs)


class SequentialVAE(nn.Module):
    """The paper's latent prior, encoder q_α, and three decoders p_ζ.

    Args:
        feature_count: Size of a state.
        action_count: Number of actions.
        generator: Random generator for weight initialization and sampling.
    """

    def __init__(self, feature_count: int, action_count: int, generator: torch.Generator) -> None:
        super().__init__()
        self.action_count, self.generator = action_count, generator
        self.prior_parameters = nn.Parameter(torch.zeros(2, SETTINGS.latent_size))
        self.initial_encoder = nn.Linear(feature_count, 2 * SETTINGS.latent_size)
        self.state_encoder = nn.Linear(feature_count, 2 * SETTINGS.latent_size)
        self.history_encoder = nn.Linear(
            SETTINGS.latent_size + action_count, 2 * SETTINGS.latent_size, bias=False
        )
        self.transition_decoder = ResidualMLP(
            SETTINGS.latent_size + action_count, 2 * SETTINGS.latent_size
        )
        self.initial_decoder = nn.Linear(SETTINGS.latent_size, feature_count)
        self.state_decoder = ResidualMLP(SETTINGS.latent_size, feature_count)
        self.reward_decoder = ResidualMLP(SETTINGS.latent_size, 1)
        self.state_log_std = nn.Parameter(torch.zeros(2, feature_count))
        self.reward_log_std = nn.Parameter(torch.zeros(1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                for weights in layer.parameters():
                    nn.init.normal_(weights, std=0.3 / layer.in_features**0.5, generator=generator)

    def get_prior(self, episode_count: int) -> DiagonalGaussian:
        """Return p(z₀), with shape (episode_count, latent_size)."""
        return DiagonalGaussian(
            *self.prior_parameters[:, None].expand(2, episode_count, SETTINGS.latent_size)
        )

    def predict_transition(self, latents: Tensor, actions: Tensor) -> DiagonalGaussian:
        """Return p(z_t | z_{t-1}, a_{t-1}) for (..., latent_size) latents and (...) actions."""
        delta, log_std = self.transition_decoder(self._concatenate_action(latents, actions)).chunk(
            2, -1
        )
        return DiagonalGaussian(
            (latents + delta).clamp(-SETTINGS.latent_bound, SETTINGS.latent_bound),
            (log_std - 1).clamp(max=1),
        )

    def decode_state(self, latents: Tensor, *, is_initial: bool) -> DiagonalGaussian:
        """Return p(s_t | z_t). The initial state precedes all actions and has its own decoder."""
        mean = self.initial_decoder(latents) if is_initial else self.state_decoder(latents)
        return DiagonalGaussian(
            mean, self.state_log_std[0 if is_initial else 1].clamp(min=SETTINGS.min_log_std)
        )

    def decode_reward(self, latents: Tensor) -> DiagonalGaussian:
        """Return p(r_{t-1} | z_t)."""
        return DiagonalGaussian(
            self.reward_decoder(latents)[..., 0], self.reward_log_std.clamp(SETTINGS.min_log_std)
        )

    def _concatenate_action(self, latents: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([latents, one_hot(actions, self.action_count)], -1)

    def encode(self, episodes: EpisodeBatch) -> tuple[DiagonalGaussian, Tensor]:
        """Compute q(z₀ | s₀) and q(z_t | z_{t-1}, a_{t-1}, s_t).

        Args:
            episodes: Standardized episodes.

        Returns:
            The posterior and a trajectory sampled from it, each (steps, students, latent_size).
        """
        encodings = [
            self.initial_encoder(episodes.states[0]),
            *self.state_encoder(episodes.states[1:]),
        ]
        posterior_parameters: list[Tensor] = []
        latents: list[Tensor] = []
        for step, parameters in enumerate(encodings):
            if step:
                history_term = self.history_encoder(
                    self._concatenate_action(latents[-1], episodes.actions[step - 1])
                )
                parameters = parameters + history_term.clamp(
                    -SETTINGS.latent_bound, SETTINGS.latent_bound
                )
            posterior_parameters.append(parameters)
            latents.append(_build_posterior(parameters).sample(self.generator))
        return _build_posterior(torch.stack(posterior_parameters)), torch.stack(latents)

    def compute_elbo(self, episodes: EpisodeBatch) -> Tensor:
        """Compute the evidence lower bound of Eq. 5.

        Logs have no state after the last action, so the last latent is sampled from the transition.

        Args:
            episodes: Standardized episodes.

        Returns:
            A scalar, summed over the episodes.
        """
        posterior, latents = self.encode(episodes)
        transition = self.predict_transition(latents, episodes.actions)
        initial_prior = self.get_prior(latents.shape[1])
        prior = DiagonalGaussian(
            torch.cat([initial_prior.mean[None], transition.mean[:-1]]),
            torch.cat([initial_prior.log_std[None], transition.log_std[:-1]]),
        )
        has_next_step = episodes.step_mask[1:, :, None]
        next_latents = transition.sample(self.generator)
        next_latents = torch.cat(
            [latents[1:].where(has_next_step, next_latents[:-1]), next_latents[-1:]]
        )

        initial_terms = self.decode_state(latents[0], is_initial=True).compute_log_density(
            episodes.states[0]
        )
        state_terms = self.decode_state(latents[1:], is_initial=False).compute_log_density(
            episodes.states[1:]
        )
        reward_mask = episodes.reward_mask
        reward_terms = self.decode_reward(next_latents[reward_mask]).compute_log_density(
            episodes.rewards[reward_mask]
        )
        return (
            (initial_terms * episodes.state_mask[0]).sum()
            + (state_terms * episodes.state_mask[1:]).sum()
            + reward_terms.sum()
            - (posterior.compute_kl_divergence(prior) * episodes.step_mask).sum()
        )


def _build_posterior(parameters: Tensor) -> DiagonalGaussian:
    """Convert an encoder output to a Gaussian with standard deviation below 1."""
    mean, std_logit = parameters.chunk(2, -1)
    return DiagonalGaussian(mean, nn.functional.logsigmoid(std_logit - 1))


def train_vae(
    episodes: EpisodeBatch,
    weights: Tensor,
    action_count: int,
    update_count: int,
    generator: torch.Generator,
) -> SequentialVAE:
    """Maximize the ELBO with Adam.

    Args:
        episodes: Standardized training episodes.
        weights: (students,), proportional to each episode's sampling probability.
        action_count: Number of actions.
        update_count: Number of gradient updates.
        generator: Random generator for initialization, minibatches and latent samples.

    Returns:
        The trained model, with gradients disabled.
    """
    model = SequentialVAE(episodes.states.shape[-1], action_count, generator)
    optimizer = torch.optim.Adam(
        model.parameters(), SETTINGS.learning_rate, betas=SETTINGS.adam_betas, fused=True
    )
    for update in range(update_count):
        optimizer.param_groups[0]["lr"] = SETTINGS.learning_rate * min(
            1, 2 * (1 - update / update_count)
        )
        episode_indices = torch.multinomial(
            weights, min(SETTINGS.batch_size, len(weights)), True, generator=generator
        )
        optimizer.zero_grad()
        (-model.compute_elbo(episodes.select_episodes(episode_indices))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), SETTINGS.max_gradient_norm)
        optimizer.step()
    return model.requires_grad_(False)
