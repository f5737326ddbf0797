"""Parsing of rewards, from a `reward` column or from test scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.schema import is_export
from planner_plugin.logs.columns.episodes import Episodes, read_student_ids
from planner_plugin.logs.screening.outliers import check_reward_scale
from planner_plugin.tables.table import Table
from planner_plugin.text.names import format_count, normalize_name

RewardAggregation = Literal["sum", "last"]
SCORE_COLUMNS = ("pretest", "posttest")


@dataclass(frozen=True)
class OutcomeCheckSettings:
    """Thresholds of the checks for incorrectly recorded outcomes.

    Attributes:
        min_student_count: An anomaly in fewer students is attributed to chance.
        max_zero_fraction: Zeros in short episodes are reported only if a smaller fraction than
            this of the other episodes have outcome 0.
        min_checked_max_score: From this `max_score` up, at least one score must exceed 1.
        min_repeat_fraction: Fraction of episodes with constant rewards that indicates repetition.
        max_rare_frequency: An outcome value is rare up to this relative frequency.
        min_rare_repeat_count: Number of episodes that repeat a rare value, to indicate repetition.
        min_rare_repeat_fraction: The same, as a fraction of the episodes with a rare value.
    """

    min_student_count: int = 5
    max_zero_fraction: float = 0.1
    min_checked_max_score: float = 5
    min_repeat_fraction: float = 0.98
    max_rare_frequency: float = 0.1
    min_rare_repeat_count: int = 10
    min_rare_repeat_fraction: float = 1 / 3


SETTINGS = OutcomeCheckSettings()


@dataclass(frozen=True)
class Outcomes:
    """The rewards of the episodes, and why any outcome is missing.

    Attributes:
        rewards: (rows,), 0 where missing.
        is_censored: (episodes,) whether the student left before the outcome.
        is_unscorable: (episodes,) whether the pre-test is perfect or missing, so that the
            normalized learning gain (NLG) is undefined.
        uses_test_scores: Whether any reward is an NLG.
    """

    rewards: NDArray
    is_censored: NDArray
    is_unscorable: NDArray
    uses_test_scores: bool


def compute_normalized_learning_gain(pretest: NDArray, posttest: NDArray) -> NDArray:
    """Compute NLG = (posttest - pretest) / sqrt(1 - pretest).

    Args:
        pretest: (students,) scores in [0, 1].
        posttest: (students,) scores in [0, 1].

    Returns:
        (students,) gains, NaN where `pretest` is 1.
    """
    return (posttest - pretest) / np.sqrt(np.where(pretest < 1, 1 - pretest, np.nan))


def read_outcomes(
    episodes: Episodes, max_score: float, aggregation: RewardAggregation | None
) -> tuple[Outcomes, list[str]]:
    """Read each source's rewards, or its NLG if it has no nonzero reward.

    Args:
        episodes: The sorted log table.
        max_score: Maximum possible test score.
        aggregation: The `rewards` option.

    Returns:
        The outcomes, and notes for the user.

    Raises:
        ValueError: If the outcomes are absent, out of range or ambiguous.
    """
    table = episodes.table
    rewards = _resolve_rewards(episodes, table.get_numbers("reward"), aggregation)
    _check_reward_positions(episodes, rewards)
    check_reward_scale(episodes, rewards, max_score)
    notes = _describe_suspicious_zeros(episodes, rewards)
    has_rewards = (np.bincount(table.source_indices, np.abs(rewards) > 0) > 0)[table.source_indices]
    uses_scores = ~has_rewards & table.has_column("pretest") & table.has_column("posttest")
    if (lacks_outcome := ~uses_scores & ~table.has_column("reward")).any():
        source = table.sources[table.source_indices[lacks_outcome.argmax()]]
        raise ValueError(
            f"{source.name} has no outcome: it needs a column reward, or pretest and posttest. "
            'Name them with --column reward="HEADER", or join a file of scores with --scores.'
        )
    if (table.has_column("posttest") & ~uses_scores).any():
        notes.append("The outcome is the reward column; posttest was not used.")
    is_scored, is_unscorable = uses_scores[episodes.ends], np.zeros(len(episodes), dtype=bool)
    if is_scored.any():
        scores = _read_scores(table, max_score, uses_scores)
        pretest, posttest = map(episodes.get_constant_values, SCORE_COLUMNS, scores)
        gains = compute_normalized_learning_gain(pretest, posttest)
        rewards[episodes.ends[is_scored]] = gains[is_scored]
        is_unscorable = is_scored & ~(pretest < 1)
    is_missing = np.isnan(rewards[episodes.ends])
    if is_missing.all():
        raise ValueError(
            f"{table.title}: no student has an outcome. Record a reward on each student's last "
            "row, or a pretest below the maximum and a posttest."
        )
    if is_unscorable.any():
        notes.append(
            f"No outcome for {format_count(is_unscorable.sum(), 'student')} with a perfect or "
            "missing pre-test, for whom NLG has no value. They are left out, not scored 0."
        )
    is_censored = is_missing & ~is_unscorable
    return Outcomes(
        np.nan_to_num(rewards), is_censored, is_unscorable, bool(is_scored.any())
    ), notes


def score_dropouts(
    episodes: Episodes, outcomes: Outcomes, has_left: NDArray, value: float
) -> Outcomes:
    """Give the return `value` to the (episodes,) mask `has_left`, in place of any rewards."""
    if not np.isfinite(value):
        raise ValueError(f"--dropout-outcome must be a finite number, got {value}.")
    rewards = np.where(episodes.repeat_per_row(has_left), 0.0, outcomes.rewards)
    rewards[episodes.ends[has_left]] = value
    return replace(outcomes, rewards=rewards, is_censored=outcomes.is_censored & ~has_left)


def get_outcome_name(table: Table, outcomes: Outcomes) -> str:
    """Return the name of the outcome: the header of the reward column, unless it is an NLG."""
    if outcomes.uses_test_scores:
        return "normalized learning gain"
    return table.sources[0].headers.get("reward", "reward")


def join_scores(table: Table, scores: Table, max_score: float) -> tuple[Table, list[str]]:
    """Join test scores by student, and by semester if both tables have that column.

    An export with no student in `scores` keeps its recorded rewards.

    Args:
        table: The log table.
        scores: A table of `student`, `posttest`, and optionally `pretest` and `semester`.
        max_score: Maximum possible test score.

    Returns:
        The log table with scores in place of rewards, and notes for the user.

    Raises:
        ValueError: If a key is duplicated, no key matches, or the tables disagree on a score.
    """
    by_semester = "semester" in scores and "semester" in table
    row_by_key: dict[tuple[str, str], int] = {}
    for row, key in enumerate(_build_join_keys(scores, by_semester)):
        if row_by_key.setdefault(key, row) != row:
            raise ValueError(
                f"{scores.format_location(row)}: student {key[0]!r} is also in "
                f"{scores.format_location(row_by_key[key])}. "
                "Keep one row, or distinguish retakes with a semester column in both files."
            )
    _read_scores(scores, max_score, np.ones(len(scores), dtype=bool))
    sources, matched_rows, overrides_reward = [], set(), False
    for source in table.sources:
        subtable = Table.from_sources(source)
        keys = _build_join_keys(subtable, by_semester)
        score_rows = np.array([row_by_key.get(key, -1) for key in keys])
        if is_export(source.names) and (score_rows < 0).all():
            sources.append(source)
            continue
        overrides_reward |= "reward" in subtable
        matched_rows |= set(score_rows[score_rows >= 0].tolist())
        for name in filter(scores.__contains__, SCORE_COLUMNS):
            joined = np.append(scores.get_numbers(name), np.nan)[score_rows]
            logged = subtable.get_numbers(name)
            subtable.raise_if_any(
                np.abs(joined - logged) > 1e-6,
                name,
                lambda _: f"the score differs from that in {scores.title}. Correct one of them.",
            )
            source = source.replace_column(name, np.fmax(joined, logged))
        sources += Table.from_sources(source).drop_columns(["reward"]).sources
    if not matched_rows:
        raise ValueError(
            f"No student of {scores.title} is in {table.title}. Ids are compared as text, so 007 "
            "is not 7: format the ids, and any semesters, identically in both."
        )
    notes = []
    if unmatched_count := len(row_by_key) - len(matched_rows):
        notes.append(
            f"{scores.title} has {format_count(unmatched_count, 'student')} not found in the log."
        )
    if overrides_reward:
        notes.append(f"The outcome is NLG from {scores.title}; the reward column was not used.")
    used = ("student", "semester", *SCORE_COLUMNS)
    if unused := [name for name in scores.names.values() if name not in used]:
        notes.append(f"Only test scores are read from {scores.title}, not {', '.join(unused)}.")
    return replace(table, sources=sources), notes


def _build_join_keys(table: Table, by_semester: bool) -> list[tuple[str, str]]:
    """Return each row's student id and normalized semester, which is "" unless `by_semester`."""
    semesters = (
        table.get_text("semester").map_labels(normalize_name) if by_semester else [""] * len(table)
    )
    return list(zip(read_student_ids(table).map_labels(str, object), semesters, strict=True))


def _read_scores(table: Table, max_score: float, row_mask: NDArray) -> list[NDArray]:
    """Return (rows,) pre-test and post-test scores scaled to [0, 1], NaN outside `row_mask`."""
    if not 0 < max_score < np.inf:
        raise ValueError(
            f"--max-score must be positive and finite, got {max_score}. "
            "Pass the maximum possible test score."
        )
    scores = [np.where(row_mask, table.get_numbers(name), np.nan) for name in SCORE_COLUMNS]
    for name, values in zip(SCORE_COLUMNS, scores, strict=True):
        _check_score_range(table, name, values, max_score)
    are_fractions = not (np.array(scores) > 1).any() and not np.isnan(scores).all()
    if max_score >= SETTINGS.min_checked_max_score and are_fractions:
        raise ValueError(
            f"{table.title}: --max-score is {max_score:g}, but no score is above 1. "
            "Omit the option: 36% is read as 0.36."
        )
    return [values / max_score for values in scores]


def _check_score_range(table: Table, name: str, values: NDArray, max_score: float) -> None:
    """Raise ValueError if any of `values` is outside [0, `max_score`]."""
    table.raise_if_any(
        (values < 0) | (values > max_score),
        name,
        lambda row: (
            f"{values[row]:g} is outside 0 to {max_score:g}. "
            "Pass the maximum possible test score with --max-score, as in --max-score 100."
        ),
    )


def _resolve_rewards(
    episodes: Episodes, rewards: NDArray, aggregation: RewardAggregation | None
) -> NDArray:
    """Apply `aggregation` to (rows,) `rewards`. If it is None, reject a repeated outcome."""
    if aggregation not in (None, "sum", "last"):
        raise ValueError(f"--rewards must be sum or last, got {aggregation!r}.")
    table, outcomes = episodes.table, rewards[episodes.ends]
    if aggregation == "last":
        rewards = np.full(len(table), np.nan)
        rewards[episodes.ends] = outcomes
    if aggregation:
        return rewards
    reward_counts = np.add.reduceat(~np.isnan(rewards), episodes.starts)
    equals_outcome = rewards == episodes.repeat_per_row(outcomes)
    is_constant = np.add.reduceat(equals_outcome, episodes.starts) == reward_counts
    is_informative = (reward_counts > 1) & (np.fmax.reduceat(np.abs(rewards), episodes.starts) > 0)
    for source_index in range(len(table.sources)):
        in_source = (table.source_indices[episodes.starts] == source_index) & ~np.isnan(outcomes)
        if in_source.sum() > 1 and np.ptp(outcomes[in_source]) == 0:
            continue  # A fixed reward per step, such as -1.
        if is_export(table.sources[source_index].names):
            continue  # Each of its rows has its own reward.
        is_tested = in_source & is_informative
        if _is_repeated_outcome(is_constant[is_tested], outcomes[is_tested]):
            episode = (is_tested & is_constant).argmax()
            raise ValueError(
                f"{table.format_location(episodes.starts[episode])}, column 'reward': this "
                f"student's rewards are all {outcomes[episode]:g}, and other students' are "
                "repeated too. Pass --rewards last if it is one outcome, to be counted once, or "
                "--rewards sum if each row has its own reward."
            )
    return rewards


def _is_repeated_outcome(is_constant: NDArray, outcomes: NDArray) -> bool:
    """Test whether nearly all episodes have constant rewards, or many repeat a rare value.

    Frequent values, such as 0 and 1, are often repeated by chance.
    """
    _, codes, counts = np.unique(outcomes, return_inverse=True, return_counts=True)
    rare_repeats = is_constant[counts[codes] <= SETTINGS.max_rare_frequency * len(outcomes)]
    min_count = max(1, SETTINGS.min_repeat_fraction * len(is_constant))
    min_rare_count = max(
        SETTINGS.min_rare_repeat_count, SETTINGS.min_rare_repeat_fraction * len(rare_repeats)
    )
    return bool(is_constant.sum() >= min_count or rare_repeats.sum() >= min_rare_count)


def _check_reward_positions(episodes: Episodes, rewards: NDArray) -> None:
    """Raise ValueError if episodes have one reward each and several are before the last row."""
    reward_counts = np.add.reduceat(~np.isnan(rewards), episodes.starts)
    is_early = ~np.isnan(rewards) & episodes.repeat_per_row(np.isnan(rewards[episodes.ends]))
    is_exported = np.array([is_export(source.names) for source in episodes.table.sources])
    is_early &= ~is_exported[episodes.table.source_indices]
    episodes.table.raise_if_any(
        is_early & (reward_counts.max() == 1 and is_early.sum() >= SETTINGS.min_student_count),
        "reward",
        lambda _: (
            "the student's only reward is not on their last row, so they would count as having "
            'left. Move it there, or name the column that orders rows with --column step="HEADER".'
        ),
    )


def _describe_suspicious_zeros(episodes: Episodes, rewards: NDArray) -> list[str]:
    """Return a note if terminal rewards of 0 in short episodes may encode missing outcomes."""
    outcomes = rewards[episodes.ends]
    is_nonzero = np.abs(outcomes) > 0
    if not is_nonzero.any() or is_nonzero.sum() < (np.abs(rewards) > 0).sum():
        return []
    is_short = episodes.lengths < episodes.lengths[is_nonzero].min()
    zero_count = (is_short & (outcomes == 0)).sum()
    zero_fraction = (outcomes[~is_short] == 0).mean()
    if zero_count < SETTINGS.min_student_count or zero_fraction >= SETTINGS.max_zero_fraction:
        return []
    return [
        f"{format_count(zero_count, 'student')} with fewer decisions than the rest have an outcome "
        "of exactly 0, which was counted. If they left early, leave their last reward empty."
    ]
