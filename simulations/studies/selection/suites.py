"""Suites: groups of scenarios that are reported in one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from its_env import load_classroom
from its_env.classroom import RULE_CLASSROOMS, TYPE_CLASSROOMS
from simulations.studies.selection.designs import PUBLISHED_DESIGNS, sample_null_effect
from simulations.studies.selection.scenarios import (
    FIXED_ACTIONS,
    OFFLINE_DQNS,
    ONLINE_DQNS,
    ClassroomScenario,
    OneStepScenario,
    Scenario,
    TrialScenario,
)

NLG, PERCENT_OF_STD = "NLG", "% of the outcome's SD"


@dataclass(frozen=True)
class Suite:
    """Scenarios whose regrets have one unit.

    Attributes:
        description: The end of each table's title.
        scenarios: The scenarios by name.
        unit: The unit of regrets and half-widths.
        batch_size: The number of histories that share their candidates and test students.
        has_trained_candidates: Whether the candidates differ between batches.
    """

    description: str
    scenarios: Mapping[str, Scenario]
    unit: str = NLG
    batch_size: int = 20
    has_trained_candidates: bool = False


def build_suite(name: str, classrooms: Sequence[str] = ()) -> Suite:
    """Build a suite.

    Args:
        name: The suite's name, as `--suite` takes it.
        classrooms: Names or TOML files that replace the classrooms of `classrooms`,
            `offline-dqn` and `online-dqn`.

    Returns:
        The suite.

    Raises:
        ValueError: If `name` is unknown.
    """
    classrooms = classrooms or TYPE_CLASSROOMS
    default = load_classroom("default")
    suites = {
        "classrooms": Suite(f"with {FIXED_ACTIONS}", _load_scenarios(classrooms)),
        "rules": Suite("where benefit follows a rule", _load_scenarios(RULE_CLASSROOMS)),
        "published": Suite(
            "on published designs",
            {key: OneStepScenario(design) for key, design in PUBLISHED_DESIGNS.items()},
            PERCENT_OF_STD,
        ),
        "null-multi-step": Suite("with no effect in 12 steps", _load_scenarios(["no-effect"])),
        "null-one-step": Suite(
            "with no effect in one step",
            {"no-effect": OneStepScenario(sample_null_effect)},
            PERCENT_OF_STD,
        ),
        "trials": Suite(
            "in whole-policy trials",
            {f"against {key}": TrialScenario(default, key) for key in ("expert", "logged")},
        ),
    }
    for key, candidate_set in {"offline-dqn": OFFLINE_DQNS, "online-dqn": ONLINE_DQNS}.items():
        scenarios = _load_scenarios(classrooms, candidate_set)
        suites[key] = Suite(
            f"with {candidate_set}", scenarios, batch_size=10, has_trained_candidates=True
        )
    if name not in suites:
        raise ValueError(f"There is no suite {name!r}. Use one of {', '.join(suites)}.")
    return suites[name]


def _load_scenarios(
    classrooms: Sequence[str], candidate_set: str = FIXED_ACTIONS
) -> dict[str, Scenario]:
    """Return one scenario per name or TOML file in `classrooms`."""
    return {
        Path(name).stem: ClassroomScenario(load_classroom(name), candidate_set, name == "sequence")
        for name in classrooms
    }
