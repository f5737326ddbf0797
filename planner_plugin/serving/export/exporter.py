"""Streaming of the store's episodes into a log, in batches of bounded size."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sql

from planner_plugin.plan import Plan
from planner_plugin.serving.export.batches import read_batches
from planner_plugin.serving.export.columns import ExportSchema, build_columns
from planner_plugin.serving.export.writer import Columns, write_batches
from planner_plugin.serving.storage import schema
from planner_plugin.serving.storage.store import Store

BATCH_CELL_COUNT = 3_000_000  # Rows times columns. It bounds peak memory.
METADATA_CELL_COUNT = 80  # The memory of a row's text fields, in numeric cells.


@dataclass(frozen=True)
class ExportSummary:
    """Counts of exported records, and the keys of `export --json`.

    Attributes:
        students: Episodes. A student counts once per course and semester.
        decisions: Recorded steps.
        without_steps: Episodes with no recorded step.
        without_outcome: Episodes with no outcome.
        with_skipped_steps: Episodes whose step numbers are not consecutive from 0 or 1.
        with_another_policy: Episodes in which the applied and assigned policies differ.
        overrides: Steps whose action a teacher replaced.
    """

    students: int
    decisions: int
    without_steps: int
    without_outcome: int
    with_skipped_steps: int
    with_another_policy: int
    overrides: int


def export_logs(store: Store, path: str | Path) -> ExportSummary:
    """Write a consistent snapshot of all records to a log that only its owner can read.

    Args:
        store: The store to read.
        path: The output file, whose suffix selects the format.

    Returns:
        Counts of the exported records.

    Raises:
        ValueError: If `store` has no assignments.
    """
    counts: Counter[str] = Counter()
    with store.database.read_snapshot() as connection:
        export_schema = read_export_schema(store, connection)
        if not export_schema.plans:
            raise ValueError(f"{store.name} holds no students yet, so there is nothing to export.")
        feature_count = sum(len(plan.features) for plan in export_schema.plans.values())
        row_count = BATCH_CELL_COUNT // (feature_count + METADATA_CELL_COUNT)

        def iterate_columns() -> Iterator[Columns]:
            for batch in read_batches(connection, row_count, export_schema.unused_step_fields):
                counts.update(batch.count_records())
                yield build_columns(batch, export_schema)

        write_batches(iterate_columns(), Path(path))
    return ExportSummary(**counts)


def read_export_schema(store: Store, connection: sql.Connection) -> ExportSchema:
    """Find the plans and optional fields in use, so that every batch has the same columns."""

    def has_value(column: sql.Column) -> bool:
        return bool(connection.scalar(sql.select(sql.exists().where(column.is_not(None)))))

    assignments = schema.assignments.c
    hashes = (
        sql.select(assignments.plan)
        .group_by("plan")
        .order_by(sql.func.min(assignments.recorded_at))
    )
    return ExportSchema(
        plans={h: Plan.from_bytes(store.get_plan(h)) for h in connection.scalars(hashes).all()},
        has_clusters=has_value(assignments.cluster),
        has_probabilities=has_value(schema.steps.c.probabilities),
        has_action_masks=has_value(schema.steps.c.action_mask),
        has_overrides=has_value(schema.overrides.c.action),
        has_step_rewards=has_value(schema.step_rewards.c.reward),
    )
