"""Migration of a store from format 1, whose episodes have no term and outcomes no revision."""

import sqlalchemy as sql

from planner_plugin.serving.storage import schema

MIGRATED_TABLES = (schema.assignments, schema.steps, schema.outcomes)
# Format 1 named a semester after the plan's hash unless the user named it.
TERM_SQL = (
    """CASE WHEN a.semester = 'plan-' || substr(a."plan", 1, 8) THEN '' ELSE a.semester END"""
)
NEW_COLUMN_SQL = {"term": TERM_SQL, "revision": "0"}
NULLABLE_NEW_COLUMNS = ("cluster", "action_mask")


def migrate_from_version_1(connection: sql.Connection) -> None:
    """Rebuild the tables whose primary key changes, in the caller's transaction.

    Both databases roll DDL back, so an interrupted migration leaves format 1 intact.
    """
    for table in MIGRATED_TABLES:
        connection.exec_driver_sql(f"ALTER TABLE {table.name} RENAME TO {table.name}_v1")
    schema.metadata.create_all(connection)
    for table in MIGRATED_TABLES:
        names = [column.name for column in table.c if column.name not in NULLABLE_NEW_COLUMNS]
        targets = ", ".join(f'"{name}"' for name in names)
        sources = ", ".join(NEW_COLUMN_SQL.get(name, f't."{name}"') for name in names)
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({targets}) SELECT {sources} FROM {table.name}_v1 AS t "
            f"JOIN {schema.assignments.name}_v1 AS a USING (student, course)"
        )
    for table in reversed(MIGRATED_TABLES):
        connection.exec_driver_sql(f"DROP TABLE {table.name}_v1")
    connection.execute(schema.versions.update().values(version=2))
