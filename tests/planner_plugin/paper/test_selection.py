from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from planner_plugin import candidates
from planner_plugin.findings import NO_CHANGE, Gain
from planner_plugin.paper import augmenter, select_policies
from planner_plugin.paper.augmentation import concatenate_logs
from planner_plugin.rules.gaussian import GaussianRule
from policies import Always, Uniform

POLICIES = {"a": Always("a"), "b": Always("b"), "even": Uniform()}


def compute_policy_targets(logs):
    return candidates.compute_targets(candidates.bind(POLICIES, logs), logs)


def fit_sign_rule(logs):
    """Subgroup 0 has a low x0, and subgroup 1 a high one."""
    observations = logs.initial_observations
    return GaussianRule.from_labels(observations, [0], observations[:, 0] > 0)


def run_selection(logs, **settings):
    return select_policies(
        logs, compute_policy_targets(logs), fit_sign_rule(logs), baseline="logged", **settings
    )


def get_policy_names(selection):
    return [choice.policy for choice in selection.choices]


def test_select_policies_eq_3_matches_enumerated_gains(make_logs):
    """Every episode of a two-step tutor, weighted by its probability, gives Eq. 3's expectation."""
    behavior, target = np.array([[0.6, 0.4], [0.3, 0.7]]), np.array([[0.4, 0.6], [0.5, 0.5]])
    reward_table = np.array([[[1, 0], [0, 3]], [[0, 2], [5, 1]]])  # By subgroup, state and action.
    episodes = np.array(list(product(range(2), repeat=3))).repeat(20, axis=0)
    groups, action_indices = episodes[:, :1], episodes[:, 1:]
    states = np.column_stack(
        [np.zeros(len(action_indices), int), action_indices[:, 0]]
    )  # The last action.
    features = np.stack(np.broadcast_arrays(2 * groups - 1, states), axis=-1)
    episode_probabilities = behavior[states, action_indices].prod(axis=1)
    logs = make_logs(
        features,
        action_indices,
        reward_table[groups, states, action_indices],
        behavior[states],
        episode_probabilities,
    )
    targets = {"logged": logs.behavior, "new": target[states.ravel()]}

    selection = select_policies(logs, targets, fit_sign_rule(logs), baseline="logged", gamma=0.5)

    def compute_value(policy, rewards):
        by_state = (policy * rewards).sum(axis=1)
        return by_state[0] + 0.5 * policy[0] @ by_state

    true_gains = [
        compute_value(target, rewards) - compute_value(behavior, rewards)
        for rewards in reward_table
    ]
    assert [gains["new"].gain for gains in selection.gains] == pytest.approx(true_gains)


@pytest.mark.parametrize("estimator", [None, "fqe", "wdr"])
def test_select_policies_finds_best_policy_per_subgroup(make_two_type_logs, estimator):
    selection = run_selection(make_two_type_logs(800), estimator=estimator)

    assert get_policy_names(selection) == ["a", "b"]
    assert 0 < selection.plan.low < 0.5 < selection.plan.high
    assert selection.best_single.policy == "b"
    assert selection.best_single.low < 0.25 < selection.best_single.high
    assert selection.over_single.low < 0.25 < selection.over_single.high
    assert selection.gains[0]["even"] == NO_CHANGE


def test_select_policies_without_personalization_returns_one_policy(make_two_type_logs):
    selection = run_selection(make_two_type_logs(800), personalize=False)

    assert get_policy_names(selection) == ["b"]
    assert len(selection.rule) == 1
    assert selection.over_single == NO_CHANGE


def test_select_policies_keeps_baseline_without_overlap(make_two_type_logs):
    logs = make_two_type_logs(200, step_count=20)

    selection = run_selection(logs, augment=augmenter(candidates.bind(POLICIES, logs)))

    assert get_policy_names(selection) == ["logged", "logged"]
    assert selection.plan == selection.gains[0]["a"] == Gain()
    assert selection.choices[0].gain is None
    assert "the baseline logged stays" in selection.notes[-1]


def test_select_policies_reports_zero_gain_for_baseline_duplicate(make_two_type_logs):
    logs = make_two_type_logs()
    targets = {"duplicate": logs.behavior, "logged": logs.behavior}

    selection = select_policies(logs, targets, fit_sign_rule(logs), baseline="logged")

    assert get_policy_names(selection) == ["logged", "logged"]
    assert selection.plan == NO_CHANGE


def test_select_policies_keeps_baseline_in_subgroup_without_outcomes(make_two_type_logs):
    logs = replace(make_two_type_logs(), weights=(np.arange(400) % 4 > 0).astype(float))

    selection = run_selection(logs)

    assert get_policy_names(selection) == ["logged", "b"]
    assert "in 1 of 2 subgroups" in selection.notes[0]


def test_select_policies_augmentation_changes_selection_but_not_gains(make_two_type_logs):
    def augment_with_negated_rewards(real):
        augmented_logs = concatenate_logs([real, replace(real, rewards=-3 * real.rewards)])
        return augmented_logs, compute_policy_targets(augmented_logs)

    logs = make_two_type_logs(800)
    unaugmented, augmented = (
        run_selection(logs),
        run_selection(logs, augment=augment_with_negated_rewards),
    )

    assert get_policy_names(augmented) == ["b", "a"]
    assert augmented.gains == unaugmented.gains
    assert augmented.plan.high < 0


@pytest.mark.parametrize("estimator", [None, "fqe"])
def test_select_policies_corrects_selection_bias_under_null_effect(make_two_type_logs, estimator):
    histories = (make_two_type_logs(240, step_count=1, effect=0, seed=seed) for seed in range(40))

    selections = [run_selection(logs, estimator=estimator) for logs in histories]

    assert (
        np.mean([selection.plan.low <= 0 <= selection.plan.high for selection in selections]) >= 0.9
    )
    sample_split_gain = np.mean([selection.choices[1].gain for selection in selections])
    in_sample_gain = np.mean(
        [selection.gains[1][selection.choices[1].policy].gain for selection in selections]
    )
    assert sample_split_gain < 0.9 * in_sample_gain


def test_fit_command_runs_paper_method_on_variable_length_real_logs(run_cli, shared, tmp_path):
    findings = run_cli(
        *("fit", shared / "data" / "smartprimer.csv", "--out", tmp_path / "plan.zip", "--json"),
        *("--policy", "own=columns:logged_", "--policy", "hint=always:hint"),
        *("--method", "paper", "--estimator", "fqe"),
    ).json

    assert sum(subgroup["students"] for subgroup in findings["subgroups"]) == 171
    assert findings["plan"]["low"] <= 0
