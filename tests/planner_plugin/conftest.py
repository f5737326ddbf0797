"""Fixtures for the planner: make_toy_logs logs, log files, and a plan with known answers."""

import numpy as np
import pytest

from planner_plugin.data.dataset import Logs
from planner_plugin.findings import Choice, Findings, Gain, PolicySummary, Subgroup
from planner_plugin.logs import read_logs
from planner_plugin.plan import Plan
from planner_plugin.rules.gaussian import GaussianRule
from policies import Always, Candidate, Logged, Uniform


def build_toy_logs(
    first, effects, steps=6, *, behavior=None, dense=False, repeat=0.0, noise=0.2, seed=0
):
    """Taking action a at every step is worth effects[student, a], and the steps add up.

    `steps` is one length or one for each student, `behavior` is (students, actions), and `repeat`
    is what an episode of one action alone gains for each step being like the one before.
    """
    rng = np.random.default_rng([seed, 77])
    students = len(first)
    effects = np.broadcast_to(effects, (students, np.shape(effects)[-1]))
    actions = effects.shape[1]
    lengths = np.broadcast_to(steps, students).copy()
    owners = np.repeat(np.arange(students), lengths)
    ends = lengths.cumsum() - 1
    behavior = np.broadcast_to(1 / actions if behavior is None else behavior, effects.shape)[owners]
    taken = (rng.random((len(owners), 1)) > behavior.cumsum(axis=1)[:, :-1]).sum(axis=1)
    repeated = (taken == np.roll(taken, 1)) & (owners == np.roll(owners, 1))
    earned = effects[owners, taken] / lengths[owners]
    earned += repeat * repeated / np.maximum(lengths[owners] - 1, 1)
    if dense:
        rewards = earned + rng.normal(0, noise / np.sqrt(lengths[owners]))
    else:
        rewards = np.zeros(len(owners))
        rewards[ends] = np.bincount(owners, earned) + rng.normal(0, noise, students)
    return Logs(
        features=tuple(f"x{number}" for number in range(first.shape[1])),
        actions=tuple("abcdefghijklmnopqrstuvwxyz"[:actions]),
        students=np.char.add("pupil-", np.arange(students).astype(str)),
        lengths=lengths,
        observations=first[owners].astype(np.float32),
        taken=taken,
        rewards=rewards,
        propensities=behavior[np.arange(len(taken)), taken],
        behavior=behavior,
        weights=np.ones(students),
    )


@pytest.fixture(scope="session")
def make_toy_logs():
    return build_toy_logs


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def read(write_file):
    """Read a log from its text."""
    return lambda text, **options: read_logs(write_file(text), **options)


@pytest.fixture
def history():
    """Make columns of a log whose tutor is a function of (x, step), and its true probabilities."""

    def simulate_history(tutor=None, students=600, steps=6, seed=0):
        rng = np.random.default_rng(seed)
        rows = students * steps
        step, x = np.tile(np.arange(steps), students), rng.normal(size=rows)
        truth = np.full((rows, 3), 1 / 3) if tutor is None else np.asarray(tutor(x, step))
        taken = (truth.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
        columns = {
            "student": np.repeat(np.arange(students), steps),
            "step": step,
            "action": taken,
            "propensity": truth[np.arange(rows), taken],
            "reward": np.where(step == steps - 1, rng.normal(0, 0.25, rows), 0),
            "x": x,
            **{f"noise_{name}": rng.normal(size=rows) for name in "abcd"},
        }
        return columns, truth

    return simulate_history


def build_plan(choices=("novice", "adept"), baseline="even", categories=None, **policies):
    """K1 is a pretest below 0.5 and K2 above it. Past pretests were uniform, hints N(3, 1)."""
    categories = categories or {}
    levels = [f"{name}={value}" for name, values in categories.items() for value in values]
    features, actions = ("pretest", "hints", *levels), ("WE", "PS")
    rng = np.random.default_rng(0)
    first = np.column_stack(
        [np.linspace(0, 1, 1000), rng.normal(3, 1, 1000), rng.integers(2, size=(1000, len(levels)))]
    )
    rule = GaussianRule.from_gaussians(
        first, [0], np.array([[-1.0], [1.0]]), np.ones((2, 1, 1)), np.zeros(2)
    )
    known = {"novice": Always("WE"), "adept": Always("PS"), "even": Uniform(), "logged": Logged()}
    candidates = {
        name: Candidate.bind(name, policy, features, actions)
        for name, policy in (known | policies).items()
    }
    facts = {"action_mix": {}, "coverage": 1, "effective_decisions": 1}
    gain = {"gain": 0.2, "low": 0.1, "high": 0.3}
    about = {"description": "made up", "students": 500, "mean_return": 0, "traits": (), "gains": {}}
    findings = Findings(
        plan=Gain(**gain),
        best_single=Choice(policy=baseline),
        over_single=Gain(),
        subgroups=[
            Subgroup(name=f"K{index + 1}", policy=policy, **gain, **about)
            for index, policy in enumerate(choices)
        ],
        baseline=baseline,
        method="auto",
        estimator="auto",
        gamma=1,
        seed=0,
        students=1000,
        decisions=1000,
        mean_return=0,
        without_outcome=0,
        policies={
            name: PolicySummary(kind=c.kind, sha256=c.sha256, **facts)
            for name, c in candidates.items()
        },
        notes=(),
        assumptions=(),
        sources={},
    )
    typical = first.mean(axis=0).astype(np.float32)
    return Plan(features, actions, categories, typical, rule, candidates, findings)


@pytest.fixture(scope="session")
def make_plan():
    return build_plan


@pytest.fixture
def plan():
    return build_plan()
