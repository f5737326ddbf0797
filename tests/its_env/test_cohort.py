from itertools import cycle, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from its_env import CLASSROOMS, FEATURE_NAMES, Classroom, Cohort, load_classroom
from its_env.curriculum import CPS, PS, WE
from its_env.features import MAX_FEATURE_VALUE

EXPERT = None
PAPER_TYPE_COUNTS = {"independent": 345, "steady": 678, "rushing": 101, "hint-abusing": 24}


def run_cohort(classroom, pattern, student_count=2000):
    """Return a cohort and its returns after a cyclic `pattern` of actions."""
    cohort = Cohort(load_classroom(classroom), student_count, np.random.default_rng(7))
    actions = np.random.default_rng(8).integers(3, size=(12, student_count))
    if pattern is not EXPERT:
        actions[:] = np.array(list(islice(cycle(pattern), 12)))[:, None]
    return cohort, sum(map(cohort.teach, actions))


def compute_gain(classroom, pattern):
    return run_cohort(classroom, pattern)[0].compute_expected_gain()


def restrict_to_type(classroom, name):
    classroom = load_classroom(classroom)
    return classroom.model_copy(update={"types": {name: classroom.types[name]}})


def get_feature(cohort, name):
    return cohort.observe()[:, FEATURE_NAMES.index(name)]


@pytest.mark.parametrize(
    ("name", "best_action", "expected"),
    [
        ("independent", PS, (0.02, 0.18, 0.18)),
        ("steady", PS, (0.01, 0.14, 0.14)),
        ("rushing", CPS, (-0.01, -0.12, 0.24)),
        ("hint-abusing", WE, (-0.02, -0.20, 0.32)),
    ],
)
def test_expected_gain_by_type_matches_paper(name, best_action, expected):
    means = [
        compute_gain(restrict_to_type("default", name), pattern).mean()
        for pattern in (EXPERT, [PS], [best_action])
    ]
    assert means == pytest.approx(expected, abs=0.025)


def test_default_classroom_matches_paper_type_frequencies_and_std():
    cohort, rewards = run_cohort("default", EXPERT, student_count=6000)
    for name, count in PAPER_TYPE_COUNTS.items():
        assert (cohort.students.types == name).mean() == pytest.approx(count / 1148, abs=0.015)
    assert abs(rewards.mean()) < 0.025 and 0.2 < rewards.std() < 0.3
    residuals = rewards - cohort.compute_expected_gain()
    assert abs(residuals.mean()) < 3 * residuals.std() / np.sqrt(len(residuals))


@pytest.mark.parametrize(
    ("name", "feature_name"), [("rushing", "rapid_answers"), ("hint-abusing", "bottom_out_hints")]
)
def test_pretest_feature_separates_type_with_overlap(name, feature_name):
    cohort = Cohort(load_classroom("default"), 6000, np.random.default_rng(0))
    values, is_member = get_feature(cohort, feature_name), cohort.students.types == name
    assert np.median(values[is_member]) > np.quantile(values[~is_member], 0.99)
    assert values[is_member].min() < values[~is_member].max()


def test_cohort_random_draws_are_independent_of_actions():
    examples, problems = run_cohort("default", [WE], 50)[0], run_cohort("default", [PS], 50)[0]
    assert examples.rng.bit_generator.state == problems.rng.bit_generator.state
    assert (examples.history.pretest == problems.history.pretest).all()


def test_expertise_reversal_favors_examples_at_low_mastery():
    def compute_advantage(knowledge):
        student_type = {"knowledge": knowledge, "learning": {"WE": 0.1, "PS": 0.1, "CPS": 0.1}}
        classroom = Classroom(types={"all": student_type}, frustration=0, shortcut_cost=0)
        return (compute_gain(classroom, [WE]) - compute_gain(classroom, [PS])).mean()

    assert compute_advantage(0.2) > 0 > compute_advantage(0.8)


def test_hint_abuse_gives_high_training_accuracy_and_negative_gain():
    cohort, rewards = run_cohort(restrict_to_type("default", "hint-abusing"), [PS])
    assert get_feature(cohort, "training_accuracy").mean() > cohort.history.pretest.mean() + 0.25
    assert rewards.mean() < -0.1


def test_trait_classroom_advantage_increases_by_decile():
    cohort, _ = run_cohort("trait", [PS])
    advantage, types = (
        cohort.compute_expected_gain() - compute_gain("trait", [WE]),
        cohort.students.types,
    )
    deciles = [advantage[types == name].mean() for name in np.unique(types)]
    assert len(deciles) == 10 and deciles == sorted(deciles)
    assert deciles[0] < -0.3 and deciles[-1] > 0.3


@pytest.mark.parametrize("name", PAPER_TYPE_COUNTS)
def test_one_for_all_classroom_favors_problem_solving_for_every_type(name):
    classroom = restrict_to_type("one-for-all", name)
    other_gains = [compute_gain(classroom, pattern).mean() for pattern in (EXPERT, [WE], [CPS])]
    assert compute_gain(classroom, [PS]).mean() > max(other_gains) + 0.1


@pytest.mark.parametrize("name", PAPER_TYPE_COUNTS)
def test_expert_best_classroom_makes_expert_near_optimal(name):
    classroom = restrict_to_type("expert-best", name)
    without_boredom = classroom.model_copy(update={"boredom_rate": 0.0})
    upper_bound, expert = compute_gain(without_boredom, EXPERT), compute_gain(classroom, EXPERT)
    for action in (WE, PS, CPS):
        assert compute_gain(without_boredom, [action]) == pytest.approx(upper_bound)
        assert compute_gain(classroom, [action]).mean() < expert.mean() - 0.05
    assert 0 <= (upper_bound - expert).mean() < 0.004


def test_hidden_learning_classroom_observations_are_independent_of_learning_rate():
    classroom = restrict_to_type("hidden-learning", "steady")
    (steady,) = classroom.types.values()
    zero_rate_type = steady.model_copy(
        update={"learning": steady.learning.model_copy(update={"PS": 0.0})}
    )
    learning_cohort, _ = run_cohort(classroom, [PS])
    zero_rate_cohort, _ = run_cohort(
        classroom.model_copy(update={"types": {"steady": zero_rate_type}}), [PS]
    )
    assert (learning_cohort.observe() == zero_rate_cohort.observe()).all()
    assert (
        learning_cohort.compute_expected_gain() - zero_rate_cohort.compute_expected_gain()
    ).mean() > 0.3


def test_interacting_classroom_gain_depends_on_action_order():
    def compute_order_effect(classroom):
        blocks = [PS] * 4 + [CPS] * 4 + [WE] * 4
        return (compute_gain(classroom, [WE, PS, CPS]) - compute_gain(classroom, blocks)).mean()

    assert compute_order_effect("interacting") > 0.1
    assert abs(compute_order_effect("default")) < 0.05


fractions = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)
student_types = st.fixed_dictionaries(
    dict.fromkeys(("knowledge", "rushing", "help_seeking", "hint_abuse"), fractions)
    | {
        "seconds": st.sampled_from([1.0, 300.0]),
        "learning": st.fixed_dictionaries(dict.fromkeys(("WE", "PS", "CPS"), st.floats(0, 10))),
        "interest": st.fixed_dictionaries(dict.fromkeys(("WE", "PS", "CPS"), fractions)),
    }
)
fraction_fields = (
    "slip",
    "guess",
    "forgetting",
    "expertise_reversal",
    "shortcut_cost",
    "frustration",
)
fraction_fields += ("flattery", "visibility", "consolidation", "boredom")
classrooms = st.sampled_from(CLASSROOMS) | st.builds(
    Classroom,
    types=st.fixed_dictionaries({"a": student_types}),
    patience=st.integers(0, 12),
    **dict.fromkeys(fraction_fields, fractions),
)


@pytest.mark.filterwarnings("error")
@given(classrooms, st.lists(st.integers(0, 2), min_size=1, max_size=12))
def test_cohort_state_is_bounded_for_any_valid_classroom(classroom, pattern):
    cohort, rewards = run_cohort(classroom, pattern, student_count=20)
    assert np.isfinite(rewards).all() and rewards.max() <= 1
    assert cohort.observe().min() >= 0 and cohort.observe().max() <= MAX_FEATURE_VALUE
    assert cohort.mastery.min() >= -1e-12 and cohort.mastery.max() <= 1 + 1e-12
