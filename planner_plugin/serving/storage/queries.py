"""Queries that join the records of each episode, for monitoring and for export."""

from collections.abc import Collection

import sqlalchemy as sql

from planner_plugin.serving.storage.schema import (
    EPISODE_KEY,
    assignments,
    outcomes,
    overrides,
    step_rewards,
    steps,
)
from planner_plugin.serving.storage.store import match_episode


def join_latest_outcomes() -> sql.Join:
    """Left-join each assignment to the highest revision of its outcome."""
    revisions = outcomes.alias("revisions")
    latest_revision = (
        sql.select(sql.func.max(revisions.c.revision))
        .where(match_episode(revisions, assignments))
        .correlate(assignments)
        .scalar_subquery()
    )
    return assignments.outerjoin(
        outcomes, match_episode(outcomes, assignments) & (outcomes.c.revision == latest_revision)
    )


def select_episode_summaries(term: str, inactivity_cutoff: str) -> sql.Select:
    """Select one row for each episode of `term`.

    Args:
        term: The term.
        inactivity_cutoff: A timestamp. An episode with no outcome and no later record is a dropout.

    Returns:
        Assignment columns, `episode_return` (NULL without an outcome), and `is_dropout` (NULL for
        an episode that started after the cutoff, and so could not yet be a dropout).
    """
    reward_sum = (
        sql.select(sql.func.coalesce(sql.func.sum(step_rewards.c.reward), 0))
        .where(match_episode(step_rewards, assignments))
        .scalar_subquery()
    )
    is_active = sql.exists().where(
        match_episode(steps, assignments), steps.c.recorded_at > inactivity_cutoff
    )
    is_dropout = sql.case(
        (assignments.c.recorded_at > inactivity_cutoff, sql.null()),
        (outcomes.c.reward.is_not(None), 0),
        (is_active, 0),
        else_=1,
    )
    return (
        sql.select(
            *assignments.c["plan", "subgroup", "policy", "propensity", "cluster", "recorded_at"],
            (outcomes.c.reward + reward_sum).label("episode_return"),
            is_dropout.label("is_dropout"),
        )
        .select_from(join_latest_outcomes())
        .where(assignments.c.term == term)
    )


def select_episodes() -> sql.Select:
    """Select every assignment with its outcome and step count, ordered by episode."""
    step_count = (
        sql.select(sql.func.count()).where(match_episode(steps, assignments)).scalar_subquery()
    )
    return (
        sql.select(
            assignments,
            outcomes.c.reward.label("outcome"),
            outcomes.c.applied_policy.label("outcome_policy"),
            step_count.label("step_count"),
        )
        .select_from(join_latest_outcomes())
        .order_by(*assignments.primary_key)
    )


def select_steps(excluded_names: Collection[str]) -> sql.Select:
    """Select every step with its override and reward, ordered by episode and step.

    JSON columns are selected as text, since few of their values are distinct.

    Args:
        excluded_names: Result columns to omit. Fetching a NULL is as slow as fetching a value.
    """
    joined: sql.FromClause = steps
    for table in (overrides, step_rewards):
        joined = joined.outerjoin(
            table, match_episode(table, steps) & (table.c.step == steps.c.step)
        )
    columns = (
        *steps.c["step", "action", "propensity", "applied_policy", "recorded_at"],
        *steps.c["observation", "verbatim"],
        sql.cast(steps.c.probabilities, sql.Text).label("probabilities"),
        sql.cast(steps.c.action_mask, sql.Text).label("action_mask"),
        overrides.c.action.label("applied_action"),
        step_rewards.c.reward,
    )
    return (
        sql.select(*(column for column in columns if column.name not in excluded_names))
        .select_from(joined)
        .order_by(*steps.c[(*EPISODE_KEY, "step")])
    )
