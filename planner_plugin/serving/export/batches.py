"""Reading of the store's episodes as columns, in batches of bounded size."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
import sqlalchemy as sql
from numpy.typing import NDArray

from planner_plugin.serving.storage import queries

FETCH_ROW_COUNT = 250  # More live rows than this trigger frequent garbage collections.


class Batch:
    """Whole episodes, with one row per step. An episode without steps has one row.

    Args:
        episodes: (episodes,) objects by column of `select_episodes`.
        steps: (steps,) objects by column of `select_steps`, in the order of `episodes`.

    Attributes:
        step_counts: (episodes,) number of recorded steps.
        first_rows: (episodes,) index of each episode's first row.
        last_rows: (episodes,) index of each episode's last row.
        episode_indices: (rows,) index of each row's episode.
        has_step: (rows,) False in the row of an episode without steps.
        outcomes: (episodes,) the outcome, or NaN.
    """

    def __init__(self, episodes: dict[str, NDArray], steps: dict[str, NDArray]) -> None:
        self.episodes, self.steps = episodes, steps
        self.step_counts = episodes["step_count"].astype(int)
        lengths = np.maximum(self.step_counts, 1)
        self.first_rows, self.last_rows = lengths.cumsum() - lengths, lengths.cumsum() - 1
        self.episode_indices = np.arange(len(lengths)).repeat(lengths)
        self.has_step = self.step_counts[self.episode_indices] > 0
        self.outcomes = episodes["outcome"].astype(float)

    def get_step_field(self, name: str, default: NDArray | str | float | None = None) -> NDArray:
        """Return (rows,) objects: a step's field, or else the scalar or (episodes,) `default`."""
        if self.has_step.all() and name in self.steps:
            return self.steps[name]
        values = np.full(len(self.step_counts), default, object)[self.episode_indices]
        if name in self.steps:
            values[self.has_step] = self.steps[name]
        return values

    def get_row_field(self, name: str) -> NDArray:
        """Return (rows,) values of a field of the step or, without one, of the assignment."""
        return self.get_step_field(name, self.episodes[name])

    @cached_property
    def applied_policies(self) -> NDArray:
        """(rows,) the policy named by the outcome, or else the step, or else the assignment."""
        policies = self.get_step_field("applied_policy", self.episodes["policy"]).copy()
        is_reported = self.episodes["outcome_policy"].astype(bool)
        policies[self.last_rows[is_reported]] = self.episodes["outcome_policy"][is_reported]
        return policies

    def count_records(self) -> dict[str, int]:
        """Return the fields of `ExportSummary`."""
        steps = self.get_step_field("step")
        first_steps, last_steps = steps[np.stack([self.first_rows, self.last_rows])].astype(float)
        is_other_policy = self.applied_policies != self.episodes["policy"][self.episode_indices]
        has_skipped_steps = (first_steps > 1) | (last_steps - first_steps >= self.step_counts)
        counts = {
            "students": len(self.step_counts),
            "decisions": self.step_counts.sum(),
            "without_steps": (self.step_counts == 0).sum(),
            "without_outcome": np.isnan(self.outcomes).sum(),
            "with_skipped_steps": has_skipped_steps.sum(),
            "with_another_policy": np.logical_or.reduceat(is_other_policy, self.first_rows).sum(),
            "overrides": np.count_nonzero(self.steps.get("applied_action", [])),
        }
        return {name: int(count) for name, count in counts.items()}


def read_batches(
    connection: sql.Connection, row_count: int, excluded_step_fields: Collection[str]
) -> Iterator[Batch]:
    """Merge the equally ordered episodes and steps into batches of about `row_count` rows."""
    episode_query, step_query = (
        queries.select_episodes(),
        queries.select_steps(excluded_step_fields),
    )
    streaming = {"yield_per": FETCH_ROW_COUNT}
    with (
        connection.execute(episode_query, execution_options=streaming) as episode_result,
        connection.execute(step_query, execution_options=streaming) as step_result,
    ):
        episode_rows = chain.from_iterable(episode_result.partitions())
        step_rows = chain.from_iterable(step_result.partitions())
        for episodes, step_count in group_episodes(episode_rows, row_count):
            yield Batch(
                transpose_rows(episodes, episode_result.keys()),
                transpose_rows(islice(step_rows, step_count), step_result.keys()),
            )


def group_episodes(rows: Iterable[sql.Row], row_count: int) -> Iterator[tuple[list[sql.Row], int]]:
    """Yield lists of consecutive episodes with about `row_count` rows, and their step counts."""
    episodes, step_count = [], 0
    for episode in rows:
        episodes.append(episode)
        step_count += episode.step_count
        if len(episodes) + step_count >= row_count:
            yield episodes, step_count
            episodes, step_count = [], 0
    if episodes:
        yield episodes, step_count


def transpose_rows(rows: Iterable[Sequence], names: Collection[str]) -> dict[str, NDArray]:
    """Return (rows,) objects by column name."""
    cells = np.fromiter(chain.from_iterable(rows), object).reshape(-1, len(names))
    return dict(zip(names, cells.T, strict=True))
