"""Pauses, which put everyone, one policy or one student on the baseline."""

import math
import time
from collections.abc import Iterable

from planner_plugin.plan import Plan
from planner_plugin.serving.storage.records import Control
from planner_plugin.serving.storage.store import Store
from planner_plugin.serving.validation import check_name
from planner_plugin.text.names import format_names

MAX_CACHE_AGE_SECONDS = 1.0  # Bounds the delay until every instance obeys a pause.
PAUSE_REASON = "The policy is paused. The baseline applies."


class Pauses:
    """The pauses in force.

    Args:
        controls: Every pause and resume, in chronological order.

    Attributes:
        active: The pauses that no resume has followed.
    """

    def __init__(self, controls: Iterable[Control] = ()) -> None:
        self._latest = {(control.scope, control.target): control for control in controls}
        self.active = [control for control in self._latest.values() if control.is_paused]
        self._keys = {(control.scope, control.target) for control in self.active}

    def is_paused(self, policy: str, student: str = "") -> bool:
        """Return whether the baseline replaces `policy`, for `student` or else for everyone."""
        return not self._keys.isdisjoint(
            [("everyone", ""), ("policy", policy), ("student", student)]
        )

    def list_paused_policies(self, plan: Plan, student: str) -> list[str]:
        """List the candidates of `plan` that `student` must not get."""
        return [p for p in plan.candidates if self.is_paused(p, student)] if self.active else []

    def get_resume_time(self, policy: str) -> str:
        """Return the timestamp of the resume that is in force for `policy`, or ""."""
        control = self._latest.get(("policy", policy))
        return control.recorded_at if control and not control.is_paused else ""


class PauseCache:
    """Reads the pauses of `store` at most once per `MAX_CACHE_AGE_SECONDS`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read_time, self._pauses = -math.inf, Pauses()

    def get_cached_pauses(self) -> Pauses | None:
        """Return the cached pauses, or None if they are stale. It never blocks."""
        return self._pauses if time.monotonic() - self._read_time < MAX_CACHE_AGE_SECONDS else None

    def get_pauses(self) -> Pauses:
        """Return the pauses, from the cache unless it is stale."""
        return self.get_cached_pauses() or self.refresh()

    def refresh(self) -> Pauses:
        """Read the pauses from the store, and cache them."""
        read_time, pauses = time.monotonic(), Pauses(self._store.list_controls())
        if read_time >= self._read_time:  # A concurrent, later read takes precedence.
            self._pauses, self._read_time = pauses, read_time
        return pauses


def set_paused(
    store: Store,
    is_paused: bool,
    policy: str | None = None,
    student: str | None = None,
    reason: str = "By an operator.",
) -> Control:
    """Record a pause or a resume of one policy, one student or, with neither, everyone.

    Args:
        store: The store that the instances share.
        is_paused: True to pause, False to resume.
        policy: The name of a candidate of any stored plan.
        student: A student's id. The student need not be enrolled yet.
        reason: Who or what caused it, and why.

    Returns:
        The recorded control.

    Raises:
        ValueError: If both targets are given, `policy` is unknown or only a baseline, or a resume
            matches no pause.
    """
    if policy is not None and student is not None:
        raise ValueError("Give a policy or a student, not both.")
    if policy is not None:
        check_pausable(store, policy)
        control = Control(scope="policy", target=policy, is_paused=is_paused, reason=reason)
    elif student is not None:
        check_name("student", student)
        control = Control(scope="student", target=student, is_paused=is_paused, reason=reason)
    else:
        control = Control(scope="everyone", target="", is_paused=is_paused, reason=reason)
    if not is_paused:
        active = list(map(format_target, Pauses(store.list_controls()).active))
        if format_target(control) not in active:
            raise ValueError(
                f"No pause is in force for {format_target(control)}. "
                f"Paused: {format_names(active) if active else 'nothing'}."
            )
    store.add_control(control)
    return control


def check_pausable(store: Store, policy: str) -> None:
    """Raise ValueError unless a stored plan has `policy` as a candidate other than its baseline."""
    plans = (Plan.from_bytes(store.get_plan(sha256)) for sha256 in store.list_plan_hashes())
    names = {name for plan in plans for name in plan.candidates if name != plan.baseline}
    if policy not in names:
        raise ValueError(
            f"{policy!r} is the baseline or no policy of a served plan. "
            f"These can be paused: {', '.join(sorted(names))}."
        )


def format_target(control: Control) -> str:
    """Describe what `control` applies to, such as "policy 'examples'"."""
    return f"{control.scope} {control.target!r}" if control.target else control.scope
