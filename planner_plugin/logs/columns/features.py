"""Parsing of feature columns: numeric columns unchanged, categorical columns one-hot encoded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.encoding import Categories
from planner_plugin.stats.disclosure import MIN_CELL_SIZE
from planner_plugin.tables import limits
from planner_plugin.tables.table import Table
from planner_plugin.tables.text_column import CategoricalColumn
from planner_plugin.text.names import make_natural_sort_key, normalize_name
from planner_plugin.text.numbers import is_missing, parse_number

MAX_CATEGORY_COUNT = 200  # Of a column that --features lists.
FEATURE_BLOCK_SIZE = 16  # Writing whole cache lines of float32 is 4 times faster.
INVALID_NUMBER_HINT = "Correct it, leave the cell empty, or exclude the column with --ignore."


@dataclass(frozen=True)
class ColumnTypeSettings:
    """Thresholds of type inference for text columns.

    Attributes:
        max_category_count: Distinct values of a categorical column that --features does not list.
        max_non_numeric_ratio: Non-numeric cells per numeric cell up to which a column of a few
            distinct integers is a malformed numeric column.
        max_single_student_fraction: Fraction of the categories that may each occur for only one
            student. It is below 1 because students can share a name.
    """

    max_category_count: int = 30
    max_non_numeric_ratio: float = 0.02
    max_single_student_fraction: float = 2 / 3


SETTINGS = ColumnTypeSettings()


def classify_columns(
    table: Table, names: Sequence[str], is_explicit: bool
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Classify candidate feature columns as numeric, categorical or unusable.

    Args:
        table: The log table.
        names: Column names.
        is_explicit: Whether the user listed `names`, in which case none is excluded.

    Returns:
        The categories of each categorical column, and the exclusion reason of each unusable one.
    """
    categories, excluded = {}, {}
    for name in names:
        if not table.is_text(name):
            if not is_explicit and all(
                np.isnan(np.asarray(part)).all() for part in table.get_source_columns(name)
            ):
                excluded[name] = "it is empty"
            continue
        column = table.get_text(name).unify_labels()
        if _is_malformed_numeric(column):
            continue
        values = sorted(
            (label for label in column.labels if not is_missing(label)), key=make_natural_sort_key
        )
        if is_explicit:
            limits.check_limit(f"--features {name}", len(values), MAX_CATEGORY_COUNT, "text values")
        elif len(values) > SETTINGS.max_category_count:
            excluded[name] = f"it is text with more than {SETTINGS.max_category_count} values"
            continue
        ids = table.get_text("student")
        counts = dict(zip(column.labels, _count_students(column, ids), strict=True))
        # A plan stores the categories, so a value of a few students would disclose theirs.
        min_count = MIN_CELL_SIZE if len(ids.labels) >= MIN_CELL_SIZE else 1
        shared = tuple(value for value in values if counts[value] >= min_count)
        is_specific = sum(counts[value] == 1 for value in values) > (
            SETTINGS.max_single_student_fraction * len(values)
        )
        if is_explicit:
            categories[name] = shared
        elif len(values) < 2:
            excluded[name] = "it is text with a single value"
        elif len(shared) < 2 or (is_specific and len(ids.labels) > 2):
            excluded[name] = "it is text that students hardly share, as a name is"
        else:
            categories[name] = shared
    return categories, excluded


def read_observations(table: Table, features: Sequence[str], categories: Categories) -> NDArray:
    """Build the observation matrix.

    Args:
        table: The table to read.
        features: Feature names: a numeric column's name, or `column=value`.
        categories: The categories of each categorical column.

    Returns:
        (rows, features) float32 values. Missing values and unknown categories are NaN.
    """
    limits.check_limit(
        table.title, len(table) * len(features), limits.MAX_CELL_COUNT, "feature values"
    )
    indicators = {
        f"{name}={value}": (codes, i)
        for name, values in categories.items()
        for codes in [_encode_categories(table.get_text(name), values)]
        for i, value in enumerate(values)
    }

    def read_feature(feature: str) -> NDArray:
        if feature not in indicators:
            return table.get_numbers(feature, INVALID_NUMBER_HINT, np.float32)
        codes, category_index = indicators[feature]
        return np.where(codes < 0, np.nan, codes == category_index)

    observations = np.empty((len(table), len(features)), dtype=np.float32)
    for start in range(0, len(features), FEATURE_BLOCK_SIZE):
        columns = slice(start, start + FEATURE_BLOCK_SIZE)
        block = [read_feature(feature) for feature in features[columns]]
        observations[:, columns] = np.array(block, dtype=np.float32).T
    return observations


def _is_malformed_numeric(column: CategoricalColumn) -> bool:
    """Test whether `column` is numeric with invalid cells, not categories such as K, 1, 2, 3."""
    values = [parse_number(label, ".") for label in column.labels]
    counts = np.bincount(column.codes, minlength=len(values))
    numbers = [value for value in values if value is not None and not np.isnan(value)]
    text_count = counts[[value is None for value in values]].sum()
    numeric_count = counts[[value is not None and not np.isnan(value) for value in values]].sum()
    has_fractions = not all(value.is_integer() for value in numbers)
    is_continuous = has_fractions or len(numbers) > SETTINGS.max_category_count
    has_digits = all(any(map(str.isdigit, label)) or is_missing(label) for label in column.labels)
    if numeric_count and has_digits and is_continuous:  # Such as 0.3 with (0.2) or 0.4 s.
        return True
    max_text_count = max(1, SETTINGS.max_non_numeric_ratio * numeric_count)
    return numeric_count > text_count and (is_continuous or text_count <= max_text_count)


def _count_students(column: CategoricalColumn, ids: CategoricalColumn) -> NDArray:
    """Return (labels,), the number of students who have each label of `column`."""
    pairs = np.unique(column.codes.astype(np.int64) * len(ids.labels) + ids.codes)
    return np.bincount(pairs // len(ids.labels), minlength=len(column.labels))


def _encode_categories(column: CategoricalColumn, categories: Sequence[str]) -> NDArray:
    """Return the (rows,) index of each row's label in `categories`, or -1 if it is absent."""
    index_by_key = {normalize_name(category): i for i, category in enumerate(categories)}
    return column.map_labels(lambda label: index_by_key.get(normalize_name(label), -1))
