"""The columns of an export, built from a batch of stored episodes."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import AVAILABILITY_PREFIX, MAX_MAGNITUDE, PROPENSITY_PREFIX
from planner_plugin.events import SPECIFICATION_COLUMN
from planner_plugin.plan import Plan
from planner_plugin.serving.export.batches import Batch
from planner_plugin.serving.export.writer import Columns
from planner_plugin.serving.observations import list_verbatim_columns
from planner_plugin.tables.text_column import CategoricalColumn, format_cell
from planner_plugin.text.names import encode_labels

MAX_TEXT_LENGTH = 1000  # Truncates unseen text values, which could make the log unreadable.


@dataclass(frozen=True)
class ExportSchema:
    """What a store contains, which determines the columns of its export.

    Attributes:
        plans: The plans that have students, by SHA-256.
        has_clusters: Whether any assignment has a cluster.
        has_probabilities: Whether any step has the probability of every action.
        has_action_masks: Whether any step had an unavailable action.
        has_overrides: Whether a teacher replaced any action.
        has_step_rewards: Whether any step has a reward.
    """

    plans: dict[str, Plan]
    has_clusters: bool
    has_probabilities: bool
    has_action_masks: bool
    has_overrides: bool
    has_step_rewards: bool

    @property
    def actions(self) -> list[str]:
        """The actions of all plans."""
        return list(dict.fromkeys(a for plan in self.plans.values() for a in plan.actions))

    @property
    def unused_step_fields(self) -> list[str]:
        """The columns of `select_steps` that are empty in every row."""
        is_used = {
            "verbatim": any(map(list_verbatim_columns, self.plans.values())),
            "probabilities": self.has_probabilities,
            "action_mask": self.has_action_masks,
            "applied_action": self.has_overrides,
            "reward": self.has_step_rewards,
        }
        return [name for name in is_used if not is_used[name]]


def build_columns(batch: Batch, schema: ExportSchema) -> Columns:
    """Return all columns of the export, by header."""
    records = build_record_columns(batch, schema)
    states = {
        name: encode_text(values) if values.dtype == object else values
        for name, values in build_state_columns(batch, schema).items()
    }
    # Record columns come first, and take precedence over a feature named `step` or `semester`.
    return records | states | records


def encode_text(values: NDArray, indices: NDArray | slice = slice(None)) -> CategoricalColumn:
    """Dictionary-encode `values[indices]` as text, with "" for None."""
    labels, codes = encode_labels(values.tolist())
    return CategoricalColumn(["" if each is None else str(each) for each in labels], codes[indices])


def build_record_columns(batch: Batch, schema: ExportSchema) -> Columns:
    """Return the role columns, followed by the export metadata columns."""
    episodes, indices, actions = (
        batch.episodes,
        batch.episode_indices,
        batch.get_step_field("action"),
    )
    outcomes = np.full(len(indices), np.nan)
    outcomes[batch.last_rows] = batch.outcomes
    step_rewards = batch.get_step_field("reward", np.nan).astype(float)
    columns: Columns = {
        "student": encode_text(episodes["student"], indices),
        "step": encode_text(batch.get_step_field("step")),
        "action": encode_text(actions),
        "propensity": batch.get_step_field("propensity").astype(float),
        "reward": np.where(
            np.isnan(outcomes), step_rewards, outcomes + np.nan_to_num(step_rewards)
        ),
        "policy": encode_text(episodes["policy"], indices),
        "policy_propensity": episodes["propensity"].astype(float)[indices],
        **{
            name: encode_text(episodes[name], indices)
            for name in ("semester", "course", "plan", "subgroup", "reason")
        },
        "applied_policy": encode_text(batch.applied_policies),
        "explored": episodes["explored"].astype(int)[indices],
        "recorded_at": encode_text(batch.get_row_field("recorded_at")),
    }
    if schema.has_clusters:
        columns["cluster"] = encode_text(episodes["cluster"], indices)
    if schema.has_overrides:
        overrides = batch.get_step_field("applied_action")
        columns["applied_action"] = encode_text(
            np.where(overrides.astype(bool), overrides, actions)
        )
    if schema.has_step_rewards:  # Otherwise a last step's reward would pass for the outcome.
        is_truncated = np.zeros(len(indices), int)
        is_truncated[batch.last_rows] = np.isnan(batch.outcomes)
        columns["truncated"] = is_truncated
    return columns


def build_state_columns(batch: Batch, schema: ExportSchema) -> dict[str, NDArray]:
    """Build the per-action and feature columns, missing where a row's plan lacks the column."""
    columns: dict[str, NDArray] = {}
    observations, verbatim = batch.get_row_field("observation"), batch.get_row_field("verbatim")
    for sha256, plan in schema.plans.items():
        is_plan = (batch.episodes["plan"] == sha256)[batch.episode_indices]
        plan_columns: dict[str, NDArray] = {}
        if schema.has_probabilities:
            texts = batch.get_step_field("probabilities")[is_plan]
            plan_columns |= build_action_columns(PROPENSITY_PREFIX, texts, np.nan, plan, schema)
        if schema.has_action_masks:
            texts = batch.get_step_field("action_mask")[is_plan]
            plan_columns |= build_action_columns(AVAILABILITY_PREFIX, texts, 1, plan, schema)
        plan_columns |= build_feature_columns(observations[is_plan], verbatim[is_plan], plan)
        if plan.feature_specification:  # So that a refit can read events too.
            is_first = np.isin(np.flatnonzero(is_plan), batch.first_rows)
            plan_columns[SPECIFICATION_COLUMN] = np.where(
                is_first, np.array(plan.feature_specification, object), np.array(None)
            )
        if len(schema.plans) == 1:
            return plan_columns
        for name, values in plan_columns.items():
            if name not in columns:
                missing_value = None if values.dtype == object else np.nan
                columns[name] = np.full(len(is_plan), missing_value, values.dtype)
            elif (values.dtype == object) != (columns[name].dtype == object):
                columns[name], values = convert_to_text(columns[name]), convert_to_text(values)
            columns[name][is_plan] = values
    return columns


def convert_to_text(values: NDArray) -> NDArray:
    """Format the cells of a column that is numeric in one plan and text in another."""
    return np.array([format_cell(value) for value in values], object)


def build_action_columns(
    prefix: str, json_lists: NDArray, default: float, plan: Plan, schema: ExportSchema
) -> dict[str, NDArray]:
    """Build one column for each action of any plan. An action that `plan` lacks has the value 0.

    Args:
        prefix: Precedes the action in each header.
        json_lists: (rows,) JSON arrays in the order of `plan.actions`, or None.
        default: The value of each of the plan's actions in a row with None.
        plan: The plan of these rows.
        schema: Supplies the actions of all plans.
    """
    texts, codes = encode_labels(json_lists.tolist())
    distinct_rows = [json.loads(text) if text else [default] * len(plan.actions) for text in texts]
    values = np.array(distinct_rows, float).reshape(-1, len(plan.actions))[codes]
    column_by_action = dict(zip(plan.actions, values.T, strict=True))
    return {
        prefix + action: column_by_action.get(action, 0 * values[:, 0]) for action in schema.actions
    }


def build_feature_columns(
    observations: NDArray, verbatim: NDArray, plan: Plan
) -> dict[str, NDArray]:
    """Decode (rows,) stored fields, merging each one-hot group into one text column."""
    states = np.frombuffer(b"".join(observations), "<f4").reshape(-1, len(plan.features))
    states = states.T.copy()  # (features, rows), so that each column is contiguous.
    # `read_logs` rejects the whole file if one value exceeds MAX_MAGNITUDE.
    states[abs(states) >= MAX_MAGNITUDE] = np.nan
    columns = dict(zip(plan.features, states, strict=True))
    names = list_verbatim_columns(plan)
    raw_values = list(map(json.loads, verbatim)) if names else []
    for name in names:
        column = np.array([row.get(name, "")[:MAX_TEXT_LENGTH] for row in raw_values], object)
        for value in plan.categories.get(name, ()):
            if (indicator := columns.pop(f"{name}={value}", None)) is not None:
                column[indicator == 1] = value
        columns[name] = column
    return columns
