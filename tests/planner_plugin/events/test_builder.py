"""The feature builder agrees with hand calculations, ignores later events, and is the same live."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from planner_plugin.events import MAX_EVENT_COUNT, FeatureSpecification, compute_observation
from planner_plugin.events.catalog import list_features
from planner_plugin.preparation import prepare_log

FIELDS = ("time", "problem", "action", "outcome", "seconds", "attempt", "skill")
EVENTS = [
    dict(zip(FIELDS, row, strict=True))
    for row in [
        (1, "warm-up", "PS", "incorrect", 4, 1, "a"),
        (2, "warm-up", "PS", "hint", 10, 2, "a"),
        (3, "warm-up", "PS", "correct", 6, 3, "a"),
        (4, "dice", "WE", None, 30, None, None),
        (5, "urns", "PS", "correct", 100, 1, "a~~b"),
        (6, "urns", "PS", 0.5, 20, 1, "b"),
    ]
]
SPECIFICATION = FeatureSpecification(
    warmup=("warm*",), recent_count=2, skills=("a", "b"), actions=("PS", "WE")
)


def test_compute_observation_matches_hand_calculation():
    expected = {
        "problems_done": 3,
        "mean_accuracy": 1.5 / 3,
        "mean_first_tries": 1.5 / 3,
        "mean_errors": 1 / 3,
        "mean_assistance": 2 / 3,
        "mean_hints_per_miss": 1 / 1.5,
        "mean_seconds": 170 / 3,
        "mean_rapid_rate": 1 / 3,
        "mean_pause_rate": 1 / 3,
        "recent_seconds": 150 / 2,
        "recent_hints": 0,
        "last_accuracy": 0.75,
        "last_steps": 2,
        "warmup_hints": 1,
        "warmup_log_seconds": math.log(5),
        "problems_with_PS": 1,
        "last_was_PS": 1,
        "last_was_WE": 0,
        "accuracy_on_a": 0.5,
        "accuracy_on_b": 0.75,
        "steps_on_b": 2,
    }
    observation = compute_observation(SPECIFICATION, EVENTS[::-1])
    assert {name: observation[name] for name in expected} == pytest.approx(expected)


def test_compute_observation_ignores_start_of_undecided_problem():
    events = [*EVENTS, {"time": 7, "problem": "cards"}]
    assert compute_observation(SPECIFICATION, events) == compute_observation(SPECIFICATION, EVENTS)
    assert set(compute_observation(SPECIFICATION, []).values()) == {0}


def test_compute_observation_infers_seconds_except_after_break():
    events = [{"time": time, "problem": "p", "outcome": 1} for time in (0, 20, 5000, 5005)]
    assert (
        compute_observation(FeatureSpecification(infer_seconds=True), events)["last_seconds"] == 25
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hint": 1}, r"events\[1\] has the unknown key 'hint'. Did you mean 'hints'"),
        ({"time": "noon"}, r"events\[1\].time is 'noon'"),
        ({"problem": None}, r"events\[1\].problem is None"),
        ({"outcome": 85}, r"events\[1\].outcome is 85"),
        ({"seconds": math.inf}, r"events\[1\].seconds is inf"),
        ({"hints": {"count": 1}}, r"events\[1\].hints .* a string or a number"),
        ({"student": "b"}, "several students"),
    ],
)
def test_compute_observation_names_invalid_field(change, message):
    with pytest.raises(ValueError, match=message):
        compute_observation(SPECIFICATION, [EVENTS[0] | {"student": "a"}, EVENTS[1] | change])


def test_compute_observation_limits_event_count():
    with pytest.raises(ValueError, match="above the limit"):
        compute_observation(SPECIFICATION, EVENTS[:1] * (MAX_EVENT_COUNT + 1))


def test_list_features_selects_groups_and_patterns():
    features = list_features(FeatureSpecification(features=("autonomy", "*_hints"), actions=("A",)))
    assert [feature.name for feature in features] == [
        *("mean_hints", "recent_hints", "last_hints", "problems_with_A", "last_was_A")
    ]
    with pytest.raises(ValueError, match="Did you mean 'performance'"):
        list_features(FeatureSpecification(features=("performence",)))


ACTION_BY_PROBLEM = {"p0": None, "p1": "WE", "p2": "PS", "p3": "WE"}


def make_event_lists(times):
    event = st.fixed_dictionaries(
        {
            "student": st.sampled_from("ab"),
            "time": times,
            "problem": st.sampled_from(list(ACTION_BY_PROBLEM)),
            "view": st.integers(1, 2),
            "outcome": st.sampled_from(["correct", "incorrect", "hint", 0.3, None]),
            "seconds": st.none() | st.floats(0, 1e4),
            "hints": st.none() | st.integers(0, 3),
            "skill": st.sampled_from(["a", "b", "a~~b", None]),
        }
    )
    with_action = event.map(lambda e: e | {"action": ACTION_BY_PROBLEM[e["problem"]]})
    return st.lists(with_action, min_size=1, max_size=12)


def prepare_rows(events, specification):
    """Return the features of each decision, by student and step."""
    frame = {name: np.array([e[name] for e in events], dtype=object) for name in events[0]}
    log = prepare_log(frame, specification=specification).columns
    return {
        key: {feature.name: log[feature.name][row] for feature in list_features(specification)}
        for row, key in enumerate(zip(log["student"], log["step"], strict=True))
    }


def make_specification(infer_seconds):
    return FeatureSpecification(
        warmup_count=1, skills=("a",), actions=("PS", "WE"), infer_seconds=infer_seconds
    )


# One student with a warm-up problem, a decision and the skill that the specification names.
ANCHOR = [
    dict.fromkeys(("outcome", "seconds", "hints"))
    | {"student": "z", "time": 0, "problem": problem, "view": 1, "skill": "a", "action": "WE"}
    for problem in ("p1", "p3")
]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(make_event_lists(st.integers(0, 5)), make_event_lists(st.integers(6, 9)), st.booleans())
def test_later_events_change_no_earlier_row(earlier, later, infer_seconds):
    specification = make_specification(infer_seconds)
    expected = prepare_rows(ANCHOR + earlier, specification)
    assume(len(expected) > 1)
    actual = prepare_rows(later[::2] + ANCHOR + earlier + later[1::2], specification)
    assert {key: actual[key] for key in expected} == expected


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(make_event_lists(st.just(0)), st.booleans(), st.randoms(use_true_random=False))
def test_live_features_equal_offline_features(events, infer_seconds, random):
    events = [e | {"student": "a", "time": 7 * i, "hints": 1} for i, e in enumerate(events)]
    specification = make_specification(infer_seconds)
    rows = prepare_rows(ANCHOR + random.sample(events, len(events)), specification)
    views = [(event["problem"], event["view"]) for event in events]
    starts = [i for i, view in enumerate(views) if views.index(view) == i and i and view[0] != "p0"]
    assert len(rows) == len(starts) + 1
    for step, start in enumerate(starts):
        assert compute_observation(specification, events[:start]) == rows["a", step]
