from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from its_env import FEATURE_NAMES, FEATURES, PROBLEMS, Cohort, load_classroom
from its_env.curriculum import PRETEST, PRINCIPLES
from its_env.responses import sample_responses


def collect_observations(student_count):
    """Return (problems, students, features) observations under the uniform policy."""
    cohort = Cohort(load_classroom("default"), student_count, np.random.default_rng(0))
    observations = []
    for actions in np.random.default_rng(1).integers(3, size=(12, student_count)):
        observations.append(cohort.observe())
        cohort.teach(actions)
    return np.array(observations)


def test_feature_counts_by_subject_match_paper():
    assert len(set(FEATURE_NAMES)) == len({feature.meaning for feature in FEATURES}) == 142
    assert Counter(feature.subject for feature in FEATURES) == {
        "autonomy": 10,
        "time": 29,
        "problem solving": 35,
        "performance": 57,
        "hints": 11,
    }


def test_feature_taxonomy_by_equation_4_matches_paper():
    observations = collect_observations(150)
    varies = (observations != observations[:, :1]).any(axis=1)  # (problems, features)
    static, centric = ~varies.any(axis=0), varies[0]
    assert (static.sum(), centric.sum(), (~static & ~centric).sum()) == (25, 68, 49)


def test_features_are_neither_constant_nor_duplicated():
    correlations = np.corrcoef(collect_observations(150).reshape(-1, 142).T)
    assert np.abs(correlations - np.eye(142)).max() < 0.999


def test_compute_observations_matches_naive_reference(monkeypatch):
    responses = []

    def record_responses(*arguments):
        responses.append(sample_responses(*arguments))
        return responses[-1]

    monkeypatch.setattr("its_env.cohort.sample_responses", record_responses)
    observations = collect_observations(60)[7]
    principles = np.concatenate([PRETEST.ravel(), *(problem.steps for problem in PROBLEMS[:7])])
    training = np.arange(len(principles)) >= PRETEST.size
    last = np.arange(len(principles)) >= len(principles) - len(PROBLEMS[6].steps)
    bayes = principles == list(PRINCIPLES).index("bayes")
    total = principles == list(PRINCIPLES).index("total")

    for index, observation in enumerate(observations):
        elicited, solved, copied, hints, errors, seconds = (
            np.concatenate([getattr(batch, name)[:, index] for batch in responses[:8]])
            for name in ("elicited", "solved", "copied", "hints", "errors", "seconds")
        )
        credited = solved | (copied & training)
        runs = [(is_correct, len(list(run))) for is_correct, run in groupby(solved[elicited])]
        decay_weights = 0.85 ** np.arange(len(elicited))[::-1]
        total_weights = 0.6 ** np.arange(total.sum())[::-1]
        expected = {
            "pretest": solved[~training].mean(),
            "minutes": seconds.sum() / 60,
            "log_seconds_spread": np.log(seconds[elicited]).std(),
            "fastest_step": seconds[elicited].min(),
            "rapid_answers": (seconds[elicited] < 12).mean(),
            "hints": hints.sum(),
            "steps_since_hint": len(elicited) - 1 - max(np.flatnonzero(hints), default=-1),
            "tells_since_elicit": len(elicited) - 1 - np.flatnonzero(elicited)[-1],
            "elicits_since_tell": np.cumprod(elicited[training][::-1]).sum(),
            "slowest_step": seconds.max(),
            "last_accuracy": credited[last].sum() / max(elicited[last].sum(), 1),
            "streak": runs[-1][0] * runs[-1][1],
            "longest_streak": max(length for is_correct, length in runs if is_correct),
            "longest_slump": max(length for is_correct, length in runs if not is_correct),
            "recent_accuracy": np.average(credited[elicited], weights=decay_weights[elicited]),
            "recent_accuracy_total": np.average(
                credited[total], weights=total_weights * elicited[total]
            ),
            "errors_bayes": errors[elicited & bayes].mean(),
            "accuracy_total": credited[elicited & total].mean(),
            "practised_total": (elicited & total & training).sum(),
            "covered_total": (total & training).sum(),
            "own_share": elicited[training].mean(),
            "last_errors": responses[7].errors[:, index].sum(),
            "needs_bayes": 1,
            "problem_carryover": 1,
            "problem_familiarity": 8,
        }
        actual = {name: observation[FEATURE_NAMES.index(name)] for name in expected}
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)
