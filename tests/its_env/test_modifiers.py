import numpy as np
import pytest

from its_env import FEATURE_NAMES, Cohort, load_classroom

CLASSROOM_TOML = """
[types.keen]
learning = { WE = 0.1, PS = 0.2, CPS = 0.3 }

[modifiers.first]
when = [{ feature = "hints", at_least = 4, below = 9 }, { feature = "errors", below = 18 }]
multipliers = { WE = 2, PS = 0.5, CPS = 1 }

[modifiers.second]
when = [{ feature = "hints", at_least = 4 }]
multipliers = { WE = 1, PS = 1, CPS = 3 }
"""


def test_cohort_applies_the_first_matching_modifier(tmp_path):
    (path := tmp_path / "mine.toml").write_text(CLASSROOM_TOML)
    classroom = load_classroom(path)
    cohort = Cohort(classroom, 200, np.random.default_rng(0))
    control = Cohort(classroom.model_copy(update={"modifiers": {}}), 200, np.random.default_rng(0))

    assert np.array_equal(cohort.observe(), control.observe())
    ratios = (cohort.students.learning / control.students.learning).T
    for row, label, ratio in zip(cohort.observe(), cohort.students.types, ratios, strict=True):
        hints, errors = row[FEATURE_NAMES.index("hints")], row[FEATURE_NAMES.index("errors")]
        if 4 <= hints < 9 and errors < 18:
            expected = "keen, first", [2, 0.5, 1]
        else:
            expected = ("keen, second", [1, 1, 3]) if hints >= 4 else ("keen", [1, 1, 1])
        assert (label, ratio) == (expected[0], pytest.approx(expected[1]))
    assert len(set(cohort.students.types)) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"errors"', '"erors"', "'erors' is not in"), ("below = 9", "below = 4", "must exceed")],
)
def test_load_classroom_rejects_invalid_condition(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(CLASSROOM_TOML.replace(old, new))
    with pytest.raises(ValueError, match=f"modifiers.first.when.*{message}"):
        load_classroom(path)
