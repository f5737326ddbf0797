"""The curriculum: ten principles, twelve training problems, a pre-test and a post-test.

Problems and test items consist of steps. A step is stored as the index of the principle it applies.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ACTIONS = ("WE", "PS", "CPS")
WE, PS, CPS = range(3)

PRINCIPLES = {
    "complement": "the complement rule",
    "exclusion": "mutual exclusion",
    "independence": "independence",
    "de_morgan": "De Morgan's laws",
    "addition_two": "addition for two events",
    "addition_three": "addition for three events",
    "cond_independence": "conditional independence",
    "conditional": "conditional probability",
    "total": "total probability",
    "bayes": "Bayes' rule",
}

# (principles,), subtracted from the log-odds of initial mastery.
DIFFICULTY = np.array([-0.9, -0.6, -0.4, 0.1, -0.3, 0.3, 0.5, 0.0, 0.5, 0.8])


def _find_indices(*principles: str) -> NDArray:
    return np.array([list(PRINCIPLES).index(name) for name in principles])


@dataclass(frozen=True, eq=False)
class Problem:
    """A training problem.

    Attributes:
        title: Display name.
        principles: Distinct principle indices. Each has two steps: setup and calculation.
    """

    title: str
    principles: NDArray

    @property
    def steps(self) -> NDArray:
        """(steps,), principle indices."""
        return self.principles.repeat(2)


def _make_problem(title: str, *principles: str) -> Problem:
    return Problem(title, _find_indices(*principles))


def sum_by_principle(values: NDArray) -> NDArray:
    """Sum a problem's (steps, students) `values` over the two steps of each principle."""
    return values[0::2] + values[1::2]


PROBLEMS = (
    _make_problem("A spinner", "complement", "exclusion"),
    _make_problem("Two dice", "independence", "addition_two"),
    _make_problem("Neither bus nor train", "complement", "de_morgan", "addition_two"),
    _make_problem("Three clubs", "exclusion", "addition_three", "de_morgan"),
    _make_problem("Cards without replacement", "conditional", "independence", "complement"),
    _make_problem("Two urns", "conditional", "total", "exclusion"),
    _make_problem("Two smoke alarms", "cond_independence", "addition_two", "total"),
    _make_problem("A screening test", "bayes", "conditional", "total"),
    _make_problem(
        "Three backup pumps", "addition_three", "independence", "de_morgan", "complement"
    ),
    _make_problem("Two witnesses", "cond_independence", "bayes", "addition_two", "exclusion"),
    _make_problem("Three suppliers", "addition_three", "total", "bayes", "de_morgan"),
    _make_problem("A spam filter", "cond_independence", "conditional", "bayes", "independence"),
)

# (14 items, 2 steps): an item on each principle, then four that combine two principles.
PRETEST = np.array(
    [_find_indices(name, name) for name in PRINCIPLES]
    + [
        _find_indices("complement", "de_morgan"),
        _find_indices("independence", "addition_two"),
        _find_indices("conditional", "total"),
        _find_indices("exclusion", "bayes"),
    ]
)

# (6 items, 3 steps). The post-test repeats the pre-test with new numbers and adds these transfer
# items, in which a step requires both its principle and that of the previous step.
TRANSFER = np.array(
    [
        _find_indices("complement", "de_morgan", "addition_three"),
        _find_indices("exclusion", "addition_two", "conditional"),
        _find_indices("independence", "cond_independence", "total"),
        _find_indices("conditional", "total", "bayes"),
        _find_indices("de_morgan", "independence", "addition_two"),
        _find_indices("cond_independence", "bayes", "complement"),
    ]
)


def encode_principles(steps: NDArray) -> NDArray:
    """One-hot encode (steps,) principle indices as a (principles, steps) float32 matrix."""
    return np.eye(len(PRINCIPLES), dtype=np.float32)[:, steps]


def compute_normalized_gain(pretest: NDArray, posttest: NDArray) -> NDArray:
    """Compute the normalized learning gain, NLG = (posttest - pretest) / sqrt(1 - pretest).

    Args:
        pretest: (students,), scores in [0, 1).
        posttest: (students,), scores in [0, 1].

    Returns:
        (students,) gains.
    """
    return (posttest - pretest) / np.sqrt(1 - pretest)
