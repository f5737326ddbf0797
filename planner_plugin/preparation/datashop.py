"""Conversion of DataShop exports by transaction, student-step or student-problem to event tables.

Headers are resolved to event fields. Where several columns make up one field, each is resolved to
a part, such as "skill#31", and `convert_export` merges them.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from planner_plugin.events.fields import EVENT_FIELDS, SKILL_SEPARATOR, parse_outcome
from planner_plugin.tables.readers import SourceTable
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import CategoricalColumn
from planner_plugin.text.names import format_names, normalize_name, suggest_name
from planner_plugin.text.numbers import is_missing

STUDENT_HEADER = "anon student id"
COMMON_FIELDS = {STUDENT_HEADER: "student", "problem name": "problem"}
TRANSACTION_FIELDS = {
    "time": "time",
    "outcome": "outcome",
    "duration (sec)": "seconds",
    "attempt at step": "attempt",
}
ROLLUP_FIELDS = {"hints": "hints", "incorrects": "errors"}
STEP_FIELDS = ROLLUP_FIELDS | {
    "first transaction time": "start",
    "step end time": "time",
    "first attempt": "outcome",
    "step duration (sec)": "seconds",
}
PROBLEM_FIELDS = ROLLUP_FIELDS | {
    "problem start time": "start",
    "problem end time": "time",
    "latency (sec)": "seconds",
    "steps": "steps",
    "correct first attempts": "first_tries",
}
PART_PATTERNS = {  # R and pandas append a number to a repeated header.
    "view": re.compile(r"problem view|problem hierarchy|level ?\(.*"),
    "condition": re.compile(r"condition( name)?([ .]\d+)?"),
    "condition type": re.compile(r"condition type([ .]\d+)?"),
    "sample": re.compile(r"sample( name)?"),
}
SKILL_PATTERN = re.compile(r"kc(?: list)? ?\((.*)\)(?:[ .]\d+)?")
AUTOMATIC_SKILL_MODELS = ("single-kc", "unique-step")  # DataShop generates these for every dataset.
MEASUREMENTS = ("outcome", "seconds", "hints", "errors", "steps")


def is_export(headers: Sequence[str]) -> bool:
    """Return whether `headers` are those of a DataShop export."""
    return STUDENT_HEADER in map(normalize_name, headers)


def is_part(name: str) -> bool:
    """Return whether the column `name` is one of several that make up a field."""
    return "#" in name


def resolve_names(headers: Sequence[str], names: list[str], mapped: Mapping[str, str]) -> list[str]:
    """Map the headers of an export to fields and parts.

    Args:
        headers: The cells of the header row.
        names: The names that they would have in a plain event table.
        mapped: The user's headers by field, which take precedence.

    Returns:
        One name per header, or "" for a column that is skipped.
    """
    keys = [normalize_name(header) for header in headers]
    own_fields = TRANSACTION_FIELDS
    if "time" not in keys:
        own_fields = STEP_FIELDS if "step end time" in keys else PROBLEM_FIELDS
    user_fields = {normalize_name(h): normalize_name(name) for name, h in mapped.items()}
    overridden = {name for key, name in user_fields.items() if key in keys}
    models = [match[1] if (match := SKILL_PATTERN.fullmatch(key)) else None for key in keys]
    model = next((m for m in models if m and m not in AUTOMATIC_SKILL_MODELS), "")
    resolved: list[str] = []
    for index, (key, name) in enumerate(zip(keys, names, strict=True)):
        part = next((part for part, regex in PART_PATTERNS.items() if regex.fullmatch(key)), None)
        field = (COMMON_FIELDS | own_fields).get(key)
        if user_fields.get(key) in ("action", "skill", "view"):
            name = f"{user_fields[key]}#{index}"
        elif key in user_fields:
            pass
        elif field:
            name = "" if field in overridden else field
        elif part:
            name = f"{part}#{index}"
        elif models[index] == model and "skill" not in overridden:
            name = f"skill#{index}"
        elif name in EVENT_FIELDS and name != "propensity":
            name = ""  # DataShop's `Action` is an event in the interface.
        resolved.append(name)
    return resolved


def convert_export(source: SourceTable, action: str | None, notes: list[str]) -> SourceTable:
    """Merge the parts of an export into event fields.

    Args:
        source: The export, with the names of `resolve_names` and with numeric times.
        action: The header or condition type that the user named as the action, if any.
        notes: List to which notes for the user are appended.

    Returns:
        An event table.
    """
    if "first_tries" in source.columns:
        source = _derive_problem_outcome(source)
    elif "outcome" in source.columns:
        outcome = Table.from_sources(source).get_text("outcome")
        if unknown := {label for label in outcome.labels if math.isinf(parse_outcome(label))}:
            notes.append(f"{source.name}: read as ungraded: {format_names(sorted(unknown))}.")
            outcome = outcome.rename_labels(lambda label: "" if label in unknown else label)
            source = source.replace_column("outcome", outcome)
    if skill_keys := _list_parts(source, "skill"):
        header = source.headers[skill_keys[0]]
        notes.append(f"{source.name}: the skills are those of {header}.")
        separator = ", " if normalize_name(header).startswith("kc list") else SKILL_SEPARATOR
        skills = _join_parts(source, "skill", SKILL_SEPARATOR.join)
        skills = skills.rename_labels(lambda label: label.replace(separator, SKILL_SEPARATOR))
        source = source.replace_column("skill", skills, header)
    _check_view_numbers(source)
    for field in ("view", "sample"):
        if _list_parts(source, field):
            source = source.replace_column(field, _join_parts(source, field, "\t".join))
    source = _add_action(source, action)
    source = replace(source, names={k: n for k, n in source.names.items() if not is_part(k)})
    return _split_rollup_rows(source) if "start" in source.columns else source


def _list_parts(source: SourceTable, field: str) -> list[str]:
    return [key for key in source.columns if key.startswith(f"{field}#")]


def _check_view_numbers(source: SourceTable) -> None:
    """Raise ValueError if only some rows lack a Problem View, which would add decisions."""
    table = Table.from_sources(source)
    for key in _list_parts(source, "view"):
        if normalize_name(source.headers[key]) == "problem view":
            is_empty = np.isnan(table.get_numbers(key, "Correct it."))
            table.raise_if_any(is_empty & ~is_empty.all(), key, lambda _: "it is missing.")


def _join_parts(
    source: SourceTable, field: str, join: Callable[[Sequence[str]], str]
) -> CategoricalColumn:
    table = Table.from_sources(source)
    return CategoricalColumn.combine_columns(
        [table.get_text(k) for k in _list_parts(source, field)], join
    )


def _join_conditions(labels: Sequence[str]) -> str:
    return ", ".join(sorted({label for label in labels if not is_missing(label)}))


def _add_action(source: SourceTable, requested: str | None) -> SourceTable:
    """Add the column `action`: the `requested` column or condition type, or the one that varies."""
    if keys := _list_parts(source, "action"):
        action = _join_parts(source, "action", _join_conditions)
        return source.replace_column("action", action, source.headers[keys[0]])
    conditions = _group_conditions(source)
    if requested is not None:
        selected = [
            name for name in conditions if normalize_name(name) == normalize_name(requested)
        ]
        if not selected:
            raise ValueError(
                f"--column action: {source.name} has no column or condition type {requested!r}. "
                + suggest_name(requested, conditions or source.headers.values())
            )
    else:
        selected = [name for name, c in conditions.items() if len(set(c.labels) - {""}) > 1]
        selected = selected or list(conditions)
    if len(selected) > 1:
        raise ValueError(
            f"{source.name} has several types of condition: {format_names(selected)}. "
            f'Name the tutor\'s decision, as in --column action="{selected[-1]}".'
        )
    if not selected:
        return source
    return source.replace_column("action", conditions[selected[0]], requested or selected[0])


def _group_conditions(source: SourceTable) -> dict[str, CategoricalColumn]:
    """Return each row's condition by condition type. A type can be in any pair of columns."""
    table = Table.from_sources(source)
    parts_by_type: dict[str, list[CategoricalColumn]] = {}
    type_keys = chain(_list_parts(source, "condition type"), repeat("condition type"))
    for key, type_key in zip(_list_parts(source, "condition"), type_keys, strict=False):
        names, types = table.get_text(key), table.get_text(type_key)
        for code, label in enumerate(types.labels):
            codes = np.where(types.codes == code, names.codes, len(names.labels))
            part = CategoricalColumn([*names.labels, ""], codes)
            parts_by_type.setdefault("Condition" if is_missing(label) else label, []).append(part)
    conditions = {
        name: CategoricalColumn.combine_columns(parts, _join_conditions)
        for name, parts in parts_by_type.items()
    }
    return {name: column for name, column in conditions.items() if any(column.labels)}


def _derive_problem_outcome(source: SourceTable) -> SourceTable:
    """Add the fraction of a problem's steps that were correct at the first attempt."""
    table = Table.from_sources(source)
    first_tries, steps = table.get_numbers("first_tries"), table.get_numbers("steps")
    steps = np.where(np.isnan(steps), first_tries + table.get_numbers("errors"), steps)
    table.raise_if_any(
        (first_tries < 0) | (first_tries > steps),
        "first_tries",
        lambda row: f"{first_tries[row]:g} is not from 0 to the problem's {steps[row]:g} steps.",
    )
    source = source.replace_column("outcome", first_tries / np.maximum(steps, 1))
    return source.replace_column("steps", steps)


def _split_rollup_rows(source: SourceTable) -> SourceTable:
    """Split each row into its start, with the action, and its end, with the measurements.

    So the hints of a step or problem that overlaps a later decision do not leak into it.
    """
    table = Table.from_sources(source)
    start, end = table.get_numbers("start"), table.get_numbers("time")
    times = np.column_stack([np.fmin(start, end), np.fmax(start, end)]).ravel()
    doubled = source.subset(np.arange(len(table)).repeat(2)).replace_column("time", times)
    is_start = np.arange(len(times)) % 2 == 0
    for name in filter(doubled.columns.__contains__, MEASUREMENTS):
        column = doubled.columns[name]
        if isinstance(column, CategoricalColumn):
            codes = np.where(is_start, len(column.labels), column.codes)
            column = CategoricalColumn([*column.labels, ""], codes).rename_labels(str)
        else:
            column = np.where(is_start, np.nan, column)
        doubled = doubled.replace_column(name, column)
    return doubled
