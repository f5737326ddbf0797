"""Training DQN candidates with Stable-Baselines3, in any VecEnv or from any log. Imports torch."""

from policies.training.episodes import Episodes, sample_training_mask
from policies.training.settings import ROUND_COUNT
from policies.training.trainer import (
    CANDIDATE_NAMES,
    Progress,
    ProgressCallback,
    Trainer,
    candidates,
    online,
    train_offline_dqn,
)

__all__ = [
    "CANDIDATE_NAMES",
    "ROUND_COUNT",
    "Episodes",
    "Progress",
    "ProgressCallback",
    "Trainer",
    "candidates",
    "online",
    "sample_training_mask",
    "train_offline_dqn",
]
