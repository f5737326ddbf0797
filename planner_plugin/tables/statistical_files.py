"""Reader for SPSS and Stata files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planner_plugin.tables.headers import ColumnSchema

SPSS_DURATION_FORMATS = ("TIME", "DTIME", "MTIME")


def read_statistical_columns(path: Path, column_schema: ColumnSchema) -> dict[str, NDArray]:
    """Read a .sav or .dta file. Values that it declares missing are missing.

    Args:
        path: The file.
        column_schema: Its text columns, such as `action`, are read as their value labels.
            `student` keeps its codes, because labels need not be unique.

    Returns:
        (rows,) values by variable name, with SPSS durations in seconds.
    """
    import pyreadstat

    read = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        columns, metadata = read(str(path), output_format="dict")
        formats = metadata.original_variable_types
        if durations := [
            n for n in columns if (formats[n] or "").startswith(SPSS_DURATION_FORMATS)
        ]:
            # The default conversion, to a time of day, wraps at 24 hours.
            columns |= read(
                str(path), output_format="dict", usecols=durations, disable_datetime_conversion=True
            )[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(
            f"{path.name} is not a readable SPSS or Stata file ({error}). Save it again."
        ) from None
    arrays = {}
    headers = list(columns)
    roles, column_types = column_schema.resolve_names(headers), column_schema.get_types(headers)
    for name, role, column_type in zip(headers, roles, column_types, strict=True):
        uses_labels = column_type == "text" and role != "student"
        labels = metadata.variable_value_labels.get(name, {}) if uses_labels else {}
        values = [labels.get(value, value) for value in columns[name]]
        is_numeric = all(isinstance(value, int | float | None) for value in values)
        arrays[name] = np.array(values, dtype=float if is_numeric else object)
    return arrays
