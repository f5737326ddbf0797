"""The study design: how treatments were assigned, and which columns say so."""

from dataclasses import dataclass
from typing import Literal

AssignmentLevel = Literal["decision", "student", "cluster"]


@dataclass(frozen=True)
class StudyDesign:
    """The design that the reader inferred. `Logs` holds the corresponding per-student arrays.

    Attributes:
        level: The unit that received one draw of the treatment.
        cluster_column: The column whose groups are the independent units. It is `student` if the
            only dependence is that students return, and None if episodes are independent.
        strata: Categorical columns within whose levels the propensities were estimated.
        time_columns: Dates or serial numbers within whose intervals they were estimated.
        post_treatment_columns: Columns that differ by their own row's randomized treatment.
        dropout_outcome: The return given to students who left. None if they are censored.
    """

    level: AssignmentLevel = "decision"
    cluster_column: str | None = None
    strata: tuple[str, ...] = ()
    time_columns: tuple[str, ...] = ()
    post_treatment_columns: tuple[str, ...] = ()
    dropout_outcome: float | None = None
