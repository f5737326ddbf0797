from functools import partial

import pytest

from planner_plugin.training import train_offline
from planner_plugin.training.objectives import OfflineSettings
from policies.training.settings import RegressionSettings


@pytest.fixture(scope="session")
def train_briefly():
    """Return `train_offline` with few gradient steps, and by default without folds."""
    settings = OfflineSettings(regression=RegressionSettings(steps_per_round=6))
    return partial(train_offline, settings=settings, fold_count=0)
