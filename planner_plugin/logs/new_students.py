"""Reading the initial observations of new students."""

from collections.abc import Mapping, Sequence

from numpy.typing import NDArray

from planner_plugin.data.encoding import Categories, map_features_to_columns
from planner_plugin.logs.columns.episodes import read_student_ids
from planner_plugin.logs.columns.features import read_observations
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.readers import Source
from planner_plugin.tables.sources import check_mapped_columns, read_table
from planner_plugin.text.names import format_names, suggest_name


def read_students(
    source: Source,
    features: Sequence[str],
    categories: Categories,
    *,
    columns: Mapping[str, str] | None = None,
) -> tuple[NDArray, NDArray]:
    """Read a table with one row for each student: `student`, and the features by name.

    Args:
        source: A file or a data frame.
        features: The plan's feature names.
        categories: The categories of each of the plan's categorical columns.
        columns: Headers by the name to read them under.

    Returns:
        (students,) ids in table order, and (students, features) float32 initial observations.
        Missing values and unknown categories are NaN.

    Raises:
        ValueError: If a required column is absent or a student id is duplicated.
    """
    schema = ColumnSchema(("student",), columns or {}, ("student", *categories))
    table = read_table(source, schema, [])
    check_mapped_columns(schema, [table])
    column_by_feature = map_features_to_columns(list(categories), categories)
    required = dict.fromkeys(column_by_feature.get(feature, feature) for feature in features)
    if missing := [name for name in required if name not in table]:
        raise ValueError(
            f"{table.title} has no column {format_names(missing)}, which the plan needs. "
            f"{suggest_name(missing[0], table.names.values())} "
            'Add it, or name it with --column NAME="HEADER".'
        )
    ids = read_student_ids(table)
    row_by_id: dict[str, int] = {}
    for row in range(len(table)):
        if row_by_id.setdefault(ids[row], row) != row:
            first_location = table.format_location(row_by_id[ids[row]])
            raise ValueError(
                f"{table.format_location(row)}: student {ids[row]!r} is also in {first_location}. "
                "Keep one row for each student: the initial observation."
            )
    return ids.map_labels(str, object), read_observations(table, features, categories)
