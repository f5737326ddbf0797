"""Validation of a tutor's input, before any of it is recorded."""

import re
from collections.abc import Collection, Mapping

from planner_plugin.data.schema import EXPORT_METADATA_COLUMNS, MAX_MAGNITUDE
from planner_plugin.plan import Plan
from planner_plugin.text.names import clean_text
from planner_plugin.text.numbers import parse_number

NAME_PATTERN = re.compile(r"(?!\s)[^\x00-\x1f\x7f\ud800-\udfff]{1,256}(?<!\s)")
MAX_STEP = 1_000_000
MAX_REVISION = 2**31 - 1  # PostgreSQL's largest INTEGER.


def check_name(parameter: str, name: str) -> str:
    """Validate an identifier, so that it survives export and `read_logs` unchanged.

    Args:
        parameter: Name of the parameter, for the error message.
        name: The identifier.

    Returns:
        `name`, unchanged.

    Raises:
        ValueError: If `name` does not match `NAME_PATTERN` or is not normalized.
    """
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"{parameter} must be a string of 1 to 256 characters, without control characters or "
            f"leading or trailing whitespace, got {name!r:.60}."
        )
    if clean_text(name) != name:  # The log reader would merge it with another name, or blank it.
        raise ValueError(
            f"{parameter} must be in Unicode normalization form NFC, without leading or trailing "
            f"invisible characters, got {name!a:.60}."
        )
    return name


def check_episode(student: str, course: str) -> None:
    """Raise ValueError unless `student` is a valid name and `course` is valid or empty."""
    check_name("student", student)
    if course != "":
        check_name("course", course)


def check_step(step: int) -> int:
    """Return `step` as an int, or raise ValueError unless it is an integer in [0, MAX_STEP]."""
    if not 0 <= step <= MAX_STEP or step != int(step):
        raise ValueError(
            f"step must be an integer in [0, {MAX_STEP}], got {step}. "
            "Number each student's decisions from 0."
        )
    return int(step)


def check_revision(revision: int) -> int:
    """Return `revision` as an int, or raise ValueError unless it is in [0, MAX_REVISION]."""
    if not 0 <= revision <= MAX_REVISION or revision != int(revision):
        raise ValueError(f"revision must be an integer in [0, {MAX_REVISION}], got {revision}.")
    return int(revision)


def check_reward(reward: float) -> float:
    """Return `reward` as a float, or raise ValueError if it is NaN or beyond ±MAX_MAGNITUDE."""
    if not abs(reward) <= MAX_MAGNITUDE:
        raise ValueError(
            f"The reward is {reward}. Pass a number within ±{MAX_MAGNITUDE:g}, "
            "or record no outcome for a student who dropped out."
        )
    return float(reward)


def check_probability(name: str, text: str) -> None:
    """Raise ValueError unless `text`, the value of column `name`, is a number in [0, 1]."""
    if (value := parse_number(text)) is None or not 0 <= value <= 1:
        raise ValueError(f"{name} is {text!r:.60}. Pass that policy's probability, in [0, 1].")


def check_action(actions: tuple[str, ...], action: str) -> str:
    """Return `action`, or raise ValueError unless it is among the plan's `actions`."""
    if action not in actions:
        raise ValueError(f"The action {action!r:.60} is not among {', '.join(actions)}.")
    return action


def build_action_mask(
    actions: tuple[str, ...], available_actions: Collection[str] | None
) -> list[bool] | None:
    """Return whether each of `actions` is in `available_actions`, or None if all are available."""
    if available_actions is None:
        return None
    if isinstance(available_actions, str) or not len(available_actions):
        raise ValueError(
            f"available_actions is {available_actions!r:.60}. "
            f"Pass a list of one or more of {', '.join(actions)}."
        )
    names = {check_action(actions, name) for name in available_actions}
    return [name in names for name in actions] if len(names) < len(actions) else None


def check_exportable(plan: Plan) -> None:
    """Raise ValueError if a feature of `plan` has the name of an export metadata column."""
    for name in (*plan.features, *plan.categories):
        if name.casefold() in EXPORT_METADATA_COLUMNS:
            raise ValueError(
                f"The plan has a feature named {name!r}, which is reserved for export "
                f"metadata. Rename that column or add --ignore {name}, and fit again."
            )


def check_propensity(
    actions: tuple[str, ...],
    action: str,
    propensity: float | Mapping[str, float],
    action_mask: list[bool] | None,
) -> tuple[float, list[float] | None]:
    """Validate an action and its probability under the behavior policy.

    Args:
        actions: The plan's action names.
        action: The action taken.
        propensity: The probability of `action`, or the probability of each action by name.
        action_mask: Whether each action was available, or None if all were.

    Returns:
        The probability of `action`, and the probabilities of all `actions` if they were passed.

    Raises:
        ValueError: If `action` is unknown or has probability 0, or the probabilities are invalid.
    """
    check_action(actions, action)
    for name, is_available in zip(actions, action_mask or (), strict=False):
        is_possible = name == action or (isinstance(propensity, Mapping) and propensity.get(name))
        if is_possible and not is_available:
            raise ValueError(
                f"The action {name!r} has a positive probability, but is not in "
                "available_actions. Pass the probabilities that applied after masking."
            )
    probabilities = None
    if isinstance(propensity, Mapping):
        probabilities = [float(propensity.get(name, 0)) for name in actions]
        if not (min(probabilities) >= 0 and abs(sum(probabilities) - 1) < 1e-3):
            raise ValueError(
                f"The probabilities of {', '.join(actions)} are {probabilities}. "
                "They must be at least 0 and add up to 1."
            )
        propensity = probabilities[actions.index(action)]
    if not 0 < propensity <= 1:
        raise ValueError(
            f"The propensity is {propensity}, outside (0, 1]. "
            "Pass the behavior policy's probability of the action taken."
        )
    return float(propensity), probabilities
