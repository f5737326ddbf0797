"""A builder of two-arm logs with one row for each student."""

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(12)


@pytest.fixture
def make_trial(rng):
    def build_columns(is_treated, outcomes=0.0, propensity=0.5, **columns):
        student_count = len(is_treated)
        columns |= {
            "student": np.arange(student_count),
            "action": np.where(is_treated, "new", "old"),
            "reward": outcomes + rng.normal(size=student_count),
            "score": rng.normal(size=student_count),
        }
        if propensity is not None:
            columns["propensity"] = np.broadcast_to(propensity, student_count).copy()
        return columns

    return build_columns
