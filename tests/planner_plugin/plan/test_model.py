import hashlib
import io
import json
import subprocess
import sys
from dataclasses import replace
from types import ModuleType
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin import EduPlanner, Plan, candidates
from planner_plugin.plan import archive
from policies import Always, Uniform, declare

INITIAL_OBSERVATIONS = np.random.default_rng(0).normal(size=(600, 3))


def choose_by_sign(observations):
    return np.eye(2)[(observations[:, 1] > 0).astype(int)]


@pytest.fixture(scope="module")
def logs(make_toy_logs):
    return make_toy_logs(INITIAL_OBSERVATIONS, INITIAL_OBSERVATIONS[:, [0]] * [0.5, -0.5], 3)


@pytest.fixture(scope="module")
def plan(logs):
    candidates = {"even": Uniform(), "a": Always("a"), "b": Always("b"), "sign": choose_by_sign}
    return EduPlanner(candidates, baseline="even").fit(logs)


def replace_zip_members(data, **changes):
    buffer = io.BytesIO()
    with ZipFile(io.BytesIO(data)) as old, ZipFile(buffer, "w", ZIP_DEFLATED) as new:
        for name, content in ({name: old.read(name) for name in old.namelist()} | changes).items():
            new.writestr(name, content)
    return buffer.getvalue()


def read_manifest(plan):
    return json.loads(ZipFile(io.BytesIO(plan.to_bytes())).read("plan.json"))


@given(st.lists(st.floats(width=32), min_size=3, max_size=3))
def test_select_agrees_by_position_by_name_and_after_loading(plan, values):
    decision = plan.select(values)

    assert decision.policy in plan.selected_policies
    assert plan.select({"other": "x", **dict(zip(plan.features, values, strict=True))}) == decision
    assert Plan.from_bytes(plan.to_bytes()).select(np.array(values)) == decision


def test_select_all_reproduces_training_subgroups(plan):
    names = [decision.subgroup for decision in plan.select_all(INITIAL_OBSERVATIONS[::-1])]
    assert [names.count(s.name) for s in plan.findings.subgroups] == [
        s.students for s in plan.findings.subgroups
    ]
    assert [plan.select([x, 0, 0]).policy for x in (2, -2)] == ["a", "b"]


@pytest.mark.parametrize(
    ("observation", "reason"),
    [
        (None, "lacks x0"),
        ({"x1": 2, "x2": 0}, "lacks x0"),
        ([np.nan, 2, 0], "lacks x0"),
        ([1e6, 0, 0], "far outside the history in x0"),
        ([np.inf, 0, 0], "far outside the history in x0"),
    ],
)
def test_select_falls_back_to_baseline_with_reason(plan, observation, reason):
    decision = plan.select(observation)
    assert (decision.policy, decision.subgroup) == ("even", None)
    assert reason in decision.reason


def test_select_needs_only_the_features_of_the_rule(plan):
    assert plan.rule_features == plan.required_features == ("x0",)
    assert plan.select({"x0": 2}) == plan.select([2, np.nan, 1e9]) == plan.select([2, 0, 0])


def test_select_all_equals_select_under_a_gaussian_rule(make_plan):
    plan = make_plan()
    rows = np.array([[0.1, 3], [0.9, 3], [np.nan, 3], [0.1, np.inf], [3.9, 3], [np.nan] * 2])
    decisions = plan.select_all(rows)

    assert decisions == [plan.select(row) for row in rows]
    assert [decision.subgroup for decision in decisions] == ["K1", "K2", *[None] * 4]
    assert "such a combination" in decisions[4].reason


@pytest.mark.parametrize(
    ("observation", "message"),
    [([1, 2], "has 2 values"), ({"x0": "many"}, "'x0' is 'many'"), ({"x0": [1]}, "'x0' is")],
)
def test_select_rejects_malformed_observation(plan, observation, message):
    with pytest.raises(ValueError, match=message):
        plan.select(observation)


def test_select_handles_categories_and_optional_features(make_toy_logs):
    north = np.arange(600) % 2
    initial_observations = np.column_stack(
        [
            north,
            1 - north,
            np.where(INITIAL_OBSERVATIONS[:, 0] > 1, np.nan, INITIAL_OBSERVATIONS[:, 1]),
        ]
    )
    logs = replace(
        make_toy_logs(initial_observations, np.where(north[:, None], [0.4, 0], [0, 0.4]), 2),
        features=("school=North", "school=South", "quiz"),
        categories={"school": ("North", "South")},
    )
    plan = EduPlanner({"a": Always("a"), "b": Always("b")}).fit(logs)

    assert plan.select({"school": " north", "quiz": 0.1}).policy == "a"
    assert plan.select({"school": "South"}).policy == "b"
    assert plan.select({"School": "North", "QUIZ": "yes"}).policy == "a"
    assert "lacks a known school" in plan.select({"school": "West", "quiz": 0.1}).reason


def test_select_ignores_unused_categorical_feature(make_toy_logs):
    teachers = tuple(f"T{number}" for number in range(20))
    initial_observations = np.column_stack([INITIAL_OBSERVATIONS, np.eye(20)[np.arange(600) % 20]])
    logs = replace(
        make_toy_logs(initial_observations, INITIAL_OBSERVATIONS[:, [0]] * [0.5, -0.5], 3),
        features=("x0", "x1", "x2", *(f"teacher={name}" for name in teachers)),
        categories={"teacher": teachers},
    )
    plan = EduPlanner({"a": Always("a"), "b": Always("b")}).fit(logs)

    assert len(plan.findings.subgroups) <= 3
    assert plan.select({"x0": 2, "x1": 0, "x2": 0, "teacher": "new"}).policy == "a"


def test_fit_does_not_disclose_single_student(make_toy_logs):
    plan = EduPlanner({"a": Always("a")}).fit(make_toy_logs(np.array([[0.64, 17]]), [0, 0]))
    assert not plan.rule.summary.center.any() and not plan.feature_means.any()


def test_save_round_trips_without_student_ids(plan, tmp_path):
    plan.save(tmp_path / "plan.zip")
    loaded = Plan.load(tmp_path / "plan.zip")

    assert (loaded.findings, loaded.sha256) == (plan.findings, plan.sha256)
    assert b"pupil-" not in plan.to_bytes()


def test_from_bytes_restores_only_identical_function(plan):
    data = plan.to_bytes()
    with pytest.raises(ValueError, match="'sign'"):
        Plan.from_bytes(data).compute_probabilities("sign", INITIAL_OBSERVATIONS)
    with pytest.raises(ValueError, match="differs from the one that this plan evaluated"):
        Plan.from_bytes(data, {"sign": lambda x: 1 - choose_by_sign(x)})

    restored = Plan.from_bytes(data, {"sign": choose_by_sign})
    assert (
        restored.compute_probabilities("sign", INITIAL_OBSERVATIONS)
        == choose_by_sign(INITIAL_OBSERVATIONS)
    ).all()
    assert restored.sha256 == plan.sha256


@given(st.data())
def test_from_bytes_rejects_or_recovers_corrupt_file(plan, data):
    content = bytearray(plan.to_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    content[position] ^= data.draw(st.integers(1, 255))
    try:
        loaded = Plan.from_bytes(bytes(content[:position] if data.draw(st.booleans()) else content))
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert replace(loaded).to_bytes() == plan.to_bytes()


def test_from_bytes_rejects_invalid_archives(plan, monkeypatch):
    data, pickled, short = plan.to_bytes(), io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]))
    np.save(short, np.zeros(2))
    swapped = read_manifest(plan)
    swapped["policies"]["a"]["action"] = "b"
    misprinted = read_manifest(plan)
    misprinted["findings"]["subgroups"][0]["policy"] = "even"
    for changes, message in [
        ({"plan.json": json.dumps(read_manifest(plan) | {"format_version": 3})}, "Upgrade"),
        ({"plan.json": json.dumps(swapped)}, "not the one that was evaluated"),
        ({"plan.json": json.dumps(misprinted)}, "rule disagrees"),
        ({"rule/low.npy": pickled.getvalue()}, "damaged"),
        ({"rule/low.npy": short.getvalue()}, "rule's low"),
    ]:
        with pytest.raises(ValueError, match=message):
            Plan.from_bytes(replace_zip_members(data, **changes))
    monkeypatch.setattr(archive, "MAX_BYTES", len(data) - 1)
    with pytest.raises(ValueError, match="at most"):
        Plan.from_bytes(data)


def test_select_imports_no_heavy_library(plan, tmp_path):
    plan.save(tmp_path / "plan.zip")
    program = (
        "import sys; from planner_plugin import Plan; Plan.load('plan.zip').select([0, 0, 0]);"
        "print({'torch', 'sklearn', 'scipy', 'duckdb', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.strip() == "set()"


def test_fit_excludes_training_episodes(logs):
    plan = EduPlanner({"a": declare(Always("a"), trained_on=logs.fingerprints[:200])}).fit(logs)
    assert plan.findings.students == 400
    with pytest.raises(ValueError, match="none is left"):
        EduPlanner({"a": declare(Always("a"), trained_on=logs.fingerprints)}).fit(logs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": "z"}, "not a candidate"),
        ({"method": "best"}, "no method"),
        ({"gamma": 0}, "gamma is 0"),
        ({"distill": False}, "method='paper'"),
    ],
)
def test_eduplanner_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        EduPlanner({"a": Always("a")}, **settings)


def test_summarize_candidate_handles_tiny_propensity(logs):
    rare = replace(logs, propensities=np.append(1e-300, logs.propensities[1:]))
    target = np.full((len(logs.taken), 2), 0.5)
    even = candidates.bind({"even": Uniform()}, logs)["even"]
    assert candidates.summarize_candidate(even, target, rare).effective_decisions == pytest.approx(
        1
    )


def test_sha256_is_the_hash_of_the_saved_file_on_every_platform(plan, tmp_path, monkeypatch):
    plan.save(tmp_path / "plan.zip")
    expected = hashlib.sha256((tmp_path / "plan.zip").read_bytes()).hexdigest()
    assert plan.sha256 == expected

    monkeypatch.setattr(sys, "platform", "win32")
    assert replace(plan).sha256 == expected


def test_replace_serializes_loaded_plan_again(plan):
    modified = replace(Plan.from_bytes(plan.to_bytes()), feature_means=np.ones(3))
    assert Plan.from_bytes(modified.to_bytes()).feature_means.tolist() == [1, 1, 1]


def test_from_bytes_detects_changed_helper_in_other_module(logs):
    helpers = ModuleType("helpers")
    helpers.choose_action = choose_by_sign

    def call_helper(observations):
        return helpers.choose_action(observations)

    content = EduPlanner({"user": call_helper}).fit(logs).to_bytes()
    probe = Plan.from_bytes(content, {"user": call_helper}).candidates["user"].probe
    assert len(probe.observations) == 128
    assert not np.isin(probe.observations, logs.observations).all(axis=1).any()

    helpers.choose_action = lambda observations: 1 - choose_by_sign(observations)
    with pytest.raises(ValueError, match="'user' returns other probabilities"):
        Plan.from_bytes(content, {"user": call_helper})


def reject_large_values(observations):
    if np.abs(observations).max() > 5:
        raise KeyError("out of range")
    return choose_by_sign(observations)


def sample_actions(observations):
    return np.eye(2)[np.random.default_rng().integers(2, size=len(observations))]


@pytest.mark.parametrize("function", [reject_large_values, sample_actions])
def test_from_bytes_accepts_function_that_raises_or_samples(logs, function):
    content = EduPlanner({"user": function}).fit(logs).to_bytes()
    assert Plan.from_bytes(content, {"user": function}).candidates["user"].is_runnable
