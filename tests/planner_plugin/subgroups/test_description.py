import numpy as np
import pytest

from planner_plugin.subgroups import describe_subgroup


def test_describe_subgroup_names_each_distinguishing_feature_once():
    member_mask = np.arange(400) < 80
    initial_observations = np.random.default_rng(0).normal(size=(400, 5)) + member_mask[:, None] * [
        4,
        3,
        2,
        -1.5,
        0,
    ]
    features = ["hints", "recent_hints", "errors", "pretest", "age"]

    description, traits = describe_subgroup(initial_observations, member_mask, features, {})

    assert description == "many hints, many errors, low pretest"
    assert traits[0].mean == pytest.approx(initial_observations[member_mask, 0].mean(), abs=0.1)


def test_describe_subgroup_names_the_value_of_a_binary_feature():
    female = np.arange(100) % 2
    assert describe_subgroup(female[:, None], female == 0, ["female"], {})[0] == "female is not 1"


def test_describe_subgroup_stores_no_mean_of_four_students():
    values = np.arange(100.0)
    assert describe_subgroup(values[:, None], values < 4, ["age"], {}) == ("a few students", ())
