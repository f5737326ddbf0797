"""The pipeline from files of events to the columns of a log."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from planner_plugin.events import SPECIFICATION_COLUMN, FeatureSpecification
from planner_plugin.events.builder import compute_features
from planner_plugin.events.catalog import list_features
from planner_plugin.events.fields import Events
from planner_plugin.events.timeline import Timeline, build_timeline, match_names
from planner_plugin.preparation.decisions import collect_decision_columns
from planner_plugin.preparation.reader import read_events
from planner_plugin.preparation.schema import EventSchema
from planner_plugin.stats.disclosure import MIN_CELL_SIZE
from planner_plugin.tables import limits
from planner_plugin.tables.readers import Source
from planner_plugin.tables.table import Table
from planner_plugin.tables.writer import write_table
from planner_plugin.text.names import format_count, format_names, normalize_name, suggest_name

DEFAULT_SKILL_COUNT = 20


@dataclass(frozen=True)
class PreparedLog:
    """A log with one row per decision, whose features come from earlier events alone.

    Attributes:
        columns: (decisions,) values by header. `read_logs` accepts this mapping as a source.
        specification: The complete specification, which is also a column of the log.
        notes: What was skipped or assumed.
    """

    columns: dict[str, NDArray]
    specification: FeatureSpecification
    notes: tuple[str, ...]

    def write(self, path: str | Path) -> None:
        """Write the log in the format of the suffix of `path`."""
        write_table(self.columns, path)

    def __str__(self) -> str:
        steps = self.columns["step"]
        return (
            f"{format_count(len(steps), 'decision')} of "
            f"{format_count(int((steps == 0).sum()), 'student')}, with "
            f"{format_count(len(list_features(self.specification)), 'feature')}"
        )


def prepare_log(
    sources: Source | Sequence[Source],
    *,
    columns: Mapping[str, str] | None = None,
    specification: FeatureSpecification | None = None,
) -> PreparedLog:
    """Convert raw events to a log.

    Args:
        sources: DataShop exports, files of xAPI statements, or event tables as files or frames.
        columns: Headers, or IRIs of xAPI extensions, by event field.
        specification: Selects the features and the warm-up problems. Its `skills`, `actions` and
            `infer_seconds` default to values found in the events.

    Returns:
        The log.

    Raises:
        ValueError: If an event is invalid. The message names the file, row and column.

    Examples:
        >>> events = {
        ...     "student": ["a", "a", "a"],
        ...     "time": [1, 2, 3],
        ...     "problem": ["warm-up", "dice", "urns"],
        ...     "action": ["", "WE", "PS"],
        ...     "hints": [3, 0, 1],
        ... }
        >>> prepare_log(events).columns["mean_hints"].tolist()
        [3.0, 1.5]
    """
    specification = specification or FeatureSpecification()
    mapped = specification.columns | {normalize_name(k): v for k, v in (columns or {}).items()}
    schema = EventSchema(mapped=mapped, kept_columns=specification.keep)
    notes: list[str] = []
    table, events = read_events(
        sources if isinstance(sources, list | tuple) else [sources], schema, notes
    )
    _check_names(table, events, specification)
    specification = _complete_specification(specification, events, mapped, notes)
    timeline = build_timeline(events, specification)
    views = timeline.decision_views
    if not len(views):
        raise ValueError(
            f"{table.title} has no decision: no problem outside the warm-up has an action (in "
            'DataShop, a condition). Name the tutor\'s decision with --column action="HEADER".'
        )
    limits.check_table_size("The log", len(views), len(list_features(specification)))
    log = collect_decision_columns(table, events, timeline, specification.keep)
    notes += _describe_timeline(events, timeline, "view" in table)
    del table, events  # The timeline has a sorted copy.
    features = compute_features(timeline, specification, timeline.first_views[views], views)
    if clashes := set(map(normalize_name, log)) & set(map(normalize_name, features)):
        raise ValueError(f"keep: {format_names(sorted(clashes))} is the name of a feature.")
    cells = np.array(["", specification.to_json()], dtype=object)[(log["step"] == 0).astype(int)]
    return PreparedLog(log | features | {SPECIFICATION_COLUMN: cells}, specification, tuple(notes))


def _check_names(table: Table, events: Events, specification: FeatureSpecification) -> None:
    """Raise ValueError if `specification` names a column, problem or skill that is absent."""
    limits.check_limit(table.title, len(events.action_names), limits.MAX_ACTION_COUNT, "actions")
    for name in specification.keep:
        table.find_column(name, "keep")
    for pattern in specification.warmup:
        if not match_names(events.problem_names, (pattern,)).any():
            raise ValueError(
                f"warmup: no problem in {table.title} matches {pattern!r}. "
                + suggest_name(pattern, events.problem_names)
            )
    skills = sorted(frozenset().union(*events.skill_sets))
    for skill in specification.skills:
        if normalize_name(skill) not in skills:
            raise ValueError(
                f"skills: {table.title} has no skill {skill!r}. {suggest_name(skill, skills)}"
            )


def _complete_specification(
    specification: FeatureSpecification, events: Events, mapped: dict[str, str], notes: list[str]
) -> FeatureSpecification:
    """Fill in the fields that the user left unset."""
    defaults: dict[str, object] = {
        "actions": tuple(events.action_names),
        "infer_seconds": bool(np.isnan(events.seconds).all()),
    }
    if "skills" not in specification.model_fields_set:
        defaults["skills"] = _select_skills(events, notes)
    updates = {k: v for k, v in defaults.items() if k not in specification.model_fields_set}
    if updates.get("infer_seconds"):
        notes.append("No event has seconds, so each lasts from the student's previous event.")
    return specification.model_copy(update=updates | {"columns": mapped})


def _select_skills(events: Events, notes: list[str]) -> tuple[str, ...]:
    """Return the skills with the most students, sorted by name."""
    student_count = int(events.student.max()) + 1
    pairs = np.unique(events.skill.astype(np.int64) * student_count + events.student)
    bounds = np.searchsorted(pairs, np.arange(1, len(events.skill_sets)) * student_count)
    students_by_skill: dict[str, list[NDArray]] = {}
    for skills, students in zip(
        events.skill_sets, np.split(pairs % student_count, bounds), strict=True
    ):
        for skill in skills:
            students_by_skill.setdefault(skill, []).append(students)
    counts = Counter(
        {s: len(np.unique(np.concatenate(students_by_skill[s]))) for s in sorted(students_by_skill)}
    )
    selected = [s for s, count in counts.most_common(DEFAULT_SKILL_COUNT) if count >= MIN_CELL_SIZE]
    if len(selected) < len(counts):
        notes.append(
            f"{len(selected)} of {format_count(len(counts), 'skill')} have features of their own: "
            f"those with the most students, at least {MIN_CELL_SIZE}. The key `skills` of "
            "--features-file selects others."
        )
    return tuple(sorted(selected))


def _describe_timeline(events: Events, timeline: Timeline, has_views: bool) -> list[str]:
    """Return notes on the events, problems and students that yield no decision."""
    views, first_views = timeline.decision_views, timeline.first_views
    student_count = len(np.unique(first_views[views]))
    is_return = np.diff(timeline.view_indices) != 0
    is_return[timeline.view_starts[1:] - 1] = False
    unused_count = len(events) - len(timeline.events)
    undecided_count = len(first_views) - len(views)
    absent_count = len(np.unique(events.student)) - student_count
    cold_count = (first_views[views] == views).sum()
    return_count = 0 if has_views else is_return.sum()
    counts = {
        "Events not used, having no action, outcome, seconds, hints or errors": unused_count,
        "Problems that only feed the features, being warm-up or without an action": undecided_count,
        "Students left out, having no decision": absent_count,
        "Students whose first features are all 0, having no warm-up problem": cold_count,
        "Returns to a problem that are not new decisions, for lack of `view`": return_count,
    }
    return [f"{description}: {count:,}." for description, count in counts.items() if count]
