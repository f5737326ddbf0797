"""The observation of a live student, from the events in a request."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from planner_plugin.events import fields
from planner_plugin.events.builder import compute_features
from planner_plugin.events.fields import EVENT_FIELDS, MAX_NUMERIC_VALUE, NUMERIC_FIELDS, Events
from planner_plugin.events.specification import FeatureSpecification
from planner_plugin.events.timeline import build_timeline
from planner_plugin.events.xapi import convert_statements, is_statement
from planner_plugin.text.names import clean_text, encode_labels, normalize_name, suggest_name
from planner_plugin.text.numbers import is_missing, parse_number
from planner_plugin.text.times import parse_iso_time

MAX_EVENT_COUNT = 5_000  # In one request.


def compute_observation(
    specification: FeatureSpecification, events: Sequence[Mapping[str, Any]]
) -> dict[str, float]:
    """Compute the features that `prepare` would write for a student's next decision.

    Args:
        specification: The specification of the prepared log.
        events: All of one student's events so far, in any order: xAPI statements, or mappings
            with `time`, `problem` and any other fields of an event table.

    Returns:
        Feature values by name.

    Raises:
        ValueError: If an event is invalid, or there are more than `MAX_EVENT_COUNT`.

    Examples:
        >>> events = [
        ...     {"time": "2026-09-01 10:00:00", "problem": "dice", "outcome": "incorrect"},
        ...     {"time": "2026-09-01 10:00:30", "problem": "dice", "outcome": "correct"},
        ... ]
        >>> compute_observation(FeatureSpecification(features=("mean_accuracy",)), events)
        {'mean_accuracy': 0.5}
    """
    timeline = build_timeline(_parse_events(specification, events), specification)
    end = np.array([len(timeline.view_starts)])
    columns = compute_features(timeline, specification, np.zeros_like(end), end)
    return {name: float(values[0]) for name, values in columns.items()}


def _parse_events(
    specification: FeatureSpecification, events: Sequence[Mapping[str, Any]]
) -> Events:
    if not isinstance(events, list | tuple) or not all(isinstance(e, Mapping) for e in events):
        raise ValueError("events must be a list of objects, one per event.")
    if len(events) > MAX_EVENT_COUNT:
        raise ValueError(
            f"events has {len(events):,} items, above the limit of {MAX_EVENT_COUNT:,}."
        )
    if any(map(is_statement, events)):
        records = dict(convert_statements(events, specification.columns))
    else:
        records = _rename_keys(events, specification.columns)

    def parse_field(name: str, parse: Callable[[str], Any]) -> list:
        values, parse = [], lru_cache(maxsize=None)(parse)
        for index, record in records.items():
            try:
                values.append(parse(_format_value(record.get(name))))
            except ValueError as error:
                raise ValueError(
                    f"events[{index}].{name} is {record.get(name)!r:.60}. {error}"
                ) from None
        return values

    if len({*parse_field("student", normalize_name)} - {""}) > 1:
        raise ValueError("events names several students. Send the events of one student.")
    problem_names, problems = encode_labels(parse_field("problem", _parse_problem))
    action_names, actions = encode_labels(["", *parse_field("action", _parse_label)])
    skill_sets, skills = encode_labels(parse_field("skill", fields.split_skills))
    return Events(
        student=np.zeros(len(records), dtype=int),
        time=fields.convert_to_unix_seconds(np.array(parse_field("time", _parse_time))),
        problem=problems,
        view=encode_labels(parse_field("view", _parse_label))[1],
        action=actions[1:] - 1,
        skill=skills,
        score=np.array(parse_field("outcome", _parse_score)),
        **{name: np.array(parse_field(name, _parse_amount)) for name in NUMERIC_FIELDS},
        problem_names=problem_names,
        action_names=action_names[1:],
        skill_sets=skill_sets,
    )


def _rename_keys(
    events: Sequence[Mapping[str, Any]], columns: Mapping[str, str]
) -> dict[int, dict[str, Any]]:
    """Return the events by index, keyed by field name. An unknown key is an error."""
    known = {name: name for name in EVENT_FIELDS}
    known |= {normalize_name(header): name for name, header in columns.items()}
    field_by_key: dict[str, str] = {}
    for index, event in enumerate(events):
        for key in event.keys() - field_by_key.keys():
            if (field := known.get(normalize_name(str(key)))) is None:
                raise ValueError(
                    f"events[{index}] has the unknown key {key!r:.60}. "
                    + suggest_name(str(key), known)
                )
            field_by_key[key] = field
    return {
        index: {field_by_key[key]: value for key, value in event.items()}
        for index, event in enumerate(events)
    }


def _format_value(value: Any) -> str:
    """Format a JSON value as the cell of an event table."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return fields.SKILL_SEPARATOR.join(value)
    if isinstance(value, Mapping | list | tuple):
        raise ValueError("It must be a string or a number.")
    return "" if value is None else str(value).removesuffix(".0")


def _parse_label(text: str) -> str:
    return "" if is_missing(clean_text(text)) else normalize_name(text)


def _parse_problem(text: str) -> str:
    if not (name := _parse_label(text)):
        raise ValueError("Every event needs a problem.")
    return name


def _parse_time(text: str) -> float:
    try:
        time = float(text)
    except ValueError:
        time = parse_iso_time(text.strip())
    if not math.isfinite(time):
        raise ValueError(fields.TIME_HINT)
    return time


def _parse_score(text: str) -> float:
    if math.isinf(score := fields.parse_outcome(text)):
        raise ValueError(fields.OUTCOME_HINT)
    return score


def _parse_amount(text: str) -> float:
    try:
        amount: float | None = float(text)
    except ValueError:
        amount = parse_number(text)
    if amount is None or amount < 0 or amount > MAX_NUMERIC_VALUE:
        raise ValueError(f"It must be a number from 0 to {MAX_NUMERIC_VALUE:,.0f}.")
    return amount
