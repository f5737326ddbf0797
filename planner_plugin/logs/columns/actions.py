"""Parsing of the `action` column and of per-action probability columns."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import PROPENSITY_PREFIX
from planner_plugin.tables import limits
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import format_cell
from planner_plugin.text.names import (
    format_names,
    make_natural_sort_key,
    normalize_name,
    suggest_name,
)
from planner_plugin.text.numbers import NUMERIC_MISSING_MARKERS, is_missing, parse_number


def read_actions(
    table: Table, declared_actions: Sequence[str] | None
) -> tuple[tuple[str, ...], NDArray, bool]:
    """Read the `action` column.

    Args:
        table: The log table.
        declared_actions: The `actions` option. None infers the actions from `table`.

    Returns:
        The action names, the (rows,) action indices, and whether the order of the names is known.

    Raises:
        ValueError: If an action is missing or undeclared, or there are too many actions.
    """
    column = table.get_text("action")
    declared_keys = {_normalize_action(action) for action in declared_actions or ()}
    table.raise_if_any(
        column.map_labels(
            lambda label: is_missing(label) and _normalize_action(label) not in declared_keys
        ),
        "action",
        lambda _: "the action is missing. Fill it in, or delete the row if it is not a decision.",
    )
    if (
        len(column.labels) > 10 * limits.MAX_ACTION_COUNT
        or len(column.unify_labels(_normalize_action).labels) > limits.MAX_ACTION_COUNT
    ):
        raise ValueError(
            f"{table.title} has {len(column.labels):,} distinct actions, above the limit of "
            f'{limits.MAX_ACTION_COUNT}. Select the action column with --column action="HEADER".'
        )
    column = column.unify_labels(_normalize_action)
    is_numeric = all(_parse_numeric_action(label) is not None for label in column.labels)
    if declared_actions is None:
        actions = _infer_actions(table, column.labels, is_numeric)
    else:
        actions = list(declared_actions)
        if len(declared_keys) < len(actions) or "" in declared_keys:
            raise ValueError(f"--actions {','.join(actions)} has an empty or duplicate name.")
    index_by_key = {_normalize_action(action): i for i, action in enumerate(actions)}
    logged_keys = {_normalize_action(label) for label in column.labels}
    if is_numeric and "0" in logged_keys and not logged_keys & index_by_key.keys():
        index_by_key = {str(i): i for i in range(len(actions))}  # Labels index into --actions.
    action_indices = column.map_labels(lambda label: index_by_key.get(_normalize_action(label), -1))
    table.raise_if_any(
        action_indices < 0,
        "action",
        lambda row: (
            f"{column[row]!r} is not among --actions {format_names(actions)}. List every action."
        ),
    )
    return tuple(actions), action_indices, is_numeric or declared_actions is not None


def read_policy_probabilities(
    table: Table, actions: Sequence[str], declared_prefixes: Collection[str]
) -> dict[str, NDArray]:
    """Read every group of `<prefix><action>` columns that has a column for each action.

    Args:
        table: The log table.
        actions: Action names.
        declared_prefixes: Prefixes whose columns must be probabilities, as must `propensity_`.
            Any other group is included only if its rows are distributions.

    Returns:
        (rows, actions) probabilities by prefix. Empty rows are NaN.
    """
    if any(PROPENSITY_PREFIX + action in table for action in actions):
        declared_prefixes = [*declared_prefixes, PROPENSITY_PREFIX]
    probabilities = {p: _read_declared_probabilities(table, p, actions) for p in declared_prefixes}
    suffix = normalize_name(actions[0])
    declared_keys = {normalize_name(prefix) for prefix in probabilities}
    for key, name in table.names.items():
        prefix = name[: -len(actions[0])]
        names = [prefix + action for action in actions]
        if (
            len(actions) == 1
            or not key.endswith(suffix)
            or not prefix
            or normalize_name(prefix) in declared_keys
        ):
            continue
        if all(column in table and not table.is_text(column) for column in names):
            values = np.column_stack([table.get_numbers(column) for column in names])
            if not _find_invalid_distributions(values).any() and not np.isnan(values).all():
                probabilities[prefix] = values
    return probabilities


def compute_rounding_tolerance(term_count: int) -> float:
    """Return the allowed error in a sum of `term_count` probabilities rounded to two decimals."""
    return min(0.005 * term_count, 0.03) + 1e-6


def _parse_numeric_action(label: str) -> float | None:
    """Return the numeric value of `label`, or None if it is not a number."""
    has_digit = any(character.isdigit() for character in label)
    return (
        parse_number(label) if has_digit and label.lower() not in NUMERIC_MISSING_MARKERS else None
    )


def _normalize_action(label: str) -> str:
    """Return the comparison key of `label`, so that `we ` equals WE and 1.0 equals 1."""
    value = _parse_numeric_action(label)
    return normalize_name(label) if value is None else format_cell(value)


def _infer_actions(table: Table, labels: Sequence[str], is_numeric: bool) -> list[str]:
    """Return the sorted actions that were logged or have a `propensity_` column."""
    names = {
        _normalize_action(label): _normalize_action(label) if is_numeric else label
        for label in labels
    }
    header_actions = [
        name[len(PROPENSITY_PREFIX) :]
        for key, name in table.names.items()
        if key.startswith(PROPENSITY_PREFIX)
    ]
    if names.keys() <= {_normalize_action(action) for action in header_actions}:
        names = {_normalize_action(action): action for action in header_actions} | names
    if all(_parse_numeric_action(name) is not None for name in names.values()):
        return sorted(names.values(), key=lambda name: float(_normalize_action(name)))
    return sorted(names.values(), key=lambda name: make_natural_sort_key(normalize_name(name)))


def _read_declared_probabilities(table: Table, prefix: str, actions: Sequence[str]) -> NDArray:
    """Read and validate the (rows, actions) probabilities in the columns with `prefix`."""
    names = [prefix + action for action in actions]
    for name in names:
        if name not in table:
            raise ValueError(
                f"{table.title} has no column {name!r}, and {prefix}<action> needs one for each "
                f"action. {suggest_name(name, table.names.values())}"
            )
    values = np.column_stack([table.get_numbers(name) for name in names])
    table.raise_if_any(
        _find_invalid_distributions(values),
        f"{prefix}<action>",
        lambda row: (
            f"{format_names(f'{value:g}' for value in values[row])} are not probabilities of "
            f"{format_names(actions)}. Use values in [0, 1] that add up to 1."
        ),
    )
    return values


def _find_invalid_distributions(values: NDArray) -> NDArray:
    """Return a mask of the rows that are neither empty nor a distribution, up to rounding."""
    tolerance = compute_rounding_tolerance(values.shape[1])
    is_valid = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= tolerance)
    return ~is_valid & ~np.isnan(values).all(axis=1)
