"""The columns of an event table."""

from collections.abc import Sequence
from dataclasses import dataclass

from planner_plugin.data.schema import AVAILABILITY_PREFIX, PROPENSITY_PREFIX, canonicalize_header
from planner_plugin.events.fields import EVENT_FIELDS, TEXT_FIELDS
from planner_plugin.preparation import datashop
from planner_plugin.tables.headers import ColumnSchema, ColumnType
from planner_plugin.text.names import normalize_name, suggest_name

# Log columns that are copied from the events, by what they describe.
STUDENT_COLUMNS = (
    *("pretest", "posttest", "semester", "cluster"),
    *("sample_weight", "policy", "policy_propensity"),
)
DECISION_COLUMNS = ("propensity", "reward", "truncated")
DECISION_PREFIXES = (PROPENSITY_PREFIX, AVAILABILITY_PREFIX)
TEXT_COLUMNS = ("student", *TEXT_FIELDS, "semester", "cluster", "policy")


@dataclass(frozen=True)
class EventSchema(ColumnSchema):
    """Selects the columns of an event table or a DataShop export, and skips all others.

    Attributes:
        kept_columns: Further columns with one value per student.
    """

    required: Sequence[str] = ("student", "time", "problem")
    text_columns: Sequence[str] = TEXT_COLUMNS
    kept_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in self.mapped:
            if not self.is_known(name):
                raise ValueError(
                    f"--column {name}=...: events have no field {name!r}. "
                    + suggest_name(name, self.known_names)
                )

    @property
    def known_names(self) -> list[str]:
        """The normalized names of the columns that are read, except those with a prefix."""
        names = (*EVENT_FIELDS, *STUDENT_COLUMNS, *DECISION_COLUMNS, *self.kept_columns)
        return list(map(normalize_name, names))

    def is_known(self, name: str) -> bool:
        """Return whether a column called `name` is read."""
        key = normalize_name(canonicalize_header(name))
        return key in self.known_names or key.startswith(DECISION_PREFIXES)

    def resolve_names(self, headers: Sequence[str]) -> list[str]:
        """Map headers to column names, with "" for a column that is skipped."""
        names = [
            normalize_name(name) if normalize_name(name) in EVENT_FIELDS else name
            for name in super().resolve_names(headers)
        ]
        names = [name if self.is_known(name) else "" for name in names]
        if datashop.is_export(headers):
            return datashop.resolve_names(headers, names, self.mapped)
        return names

    def get_types(self, headers: Sequence[str]) -> list[ColumnType]:
        """Return how to read the column under each of `headers`."""
        return [
            ("text" if name in self.text_columns or datashop.is_part(name) else "auto")
            if name
            else "skip"
            for name in self.resolve_names(headers)
        ]

    def has_literal_quotes(self, headers: Sequence[str]) -> bool:
        """Return whether `headers` are those of DataShop, which does not quote cells."""
        return datashop.is_export(headers)
