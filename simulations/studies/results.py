"""Study results: means with standard errors, tables and figures."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t as student_t

from planner_plugin.stats.intervals import UPPER_QUANTILE
from policies.io.atomic import write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Mean:
    """A mean over simulated histories. The field names are keys of results.json.

    Attributes:
        value: The mean, or None if every value is missing.
        error: The standard error, or None with fewer than two values.
        histories: The number of non-missing values.
        digits: The number of decimal places to print.
    """

    value: float | None
    error: float | None
    histories: int
    digits: int = 3

    @classmethod
    def from_values(cls, values: Any) -> Self:
        """Compute a mean and its standard error.

        Args:
            values: One value per history. None and NaN are missing values, and are ignored.

        Returns:
            The mean of the non-missing values.
        """
        samples = np.array(values, float)
        samples = samples[~np.isnan(samples)]
        error = float(samples.std(ddof=1) / np.sqrt(len(samples))) if len(samples) > 1 else None
        return cls(float(samples.mean()) if len(samples) else None, error, len(samples))

    @property
    def verdict(self) -> str:
        """Whether the mean is above 0, according to its 95% Student's t confidence interval."""
        if self.value is None or self.error is None:
            return "cannot tell"
        if abs(self.value) <= student_t.ppf(UPPER_QUANTILE, self.histories - 1) * self.error:
            return "not shown" if self.value or self.error else "no: the same"
        return "yes" if self.value > 0 else "no: the reverse"

    def __str__(self) -> str:
        if self.value is None:
            return "none"
        error = "" if self.error is None else f" ± {self.error:.{self.digits}f}"
        return f"{self.value:z.{self.digits}f}{error}"


@dataclass(frozen=True)
class Table:
    """A table of study results.

    Attributes:
        title: The table's heading.
        headers: The column headers.
        rows: One string or `Mean` per header in each row.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_markdown(self) -> str:
        """Return the title and the table as Markdown, with `|` escaped in cells."""
        rows = [self.headers, ["---"] * len(self.headers), *self.rows]
        cells = ([str(cell).replace("|", r"\|") for cell in row] for row in rows)
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells)


@dataclass(frozen=True)
class Results:
    """The output of a study.

    Attributes:
        heading: The text that precedes the tables.
        settings: The study's parameters, which must be JSON-serializable.
        tables: The tables by their key in results.json.
        figures: The figures by file name.
    """

    heading: str
    settings: Mapping[str, Any]
    tables: Mapping[str, Table]
    figures: Mapping[str, Figure]

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of results.json: the format version, settings and tables."""
        tables = {name: asdict(table) for name, table in self.tables.items()}
        return {"version": FORMAT_VERSION, "settings": self.settings, "tables": tables}

    def write(self, output_directory: Path) -> None:
        """Write results.md, results.json and the figures to `output_directory`, each atomically."""
        sections = [f"{self.heading}\n", *(table.to_markdown() for table in self.tables.values())]
        file_contents = {
            "results.md": "\n".join(sections),
            "results.json": json.dumps(self.to_dict(), indent=2) + "\n",
        }
        for name, text in file_contents.items():
            with write_atomically(output_directory / name) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        for name, figure in self.figures.items():
            with write_atomically(output_directory / name) as temporary_path:
                figure.savefig(temporary_path, dpi=150)
