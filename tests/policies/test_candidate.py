import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies import Always, Candidate, Columns, Logged, Network, Uniform, declare
from policies.network import Scaling

FEATURES, ACTIONS = ("pretest", "hints", "time"), ("WE", "PS", "CPS")
ROWS = np.array([[0.9, 0.1, 5.0], [0.1, 3.0, 5.0]])


def make_argmax_network(**names):
    """Its first action where its first feature is the larger, else its second."""
    return Network((np.eye(2),), (np.zeros(2),), Scaling(np.zeros(2), np.ones(2)), **names)


def choose_by_pretest(observations):
    return np.eye(3)[(observations[:, 0] > 0.5).astype(int)]


NAMED_NETWORK = make_argmax_network(features=("pretest", "hints"), actions=("PS", "WE"))


def bind_candidate(policy, features=FEATURES, actions=ACTIONS):
    return Candidate.bind("mine", policy, features, actions)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Always("ps "), [[0, 1, 0], [0, 1, 0]]),
        (Uniform(), np.full((2, 3), 1 / 3)),
        (Uniform(("WE", "CPS")), [[0.5, 0, 0.5], [0.5, 0, 0.5]]),
        (NAMED_NETWORK, [[0, 1, 0], [1, 0, 0]]),
        (choose_by_pretest, [[0, 1, 0], [1, 0, 0]]),
        (
            declare(choose_by_pretest, features=["hints"], actions=ACTIONS[::-1]),
            [[0, 0, 1], [0, 1, 0]],
        ),
    ],
)
def test_candidate_returns_probabilities_in_log_order(policy, expected):
    assert bind_candidate(policy)(ROWS) == pytest.approx(np.array(expected))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.permutations(range(3)), st.permutations(range(3)))
def test_candidate_is_invariant_to_log_order(columns, action_order):
    permuted = bind_candidate(
        NAMED_NETWORK, [FEATURES[i] for i in columns], [ACTIONS[i] for i in action_order]
    )

    assert np.array_equal(
        permuted(ROWS[:, columns]), bind_candidate(NAMED_NETWORK)(ROWS)[:, action_order]
    )
    assert permuted.sha256 == bind_candidate(NAMED_NETWORK).sha256


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Always("hint"), "action 'hint'"),
        (
            make_argmax_network(features=("pretest", "hint")),
            "feature 'hint'.*closest features are hints",
        ),
        (make_argmax_network(features=("time", "time")), "same feature twice"),
        (make_argmax_network(), "2 features"),
        (make_argmax_network(features=("time", "hints")), r"shape \(2, 2\)"),
        (lambda rows: np.zeros(len(rows)), r"shape \(2,\)"),
        (lambda rows: rows, "not probabilities"),
        (lambda rows: [[1.5, -0.5, 0]] * len(rows), "not probabilities"),
        (lambda rows: rows * np.nan, "not probabilities"),
        (lambda rows: rows[:, 7], "IndexError"),
        (Logged(), "its own"),
        (Columns("p_"), "p_<action>"),
        ("uniform", "load_policy"),
    ],
)
def test_candidate_rejects_incompatible_policy(policy, message):
    with pytest.raises(ValueError, match=f"'mine'.*{message}"):
        bind_candidate(policy)(ROWS)


def test_candidate_protects_observations_from_mutation():
    def mutate_observations(observations):
        observations[:] = 0
        return choose_by_pretest(observations)

    rows = ROWS.copy()
    bind_candidate(mutate_observations)(rows)
    assert np.array_equal(rows, ROWS)


@pytest.mark.parametrize("policy", [Always("PS"), Uniform(), NAMED_NETWORK])
def test_unpack_restores_the_policy_without_fingerprints(policy):
    candidate = bind_candidate(declare(policy, trained_on=[2**63 + 1, 7]))
    settings = json.loads(json.dumps(candidate.settings))

    restored = Candidate.unpack("mine", settings, candidate.arrays, FEATURES, ACTIONS)

    assert candidate.trained_on.tolist() == [7, 2**63 + 1]
    assert restored.trained_on.size == 0
    for copy in (restored, bind_candidate(candidate), pickle.loads(pickle.dumps(candidate))):
        assert copy.sha256 == candidate.sha256
        assert np.array_equal(copy(ROWS), candidate(ROWS))


def test_unpacked_function_keeps_sha256_but_is_not_runnable():
    candidate = bind_candidate(choose_by_pretest)

    restored = Candidate.unpack("mine", candidate.settings, candidate.arrays, FEATURES, ACTIONS)

    assert not restored.is_runnable
    assert restored.sha256 == bind_candidate(choose_by_pretest).sha256
    with pytest.raises(ValueError, match=r"'mine'.*by_pretest.*--policy"):
        restored(ROWS)


def test_sha256_distinguishes_policies():
    swapped = declare(NAMED_NETWORK, actions=("WE", "PS"))
    policies = [
        Always("WE"),
        Always("PS"),
        Uniform(),
        NAMED_NETWORK,
        swapped,
        Columns("a"),
        Columns("b"),
    ]
    assert len({bind_candidate(policy).sha256 for policy in policies}) == len(policies)


def test_needs_action_order_only_without_action_names():
    assert bind_candidate(choose_by_pretest).needs_action_order
    assert bind_candidate(bind_candidate(choose_by_pretest)).needs_action_order is False
    for policy in (
        NAMED_NETWORK,
        Uniform(),
        Always("WE"),
        declare(choose_by_pretest, actions=ACTIONS),
    ):
        assert not bind_candidate(policy).needs_action_order


@pytest.mark.parametrize("key", ["kind", "layers", "activation", "features", "actions"])
@pytest.mark.parametrize("value", [None, 10**12, "text"])
def test_unpack_rejects_corrupt_settings(key, value):
    candidate = bind_candidate(NAMED_NETWORK)
    settings = candidate.settings | {key: value}
    with pytest.raises(ValueError, match="'mine' is damaged"):
        Candidate.unpack("mine", settings, candidate.arrays, FEATURES, ACTIONS)
