"""Assignment rules: from an initial observation to a subgroup."""

from typing import Protocol

from numpy.typing import NDArray

from planner_plugin.rules.summary import ColdStart, FeatureSummary


class Rule(Protocol):
    """A partition of students by their initial observation."""

    @property
    def summary(self) -> FeatureSummary:
        """Statistics of the observations that the rule was fitted on."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        """The features that decide the subgroup, in increasing order."""

    def __len__(self) -> int:
        """The number of subgroups."""

    def assign_subgroups(self, initial_observations: NDArray) -> NDArray:
        """Return the subgroup index of each (students, features) row, in distribution or not."""

    def find_cold_starts(self, initial_observations: NDArray) -> NDArray:
        """Return (students,), whether `match_observation` gives a `ColdStart` for each row."""

    def match_observation(self, initial_observation: NDArray) -> int | ColdStart:
        """Return the subgroup index of one (features,) observation, or why it has none."""
