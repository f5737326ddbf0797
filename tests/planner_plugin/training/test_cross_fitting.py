from dataclasses import replace

import numpy as np
import pytest

from planner_plugin import EduPlanner
from planner_plugin.candidates import bind, compute_targets, exclude_training_episodes
from planner_plugin.training import assess_candidates
from policies import Network, declare


@pytest.fixture(scope="module")
def logs(make_toy_logs):
    observations = np.random.default_rng(0).normal(size=(120, 3))
    logs = make_toy_logs(observations, observations[:, :2], steps=2)
    return replace(logs, clusters=np.arange(120) // 10)


@pytest.fixture(scope="module")
def network(logs, train_briefly):
    return train_briefly(logs, fold_count=2)["dqn-1"]


def compute_target(policy, logs):
    return compute_targets(bind({"dqn": policy}, logs), logs)["dqn"]


def test_target_does_not_depend_on_rewards_of_own_fold(logs, network, train_briefly):
    is_held_out = logs.match_fingerprints(network.folds[0].held_out)
    rows = is_held_out[logs.episode_indices]
    corrupted = replace(logs, rewards=np.where(rows, -logs.rewards, logs.rewards))

    retrained = train_briefly(corrupted.subset(np.arange(120)[::-1]), fold_count=2)["dqn-1"]

    expected, actual = compute_target(network, logs), compute_target(retrained, logs)
    assert np.array_equal(actual[rows], expected[rows])
    assert np.abs(actual[~rows] - expected[~rows]).mean() > 0.5
    assert set(logs.clusters[is_held_out]).isdisjoint(logs.clusters[~is_held_out])


def test_folds_survive_saving_and_renamed_students(logs, network, tmp_path):
    network.save(tmp_path / "dqn.npz")
    loaded = Network.load(tmp_path / "dqn.npz")
    renamed = replace(logs, students=np.char.add("new-", logs.students))

    assert len(exclude_training_episodes(renamed, bind({"dqn": loaded}, renamed))) == 120
    assert np.array_equal(compute_target(loaded, renamed), compute_target(network, logs))


def test_new_episodes_evaluate_full_network_unless_declared_as_training(logs, network):
    new_logs = replace(logs, observations=logs.observations + 1, students=logs.students[::-1])
    declared = declare(network, trained_on=new_logs.fingerprints[:20])

    assert compute_target(network, new_logs) == pytest.approx(network(new_logs.observations))
    assert len(exclude_training_episodes(new_logs, bind({"dqn": declared}, new_logs))) == 100


def test_plan_stores_full_softmax_network(logs, network, tmp_path):
    plan = EduPlanner({"dqn": network}).fit(logs)
    plan.save(tmp_path / "plan.zip")

    actual = type(plan).load(tmp_path / "plan.zip").compute_probabilities("dqn", logs.observations)
    assert actual == pytest.approx(network(logs.observations))


def test_share_holds_out_whole_clusters(logs, train_briefly):
    networks = train_briefly(logs, share=0.25, fold_count=2)

    held_out = exclude_training_episodes(logs, bind(networks, logs))
    assert len(held_out) == 90 and len(set(held_out.clusters)) == 9


@pytest.mark.slow
def test_no_gain_is_claimed_on_noise(make_toy_logs, train_briefly):
    """The same networks have a positive estimated gain when they judge their training students."""
    claim_count, leaks = 0, []
    for seed in range(10):
        observations = np.random.default_rng(seed).normal(size=(300, 20))
        logs = make_toy_logs(observations, [0, 0, 0], steps=2, seed=seed)
        network = train_briefly(logs, seed, fold_count=4)["dqn-1"]
        leaky = replace(network, folds=(), trained_on=network.trained_on[:0])

        assessments = assess_candidates(logs, {"cross-fitted": network, "leaky": leaky})

        claim_count += assessments["cross-fitted"].gain.claimed
        leaks.append(assessments["leaky"].gain.gain - assessments["cross-fitted"].gain.gain)
    assert claim_count <= 1
    assert np.mean(np.array(leaks) > 0) >= 0.8
