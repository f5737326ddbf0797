"""Bind candidate policies to logs and compute their action probabilities and overlap."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.availability import mask_unavailable_actions
from planner_plugin.data.dataset import Logs
from planner_plugin.findings import PolicySummary
from planner_plugin.parallel import map_tasks
from planner_plugin.stats.sampling import subsample_rows
from policies import Candidate, Columns, Logged, Policy

LOGGED = "logged"
MIN_PROPENSITY = 0.005  # An action with a lower propensity is outside the support of the logs.
MAX_TARGET_CELL_COUNT = 40_000_000  # Decisions times actions times candidates, of a wide problem.
MAX_NARROW_WIDTH = 400  # Up to this many actions times candidates, a log may have any length.
PROBE_ROWS_PER_ACTION = 16  # Rows on which a policy is also run alone.


def bind(policies: Mapping[str, Policy], logs: Logs) -> dict[str, Candidate]:
    """Bind each policy to the features and actions of `logs`, and add the behavior policy.

    Args:
        policies: Policies by name. The name `logged` is reserved for the behavior policy.
        logs: Supplies the feature and action names.

    Returns:
        The candidates by name, including `logged`.

    Examples:
        >>> from planner_plugin import read_logs
        >>> from policies import Always
        >>> rows = {"action": ["PS", "WE"] * 20, "reward": [1, 0] * 20, "propensity": [0.5] * 40}
        >>> logs = read_logs({"student": list(range(40)), **rows})
        >>> list(bind({"solve": Always("PS")}, logs))
        ['solve', 'logged']
    """
    if not isinstance(policies.get(LOGGED, Logged()), Logged):
        raise ValueError(
            f"The policy name {LOGGED!r} is reserved for the behavior policy. Choose another."
        )
    all_policies: dict[str, Policy] = {**policies, LOGGED: Logged()}
    candidates = {
        name: Candidate.bind(name, policy, logs.features, logs.actions)
        for name, policy in all_policies.items()
    }
    for name, candidate in candidates.items():
        if candidate.needs_action_order and not logs.has_action_order:
            raise ValueError(
                f"Policy {name!r} does not name its actions, and their order is never guessed. "
                f"List {', '.join(logs.actions)} in the order of its outputs, with --actions "
                "(in Python, read_logs(..., actions=[...]))."
            )
    return candidates


def exclude_training_episodes(logs: Logs, candidates: Mapping[str, Candidate]) -> Logs:
    """Drop the episodes that any candidate was trained on, which would bias its estimate upward.

    An episode that a fold of the candidate held out is kept, since that fold is evaluated on it.

    Args:
        logs: The logged episodes.
        candidates: Candidates by name.

    Returns:
        The held-out episodes, with a note if any episode was dropped or cross-fitted.
    """
    is_training = np.zeros(len(logs), bool)
    trained_names: list[str] = []
    cross_fitted_names: list[str] = []
    for name, candidate in candidates.items():
        if not (is_matched := _match_episodes(logs, candidate, candidate.trained_on)).any():
            continue
        for fold in candidate.folds:
            is_matched &= ~_match_episodes(logs, candidate, fold.held_out)
        (trained_names if is_matched.any() else cross_fitted_names).append(name)
        is_training |= is_matched
    if cross_fitted_names:
        note = (
            f"These students trained {', '.join(cross_fitted_names)}, so each student judges a "
            "copy that was trained without them (cross-fitting)."
        )
        logs = replace(logs, notes=(*logs.notes, note))
    if is_training.all():
        raise ValueError(
            "Every student in these logs is in the training set of one of "
            f"{', '.join(trained_names)}, so none is left for evaluation. "
            "Add logs of other students."
        )
    if not is_training.any():
        return logs
    note = (
        f"{is_training.sum():,} of {len(logs):,} students trained a candidate, so only the other "
        f"{(~is_training).sum():,} judge the policies."
    )
    return replace(logs.subset(~is_training), notes=(*logs.notes, note))


def compute_targets(candidates: Mapping[str, Candidate], logs: Logs) -> dict[str, NDArray]:
    """Compute each candidate's π(·|s) in every logged state.

    Args:
        candidates: Candidates by name.
        logs: The logged episodes.

    Returns:
        (decisions, actions) probabilities of the available actions, by candidate name.

    Raises:
        ValueError: If they exceed the size limit, or a policy depends on its batch.
    """
    width = len(candidates) * len(logs.actions)
    if width > MAX_NARROW_WIDTH and width * len(logs.taken) > MAX_TARGET_CELL_COUNT:
        max_count = max(MAX_NARROW_WIDTH, MAX_TARGET_CELL_COUNT // len(logs.taken))
        raise ValueError(
            f"{len(candidates)} candidates, with `logged`, are above the limit of "
            f"{max_count // len(logs.actions)} for {len(logs.actions)} actions and "
            f"{len(logs.taken):,} decisions. Pass fewer with --policy."
        )
    return {
        name: mask_unavailable_actions(_compute_target(candidate, logs), logs.available)
        for name, candidate in candidates.items()
    }


def summarize_candidate(candidate: Candidate, target: NDArray, logs: Logs) -> PolicySummary:
    """Summarize a candidate's action distribution and its overlap with the behavior policy.

    Args:
        candidate: The bound policy.
        target: (decisions, actions), its action probabilities in the logged states.
        logs: The logged episodes.

    Returns:
        Its identity, mean action probabilities, coverage and effective sample size in decisions.
    """
    ratios = logs.gather_logged_actions(target) / logs.propensities
    ratios /= ratios.max() or 1  # Prevents overflow in the sum of squares.
    return PolicySummary(
        kind=candidate.kind,
        sha256=candidate.sha256,
        action_mix=dict(zip(logs.actions, target.mean(axis=0, dtype=float).tolist(), strict=True)),
        coverage=1 - float(compute_unsupported_mass(target, logs.behavior).mean()),
        effective_decisions=float(ratios.sum() ** 2 / (ratios @ ratios)) if ratios.any() else 0,
    )


def compute_unsupported_mass(target: NDArray, behavior: NDArray) -> NDArray:
    """Sum the excess of `target` over `behavior` on actions with propensity below `MIN_PROPENSITY`.

    Args:
        target: (decisions, actions), π(·|s).
        behavior: (decisions, actions), β(·|s).

    Returns:
        (decisions,) probability mass without overlap.
    """
    return ((target - behavior).clip(min=0) * (behavior < MIN_PROPENSITY)).sum(axis=1)


def _list_input_features(candidate: Candidate) -> list[str]:
    """Return the names, as in the log, of the features that `candidate` reads."""
    return [candidate.features[index] for index in candidate.feature_indices]


def _compute_target(candidate: Candidate, logs: Logs) -> NDArray:
    """Return the (decisions, actions) action probabilities of `candidate`."""
    if isinstance(candidate.policy, Logged):
        return compute_logged_target(logs)
    if isinstance(candidate.policy, Columns):
        return _read_target_columns(candidate.name, candidate.policy.prefix, logs)
    if candidate.kind in ("function", "onnx"):
        target = candidate(logs.filled)
        _check_row_independence(candidate, logs.filled, target)
        return target
    batches = (logs.filled[rows] for _, rows in logs.list_batches(len(logs.features)))
    target = np.concatenate(map_tasks(candidate, batches))
    for fold in candidate.folds:
        rows = _match_episodes(logs, candidate, fold.held_out)[logs.episode_indices]
        target[rows] = replace(candidate, policy=fold.network)(logs.filled[rows])
    return target


def _check_row_independence(candidate: Candidate, observations: NDArray, target: NDArray) -> None:
    """Raise ValueError if a deterministic `candidate` gives a row alone other than its `target`."""
    likeliest = target.argmax(axis=1)
    for action in np.unique(likeliest):
        for row in subsample_rows(np.flatnonzero(likeliest == action), PROBE_ROWS_PER_ACTION):
            alone = candidate(observations[row : row + 1])[0]
            if np.allclose(alone, target[row], atol=1e-3):
                continue
            if not np.allclose(candidate(observations), target, atol=1e-3):
                return  # The function samples its action, so any two calls differ.
            raise ValueError(
                f"Policy {candidate.name!r} gives {target[row].round(3).tolist()} for a row of "
                f"the whole log, but {alone.round(3).tolist()} for that row alone, which is how a "
                "tutor calls it. Return probabilities that depend only on each row, with constants "
                "in place of a batch's mean or median."
            )


def compute_logged_target(logs: Logs) -> NDArray:
    """Express the behavior policy as a target whose importance ratios are 1.

    Args:
        logs: The logged episodes.

    Returns:
        (decisions, actions), `logs.behavior` with the recorded propensity at each logged action
        and the other actions rescaled so that each row sums to 1.
    """
    logged_indices = np.arange(len(logs.taken)), logs.taken
    other_probabilities = logs.behavior + 1e-12
    other_probabilities[logged_indices] = 0
    scales = (1 - logs.propensities) / other_probabilities.sum(axis=1).clip(min=1e-300)
    target = other_probabilities * scales[:, None]
    target[logged_indices] = logs.propensities
    return target


def _read_target_columns(name: str, prefix: str, logs: Logs) -> NDArray:
    """Read and validate the action probabilities in the columns named `prefix` + action."""
    columns = {header.casefold(): values for header, values in logs.columns.items()}
    headers = [prefix + action for action in logs.actions]
    if missing := [header for header in headers if header.casefold() not in columns]:
        raise ValueError(
            f"Policy {name!r} reads one column of probabilities for each action, and the log "
            f"lacks {', '.join(missing)}."
        )
    target = np.column_stack([columns[header.casefold()] for header in headers]).astype(float)
    is_valid = (target >= 0).all(axis=1) & (np.abs(target.sum(axis=1) - 1) <= 0.03)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ValueError(
            f"Policy {name!r} gives {target[row].tolist()} at decision {logs.steps[row] + 1} of "
            f"student {str(logs.students[logs.episode_indices[row]])!r}. Its columns must hold "
            "non-negative probabilities that sum to 1."
        )
    return target / target.sum(axis=1, keepdims=True)


def _match_episodes(logs: Logs, candidate: Candidate, fingerprints: NDArray) -> NDArray:
    """Return the (students,) mask of the episodes among a candidate's `fingerprints`."""
    if not len(fingerprints):
        return np.zeros(len(logs), bool)
    return logs.match_fingerprints(fingerprints, _list_input_features(candidate))
