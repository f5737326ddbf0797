"""The tables of store format 2. Each column is named after a field of its record."""

from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from planner_plugin.serving.storage.records import (
    Assignment,
    Entry,
    Outcome,
    Override,
    Step,
    StepReward,
)

SCHEMA_VERSION = 2
EPISODE_KEY = ("student", "course", "term")
metadata = MetaData()


def define_entry_table(name: str, *columns: Any) -> Table:
    """Define table `name` with the `Entry` columns, then `columns`, keyed first by episode."""
    return Table(
        name,
        metadata,
        *(Column(key, Text, primary_key=True) for key in EPISODE_KEY),
        Column("recorded_at", Text, nullable=False),
        *columns,
    )


def define_observation_columns() -> list[Column]:
    """Define the columns of an `ObservationEntry`."""
    return [
        Column("observation", LargeBinary, nullable=False),
        Column("verbatim", Text, nullable=False),
    ]


def define_foreign_key(parent: Table) -> ForeignKeyConstraint:
    """Define a foreign key to the primary key of `parent`, with cascading deletion."""
    columns = list(parent.primary_key)
    return ForeignKeyConstraint([column.name for column in columns], columns, ondelete="CASCADE")


versions = Table("eduplanner_schema", metadata, Column("version", Integer, nullable=False))
plans = Table(
    "eduplanner_plans",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
assignments = define_entry_table(
    "eduplanner_assignments",
    Column("policy", Text, nullable=False),
    Column("propensity", Double, nullable=False),
    Column("explored", Boolean, nullable=False),
    Column("subgroup", Text),
    Column("reason", Text, nullable=False),
    Column("plan", Text, ForeignKey(plans.c.sha256), nullable=False),
    Column("semester", Text, nullable=False),
    Column("cluster", Text),
    *define_observation_columns(),
)
steps = define_entry_table(
    "eduplanner_steps",
    Column("step", Integer, primary_key=True),
    Column("action", Text, nullable=False),
    Column("propensity", Double, nullable=False),
    Column("probabilities", JSON(none_as_null=True)),
    Column("applied_policy", Text, nullable=False),
    Column("action_mask", JSON(none_as_null=True)),
    *define_observation_columns(),
    define_foreign_key(assignments),
)
overrides = define_entry_table(
    "eduplanner_overrides",
    Column("step", Integer, primary_key=True),
    Column("action", Text, nullable=False),
    define_foreign_key(steps),
)
step_rewards = define_entry_table(
    "eduplanner_step_rewards",
    Column("step", Integer, primary_key=True),
    Column("reward", Double, nullable=False),
    define_foreign_key(steps),
)
outcomes = define_entry_table(
    "eduplanner_outcomes",
    Column("revision", Integer, primary_key=True),
    Column("reward", Double, nullable=False),
    Column("applied_policy", Text),
    define_foreign_key(assignments),
)
controls = Table(
    "eduplanner_controls",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("recorded_at", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("is_paused", Boolean, nullable=False),
    Column("reason", Text, nullable=False),
)
# Transient rows: the marker of a running compaction, and the write probe of a health check.
maintenance = Table(
    "eduplanner_maintenance",
    metadata,
    Column("task", Text, nullable=False),
    Column("recorded_at", Text, nullable=False),
    Column("content", LargeBinary),
)

TABLES: dict[type[Entry], Table] = {
    Assignment: assignments,
    Step: steps,
    Override: overrides,
    StepReward: step_rewards,
    Outcome: outcomes,
}
