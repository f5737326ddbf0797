"""Offline training of Q-network candidates on logs. Imports torch.

    objectives     three candidates from one set of episodes, by regression on advantages
    cross_fitting  the entry point, which also trains one network without each fold
    assessment     each candidate's value on the episodes that did not train it
    plain_dqn      Stable-Baselines3's DQN on the rewards, as in the paper

docs/training.md describes the method.
"""

from planner_plugin.training.assessment import Assessment, assess_candidates
from planner_plugin.training.cross_fitting import train_offline
from planner_plugin.training.objectives import OBJECTIVES
from planner_plugin.training.plain_dqn import convert_to_episodes, train_plain_dqns

__all__ = [
    "OBJECTIVES",
    "Assessment",
    "assess_candidates",
    "convert_to_episodes",
    "train_offline",
    "train_plain_dqns",
]
